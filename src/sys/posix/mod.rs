//! What Linux and macOS share.
#![allow(unsafe_code)]

use std::time::Duration;

pub use libc::{SIGCONT as CONT, SIGKILL as KILL, SIGSTOP as STOP, SIGTERM as TERM};
use nix::poll::PollTimeout;
use nix::sys::signal::{SigSet, SigmaskHow};

pub mod children;
mod fork;
pub mod signals;

pub use fork::fork_count;
#[cfg(not(target_os = "macos"))]
pub use fork::without_forks;

/// A signal ends a wait by itself.
pub const SIGNAL_SLICE: Option<Duration> = None;

pub fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` runs no code of ours or of the interpreter.
    unsafe { libc::_exit(code) }
}

pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let result = work();
    if let Ok(before) = before {
        let _ = before.thread_set_mask();
    }
    result
}

/// Rounded up, or the last millisecond of a wait would spin.
pub fn poll_timeout(timeout: Option<Duration>) -> PollTimeout {
    let milliseconds = timeout.map(|timeout| timeout.as_nanos().div_ceil(1_000_000));
    milliseconds.map_or(PollTimeout::NONE, |ms| ms.try_into().unwrap_or(PollTimeout::MAX))
}
