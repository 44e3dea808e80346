//! Waiting for any number of processes with one kqueue.

use std::collections::BTreeSet;
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use nix::sys::event::{EvFlags, EventFilter, FilterFlag};

use super::Handle;
use super::kqueue::{Key, Queue};
use crate::sys::{POLL_INTERVAL, lock};

/// The event of `wake`. All the others that can happen have a PID as their `ident`.
const WAKE: Key = Key { filter: EventFilter::EVFILT_USER, ident: 0, token: 0 };

pub struct Poller {
    queue: Queue,
    /// The token of each registration. All are reported once the kqueue is lost.
    tokens: Mutex<BTreeSet<u64>>,
}

pub struct Registration(Key);

impl Poller {
    pub fn new() -> Result<Self> {
        Ok(Self { queue: Queue::new()?, tokens: Mutex::default() })
    }

    /// `None` also for a process that is in the middle of its exit, which kqueue refuses.
    pub fn add(&self, handle: &Handle, token: u64) -> Option<Registration> {
        let key = |filter| Key { filter, ident: handle.pid.get() as usize, token };
        // The kernel watches whoever has the PID, so we register first and verify afterwards.
        let mut event = key(EventFilter::EVFILT_PROC);
        let registered = self.arm(event, FilterFlag::NOTE_EXIT);
        let ended = handle.has_ended().ok();
        if !registered || ended != Some(false) {
            self.remove(Registration(event));
            // The kernel reports no exit that has already happened, so we trigger an event for it.
            event = key(EventFilter::EVFILT_USER);
            (ended? && self.arm(event, FilterFlag::NOTE_TRIGGER)).then_some(())?;
        }
        lock(&self.tokens).insert(token);
        Some(Registration(event))
    }

    pub fn remove(&self, Registration(key): Registration) {
        lock(&self.tokens).remove(&key.token);
        // This fails for an event that was reported, since the kernel has deleted it.
        let _ = self.queue.change(key, EvFlags::EV_DELETE, FilterFlag::empty());
    }

    pub fn wait(&self, timeout: Option<Duration>) -> Vec<u64> {
        let Ok(events) = self.queue.wait(timeout) else {
            thread::sleep(timeout.map_or(POLL_INTERVAL, |timeout| timeout.min(POLL_INTERVAL)));
            return lock(&self.tokens).iter().copied().collect();
        };
        let exits = events.into_iter().filter(|(ident, _)| *ident != WAKE.ident);
        exits.map(|(_, token)| token).collect()
    }

    pub fn wake(&self) {
        self.arm(WAKE, FilterFlag::NOTE_TRIGGER);
    }

    pub fn is_lost(&self) -> bool {
        self.queue.is_lost()
    }

    fn arm(&self, key: Key, note: FilterFlag) -> bool {
        self.queue.change(key, EvFlags::EV_ADD | EvFlags::EV_ONESHOT, note).is_ok()
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}
