//! Mutexes.
//!
//! The lock order: a thread may take the reactor's mutex, and then a watch's list of waiters, a
//! mailbox or a poller's own mutex. Every other mutex is taken alone. No thread waits for the GIL
//! while it holds any of them.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning: what our mutexes guard stays consistent even if a holder panics.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
