//! The supervisor's signals, read from a kqueue. `EVFILT_SIGNAL` reports every signal that is sent,
//! even one that is blocked or ignored. No handler is installed, so the dispositions that the command
//! inherits stay as the caller left them.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::event::{EvFlags, EventFilter, FilterFlag};

use super::kqueue::{Key, Queue};
use crate::sys::posix::signals::{Arrival, SIGCHLD, SIGPIPE};

const ALL: std::ops::RangeInclusive<i32> = 1..=31;

/// A signal mask, with the lowest bit for signal 1.
#[derive(Clone, Copy)]
pub struct Mask(u32);

impl Mask {
    pub const EMPTY: Self = Self(0);
    pub const FULL: Self = Self(u32::MAX);

    pub fn without(self, signal: i32) -> Self {
        Self(self.0 & !(1 << (signal - 1)))
    }

    /// Makes it the mask of this process, and returns the one before.
    pub fn install(self) -> Self {
        let mut before = 0;
        // SAFETY: both pointers are to a `sigset_t`.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.0, &mut before) };
        Self(before)
    }
}

/// Gives the signal its default action. A number that cannot be changed is refused harmlessly.
pub fn set_default_action(signal: i32) {
    // SAFETY: no code of ours becomes a handler.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Whether a death by this signal makes the system file a crash report. No core limit prevents that.
pub fn is_crash(signal: i32) -> bool {
    use libc::{SIGABRT, SIGBUS, SIGEMT, SIGFPE, SIGILL, SIGQUIT, SIGSEGV, SIGSYS, SIGTRAP};
    [SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGEMT, SIGFPE, SIGBUS, SIGSEGV, SIGSYS].contains(&signal)
}

/// Readable when a signal has been sent to this process.
pub struct Signals {
    queue: Queue,
    /// The signals that have arrived, and that `next` has yet to return.
    arrived: RefCell<BTreeSet<i32>>,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let queue = Queue::new()?;
        for signal in ALL.filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal)) {
            let key = Key { filter: EventFilter::EVFILT_SIGNAL, ident: signal as usize, token: 0 };
            queue.change(key, EvFlags::EV_ADD, FilterFlag::empty())?;
        }
        // The kqueue knows nothing of signals that were sent before it existed.
        let mut pending = 0;
        // SAFETY: the pointer is to a `sigset_t`.
        unsafe { libc::sigpending(&mut pending) };
        // A PIPE from so early comes from a warning of our own that had no reader.
        let pending = Mask(pending).without(SIGPIPE).0;
        let arrived = BTreeSet::from_iter(ALL.filter(|signal| pending & (1 << (signal - 1)) != 0));
        Ok(Self { queue, arrived: arrived.into() })
    }

    /// The next signal that has arrived. A kqueue does not name the sender, so every CHLD is taken
    /// for a report on our own children, and is left out.
    pub fn next(&self) -> Option<Arrival> {
        let mut arrived = self.arrived.borrow_mut();
        let events = self.queue.wait(Some(Duration::ZERO)).unwrap_or_default();
        arrived.extend(events.into_iter().map(|(signal, _)| signal as i32));
        arrived.remove(&SIGCHLD);
        arrived.pop_first().map(|signal| Arrival { signal, sender: None })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}
