//! The system calls. Each system's folder gives the same names, which observe and never decide.
//!
//! Everywhere, `Err` is doubt. `Absent`, "ended" and "not delivered" need the kernel's word.
//!
//! | Name | Meaning |
//! |---|---|
//! | `system() -> Result<System>` | Read once for each process. A passing failure is not kept. |
//! | `status(Pid) -> Result<Sighting<Status>>` | Whoever has the PID now. |
//! | `activity(Pid) -> Result<Activity>` | Of its busiest thread. `Stopped` if it has ended. |
//! | `parent() -> Result<Parent>` | This process's parent. |
//! | `cmdline(Pid) -> Result<Vec<OsString>>` | The caller verifies whose it was. |
//! | `boot_time() -> Result<u64>` | The epoch second that starts count from; 0 off Linux. |
//! | `clock_offset() -> Result<i64>` | Nanoseconds that our time namespace adds; 0 off Linux. |
//! | `outlast_start(u64)` | Returns once no new process can have that start. |
//! | `features() -> Vec<Feature>` | For `doctor`. |
//! | `Handle::open(Pid) -> Result<Sighting<Handle>>` | One process for good; it may be a zombie. |
//! | `Handle::unique() -> Result<Option<u64>>` | See `Identity`. |
//! | `Handle::has_ended() -> Result<bool>` | True for a zombie. |
//! | `Handle::signal(i32) -> Result<bool>` | False if it had ended. `InvalidInput` if no signal. |
//! | `TERM`, `KILL`, `STOP`, `CONT` | Arguments for `Handle::signal`. |
//! | `Family::default().children(Pid) -> Result<Vec<Pid>>` | Candidates; may reuse one snapshot. |
//! | `Family::strays(group: Pid) -> Result<Vec<Pid>>` | Group members that no subreaper adopts. |
//! | `adopt_orphans() -> bool` | POSIX only: become a subreaper, if there is such a thing. |
//! | `Poller::new() -> Result<Poller>` | `Send + Sync`; on POSIX also `AsFd`, readable if ready. |
//! | `Poller::add(&Handle, u64) -> Option<Registration>` | `None`: refused, so poll. |
//! | `Poller::remove(&Handle, Registration)` | Also after the token was reported. |
//! | `Poller::wait(Option<Duration>) -> Vec<u64>` | Tokens of the ended. May return early. |
//! | `Poller::wake()` | Ends the current `wait`, or else the next. |
//! | `SIGNAL_SLICE: Option<Duration>` | The longest `wait` where Ctrl+C does not end one. |
//! | `hold_witness(&Path) -> Result<Option<Witness>>` | `None` off Linux. |
//! | `ask_witness(&Path, &Witness) -> Result<LockState>` | `Unknown` off Linux. |
//! | `fork_count() -> u64` | Differs in a forked child. |
//! | `with_signals_blocked(FnOnce() -> T) -> T` | In this thread, and threads that it starts. |
//! | `exit_now(i32) -> !` | As `os._exit`. |

#[cfg(unix)]
pub mod posix;
#[cfg(unix)]
pub use posix::{CONT, KILL, SIGNAL_SLICE, STOP, TERM};
#[cfg(unix)]
pub use posix::{exit_now, fork_count, with_signals_blocked};

#[cfg_attr(any(target_os = "linux", target_os = "android"), path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod native;
pub use native::*;
#[cfg(any(target_os = "macos", windows))]
mod non_linux;

pub const OS: crate::model::facts::Os = if cfg!(windows) {
    crate::model::facts::Os::Windows
} else if cfg!(target_os = "macos") {
    crate::model::facts::Os::MacOs
} else {
    crate::model::facts::Os::Linux
};

/// How often to check on a process whose exit the kernel will not report.
pub const POLL_INTERVAL: std::time::Duration = std::time::Duration::from_millis(200);

mod doubt;
pub mod parse;
mod per_process;
mod sync;
pub use doubt::{Doubt, unless_refused};
pub use per_process::PerProcess;
pub use sync::lock;
