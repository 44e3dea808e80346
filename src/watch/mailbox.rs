//! How the reactor hands callbacks to a Python thread.
//!
//! A native thread that attaches to the interpreter can crash its exit, so the reactor never does.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};

use crate::sys::lock;

/// Not an `mpsc` channel, which takes a lock when it is dropped, as it may be in a forked child.
#[derive(Default)]
pub struct Mailbox {
    messages: Mutex<VecDeque<(u64, bool)>>,
    arrived: Condvar,
}

impl Mailbox {
    pub fn post(&self, token: u64, fired: bool) {
        lock(&self.messages).push_back((token, fired));
        self.arrived.notify_one();
    }

    /// Waits for the token of a watch that is over, and whether it fired.
    pub fn take(&self) -> (u64, bool) {
        let mut messages = lock(&self.messages);
        loop {
            if let Some(message) = messages.pop_front() {
                return message;
            }
            messages = self.arrived.wait(messages).unwrap_or_else(PoisonError::into_inner);
        }
    }
}
