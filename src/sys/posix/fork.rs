//! Noticing a fork, and keeping other threads from forking for a moment.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

static FORKS: AtomicU64 = AtomicU64::new(0);
/// How often this process has forked.
static CHILDREN: AtomicU64 = AtomicU64::new(0);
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
    CHILDREN.fetch_add(1, SeqCst);
    FORKING.fetch_sub(1, SeqCst);
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, SeqCst);
    FORKING.store(0, SeqCst);
    FORBIDDING.store(0, SeqCst);
    super::close_on_fork::close_all();
}

/// How many forks lie between this process and the one that loaded this library. Comparing PIDs
/// would not do: a child in a new PID namespace can have the same number as its parent.
pub fn fork_count() -> u64 {
    if !HOOKED.load(SeqCst) {
        // SAFETY: the hooks neither block nor allocate, and an extension module is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        HOOKED.store(true, SeqCst);
    }
    FORKS.load(SeqCst)
}

/// While it exists, `fork` in other threads waits. Do nothing that can block meanwhile.
pub struct NoForks(());

pub fn forbid_forks() -> NoForks {
    fork_count();
    loop {
        FORBIDDING.fetch_add(1, SeqCst);
        let guard = NoForks(());
        if FORKING.load(SeqCst) == 0 {
            return guard;
        }
        drop(guard);
        thread::yield_now();
    }
}

impl Drop for NoForks {
    fn drop(&mut self) {
        FORBIDDING.fetch_sub(1, SeqCst);
    }
}

/// Repeats `work` until no thread has forked during it, and then forbids forks. So no child has a
/// copy of what it opened, and yet no fork has to wait for a slow file system.
pub fn between_forks<T, E>(work: impl Fn() -> Result<T, E>) -> Result<(T, NoForks), E> {
    fork_count();
    loop {
        let before = CHILDREN.load(SeqCst);
        let result = work()?;
        let guard = forbid_forks();
        if CHILDREN.load(SeqCst) == before {
            return Ok((result, guard));
        }
    }
}
