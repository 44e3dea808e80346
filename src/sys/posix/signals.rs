//! Signals by name, and what the supervisor does with its own. The library installs no handler.
#![allow(unsafe_code)]

pub use libc::{SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use crate::model::pid::Pid;
use crate::model::record::Value;
use crate::sys::{self, Mask, set_default_action};

/// The highest signal number.
const LAST: i32 = if cfg!(target_os = "macos") { 31 } else { 64 };

/// A signal that has reached the supervisor.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub signal: i32,
    /// `None` for the kernel, and where the system does not say.
    pub sender: Option<Pid>,
}

pub fn signal_number(value: &Value<'_>) -> Option<i32> {
    let by_name = || {
        let name = value.text()?.to_ascii_uppercase();
        let name = name.strip_prefix("SIG").unwrap_or(&name);
        #[cfg(not(target_os = "macos"))]
        if name.starts_with("RT") {
            return real_time_signal(name);
        }
        format!("SIG{name}").parse::<Signal>().ok().map(|signal| signal as i32)
    };
    value.pid().map(Pid::get).or_else(by_name).filter(|number| *number <= LAST)
}

/// From a name such as `RTMIN+3`.
#[cfg(not(target_os = "macos"))]
fn real_time_signal(name: &str) -> Option<i32> {
    let first = first_real_time_signal();
    let (base, offset) = match name.split_at_checked(5)? {
        ("RTMIN", offset) => (first, offset),
        ("RTMAX", offset) => (libc::SIGRTMAX(), offset),
        _ => return None,
    };
    let offset = if offset.starts_with(['+', '-']) { offset } else { &format!("+0{offset}") };
    base.checked_add(offset.parse().ok()?).filter(|number| *number >= first)
}

/// RTMIN is 34 under glibc and 35 under musl. The released executable is linked with musl wherever
/// it runs, so it asks which library the machine's own programs use, as the shell's loader shows.
#[cfg(not(target_os = "macos"))]
fn first_real_time_signal() -> i32 {
    use std::io::Read;

    if !cfg!(target_env = "musl") {
        return libc::SIGRTMIN();
    }
    let mut header = [0; 4096];
    let _ = std::fs::File::open("/bin/sh").and_then(|mut shell| shell.read(&mut header));
    let is_musl = memchr::memmem::find(&header, b"/ld-musl-").is_some();
    if is_musl { libc::SIGRTMIN() } else { 34 }
}

pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(nix::Result<SigSet>);
    impl Drop for Restore {
        /// Unblocks only what we blocked. Setting the old mask would go through glibc, which strips
        /// signals 32 and 33 from it, and so unblocks them in a supervisor.
        fn drop(&mut self) {
            let Ok(before) = self.0 else { return };
            let mut added = *SigSet::all().as_ref();
            // SAFETY: both sets are initialised.
            unsafe {
                for signal in (1..=LAST).filter(|it| libc::sigismember(before.as_ref(), *it) == 1) {
                    libc::sigdelset(&mut added, signal);
                }
                let _ = SigSet::from_sigset_t_unchecked(added).thread_unblock();
            }
        }
    }
    let _restore = Restore(SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK));
    work()
}

/// A stopped process cannot exit by itself, so its PID is still its own unless someone else has
/// killed it. And CONT does nothing to a process that is not stopped.
pub fn resume(pid: Pid) {
    send(pid.get(), libc::SIGCONT);
}

/// `kill`. nix takes no real-time signals.
pub(super) fn send(target: i32, signal: i32) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::kill(target, signal) == 0 }
}

/// The caller must know that the group's number has not been reused.
pub fn send_to_group(group: Pid, signal: i32) -> bool {
    // To `kill`, group 1 would mean every process.
    group.get() > 1 && send(-group.get(), signal)
}

pub fn send_to_self(signal: i32) {
    send(Pid::current().get(), signal);
}

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn is_under_nohup() -> bool {
    is_ignored(SIGHUP)
}

pub fn ignore(signal: i32) {
    // SAFETY: no code of ours becomes a handler.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

impl sys::Signals {
    pub fn discard_pending(&self) {
        while self.next().is_some() {}
    }
}

/// What the supervisor has changed in the signal settings that it inherited.
#[derive(Clone, Copy)]
pub struct Inherited {
    mask: Mask,
    ignored_children: bool,
}

impl Inherited {
    /// Blocks every signal, so that they wait for `Signals::next`.
    pub fn block_all() -> Self {
        let inherited = Self { mask: Mask::FULL.install(), ignored_children: is_ignored(SIGCHLD) };
        if inherited.ignored_children {
            // While CHLD is ignored, the kernel discards the statuses of children.
            set_default_action(SIGCHLD);
        }
        inherited
    }

    pub fn restore(self) {
        if self.ignored_children {
            ignore(SIGCHLD);
        }
        self.mask.install();
    }
}

/// Gives every signal its default action, and unblocks it.
pub fn reset_all() {
    (1..=LAST).for_each(set_default_action);
    Mask::EMPTY.install();
}

/// Stops this process by `signal` (TSTP, TTIN or TTOU), and returns when it is continued. The
/// signal is pending, and a CONT would cancel it, by the time that `still_wanted` is asked.
pub fn stop_by(signal: i32, still_wanted: impl FnOnce() -> bool) {
    let was_ignored = is_ignored(signal);
    set_default_action(signal);
    // SAFETY: the call takes no pointer. Unlike `kill`, it is not reported to `Signals` on macOS.
    unsafe { libc::raise(signal) };
    if still_wanted() {
        deliver_pending(signal);
    } else {
        // Ignoring a signal discards it if it is pending.
        ignore(signal);
        set_default_action(signal);
    }
    if was_ignored {
        ignore(signal);
    }
}

/// Unblocks `signal` for a moment, so that it takes effect if it is pending.
fn deliver_pending(signal: i32) {
    Mask::FULL.without(signal).install().install();
}

/// Ends this process by `signal`, without a core dump. It returns if the process is PID 1, which
/// the kernel protects from its own signals, and on macOS if the death would be reported as a crash.
pub fn die_by(signal: i32) {
    #[cfg(target_os = "macos")]
    if sys::is_crash(signal) {
        return;
    }
    #[cfg(not(target_os = "macos"))]
    sys::forbid_core_dump();
    set_default_action(signal);
    send_to_self(signal);
    deliver_pending(signal);
}
