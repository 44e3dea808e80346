//! What this process would do on a signal, and whether its handlers are its own.
#![allow(unsafe_code)]

use crate::sys;

/// Whether this process has a handler for `signal`. Ignoring a signal is not catching it.
pub fn catches(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and without a new action the call only reads.
    let handler = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction
    };
    handler != libc::SIG_DFL && handler != libc::SIG_IGN
}

/// Only the kernel knows of a fork from before this library was loaded. Our own count serves where
/// the kernel does not say, as without `/proc` and on gVisor.
pub fn is_forked_without_exec() -> bool {
    sys::fork_count() > 0 || matches!(sys::has_run_exec(), Ok(false))
}
