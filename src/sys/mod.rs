//! The system calls. Each system's folder gives the same names, which observe and never decide.
//!
//! Everywhere, `Err` is doubt. `Absent`, "ended" and "not delivered" need the kernel's word.
//!
//! | Name | Meaning |
//! |---|---|
//! | `system() -> Result<System>` | Cached for the life of the process. A shortage is not cached. |
//! | `status(Pid) -> Result<Sighting<Status>>` | Of whichever process has the PID now. |
//! | `has_stopped(Pid) -> Result<bool>` | All its threads have stopped or ended. |
//! | `parent() -> Result<Parent>` | This process's parent. |
//! | `own_group() -> Option<Pid>` | This process's process group. |
//! | `tracer() -> Result<Option<Pid>>` | The debugger that is attached to this process. |
//! | `cmdline(Pid) -> Result<Vec<OsString>>` | The caller verifies whose arguments they were. |
//! | `name(Pid) -> Result<OsString>` | Likewise. Linux cuts it to 15 bytes, and macOS to 16. |
//! | `all_pids() -> Result<Vec<Pid>>` | Every process that we can see. |
//! | `variable(Pid, &str) -> Result<Option<Vec<u8>>>` | From its environment, if it is our user's. |
//! | `boot_time() -> Result<u64>` | The epoch second that starts count from; 0 off Linux. |
//! | `clock_offset() -> Result<i64>` | Nanoseconds that our time namespace adds; 0 off Linux. |
//! | `start_clock() -> u64` | The start that a process created now would have. |
//! | `outlast_start(u64)` | Returns once no new process can have that start. |
//! | `features() -> Vec<Feature>` | For `doctor`. |
//! | `Handle::open(Pid) -> Result<Sighting<Handle>>` | One process for good; it may be a zombie. |
//! | `Handle::keep(self) -> Handle` | For a handle that outlasts the call: see `is_lost`. |
//! | `Handle::is_lost() -> bool` | Other code has closed the descriptor of a kept handle. |
//! | `Handle::unique() -> Result<Option<u64>>` | See `Identity`. |
//! | `Handle::has_ended() -> Result<bool>` | True for a zombie. |
//! | `Handle::signal(i32) -> Result<bool>` | False if it had ended. `InvalidInput` if no signal. |
//! | `Handle::sleep(Option<Duration>) -> bool` | False on its exit, or if that cannot be waited on. |
//! | `Handle::exit_source()` | A descriptor or a handle that ends a wait once it has ended. |
//! | `TERM`, `KILL`, `STOP`, `CONT` | Arguments for `Handle::signal`. |
//! | `signal_number(&Value) -> Option<i32>` | From a number, or a name with or without `SIG`. |
//! | `resume(Pid)` | CONT without a descriptor, for a process that we have stopped. |
//! | `Family::default().children(Pid) -> Result<Vec<Pid>>` | Candidates; may reuse one snapshot. |
//! | `origin(Pid) -> Result<Option<Origin>>` | POSIX only: its unique number and its parent's. |
//! | `origins(&[Pid], seen) -> Result<Vec<Origin>>` | Where to search for orphans: all, or else those groups. |
//! | `MarkerPipe` | POSIX only: a pipe that descendants inherit. |
//! | `adopt_orphans() -> bool` | POSIX only: become a subreaper, if there is such a thing. |
//! | `can_adopt_orphans() -> bool` | POSIX only: whether that would succeed. It changes nothing. |
//! | `has_one_child() -> bool` | POSIX only: true if a quick look shows that. |
//! | `die_with_parent()`, `rename(&str)` | POSIX only: for a command and a keeper, where possible. |
//! | `ignores_hangup(Pid) -> bool` | POSIX only. |
//! | `has_run_exec() -> Result<bool>` | POSIX only: false if this process is a fork that has not. |
//! | `is_under_nohup() -> bool` | This process ignores HUP. |
//! | `zombie_usage(Pid) -> (Duration, u64)` | POSIX only: a child's processor time and peak memory. |
//! | `Listener`, `Stream` | The transport between a keeper and its clients. Neither blocks. |
//! | `Signals` | POSIX only: the supervisor's blocked signals, as a descriptor. |
//! | `Poller::new() -> Result<Poller>` | Waits for many processes. `Send + Sync`. |
//! | `Poller::add(&Handle, u64) -> Option<Registration>` | `None`: refused, so poll. |
//! | `Poller::remove(Registration)` | Also after the token was reported. |
//! | `Poller::wait(Option<Duration>) -> Vec<u64>` | Tokens to look at. May return early. |
//! | `Poller::wake()` | Ends the current `wait`, or else the next. |
//! | `Poller::is_lost() -> bool` | Other code has closed its descriptors: `wait` only sleeps. |
//! | `SIGNAL_SLICE: Option<Duration>` | The longest wait, where Ctrl+C does not end one. |
//! | `hold_witness(&Path) -> Result<Option<Witness>>` | `None` off Linux. |
//! | `ask_witness(&Path, &Witness) -> Result<LockState>` | `Unknown` off Linux. |
//! | `LockFile` | The kernel locks of a PID file. |
//! | `has_lock(Pid, &File, u64) -> Result<bool>` | Proof that it has locked that byte. Linux only. |
//! | `loses_anchored_locks(&File) -> bool` | Closing its descriptor frees its locks: overlayfs. |
//! | `has_anchor(Pid, &File) -> Result<bool>` | It has locked such a file, and not let go. Linux only. |
//! | `let_everyone_read(&File)` | As far as this user may. |
//! | `keeps_others_from_deleting(&Path) -> bool` | Whether a folder may protect our files from other users. |
//! | `outwait_readers(attempt)` | For a rename or a delete, which a reader blocks on Windows. |
//! | `write_stderr(&[u8]) -> Result<usize>` | As much as it takes without blocking. |
//! | `stdin_kind()`, `stderr_kind() -> StreamKind` | What that stream leads to. |
//! | `release_stderr()` | Lets go of it. Later writes go nowhere. |
//! | `fork_count() -> u64` | Differs in a forked child. |
//! | `with_signals_blocked(FnOnce() -> T) -> T` | In this thread, and threads that it starts. |
//! | `start_thread(Builder, FnOnce()) -> Result<JoinHandle>` | Gets no signal, and harms no fork. |
//! | `at_exit(extern "C" fn())`, `exit_now(i32) -> !` | `atexit` and `_exit`, for exit.rs. |

