//! How the reactor hands callbacks to a Python thread.
//!
//! A native thread that attaches to the interpreter can crash its exit, so the reactor never does.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};

use crate::sys::lock;

/// Not an `mpsc` channel, which takes a lock when it is dropped, as it may be in a forked child.
#[derive(Default)]
pub struct Mailbox {
    letters: Mutex<VecDeque<(u64, bool)>>,
    arrived: Condvar,
}

impl Mailbox {
    pub fn post(&self, token: u64, fired: bool) {
        lock(&self.letters).push_back((token, fired));
        self.arrived.notify_one();
    }

    /// Waits for the token of a watch that is over, and whether it fired.
    pub fn take(&self) -> (u64, bool) {
        let mut letters = lock(&self.letters);
        loop {
            if let Some(letter) = letters.pop_front() {
                return letter;
            }
            letters = self.arrived.wait(letters).unwrap_or_else(PoisonError::into_inner);
        }
    }
}
