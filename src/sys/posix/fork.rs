//! Noticing a fork, and keeping one out of a few instructions.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

static FORKS: AtomicU64 = AtomicU64::new(0);
static HOOKED: AtomicBool = AtomicBool::new(false);
// Two counts and no mutex, so that it does no harm if racing threads each install the hooks.
static FORKING: AtomicU64 = AtomicU64::new(0);
static FORBIDDING: AtomicU64 = AtomicU64::new(0);

extern "C" fn before_fork() {
    FORKING.fetch_add(1, SeqCst);
    while FORBIDDING.load(SeqCst) > 0 {
        thread::yield_now();
    }
}

extern "C" fn in_parent() {
    FORKING.fetch_sub(1, SeqCst);
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, SeqCst);
    FORKING.store(0, SeqCst);
    FORBIDDING.store(0, SeqCst);
}

/// Comparing PIDs would not do: a child in a new namespace can have the number of its parent.
pub fn fork_count() -> u64 {
    if !HOOKED.load(SeqCst) {
        // SAFETY: the hooks touch only atomics, and an extension module is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        HOOKED.store(true, SeqCst);
    }
    FORKS.load(SeqCst)
}

/// Makes other threads' forks wait, so that no child inherits a descriptor that `work` opens.
#[cfg(not(target_os = "macos"))]
pub fn without_forks<T>(work: impl FnOnce() -> T) -> T {
    fork_count();
    loop {
        FORBIDDING.fetch_add(1, SeqCst);
        if FORKING.load(SeqCst) == 0 {
            break;
        }
        FORBIDDING.fetch_sub(1, SeqCst);
        thread::yield_now();
    }
    let result = work();
    FORBIDDING.fetch_sub(1, SeqCst);
    result
}