#[cfg(unix)]
pub mod posix;
#[cfg(unix)]
pub use posix::descriptors::{release_stderr, stderr_kind, stdin_kind, write_stderr};
#[cfg(unix)]
pub use posix::lock_file::{keeps_others_from_deleting, let_everyone_read};
#[cfg(unix)]
pub use posix::marker_pipe::MarkerPipe;
#[cfg(unix)]
pub use posix::socket::{Listener, Stream};
#[cfg(unix)]
pub use posix::{CONT, KILL, SIGNAL_SLICE, STOP, TERM, outwait_readers, resume, signal_number};
#[cfg(unix)]
pub use posix::{LockFile, fork_count, own_group, survive_closed_streams, with_signals_blocked};
#[cfg(unix)]
use posix::{at_exit, exit_now};
#[cfg(unix)]
pub use posix::{signals::is_under_nohup, start_thread};

#[cfg_attr(all(unix, not(target_os = "macos")), path = "linux/mod.rs")]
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

/// What `signal_number` accepts, in the words of an error message.
pub const SIGNAL_CHOICE: &str = match OS {
    crate::model::facts::Os::Windows => "TERM, KILL, INT or BREAK (Windows has no other)",
    _ => "a signal's name or number",
};

/// How often to check on a process whose exit the kernel will not report.
pub const POLL_INTERVAL: std::time::Duration = std::time::Duration::from_millis(200);

mod doubt;
mod exit;
pub mod parse;
mod per_process;
pub mod scratch_file;
mod stream_kind;
mod sync;
pub use doubt::{Doubt, unless_refused};
pub use exit::{ExitHold, force_exit, hold_exit};
pub use per_process::PerProcess;
pub use stream_kind::StreamKind;
pub use sync::lock;
