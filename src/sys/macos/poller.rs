//! Waiting for many processes with one kqueue. It is closed on exec and not inherited by a fork.

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
use nix::sys::time::TimeSpec;

use super::Handle;

/// Makes the token part of an event's key, or two watches of one PID would replace each other.
const EV_UDATA_SPECIFIC: EvFlags = EvFlags::from_bits_retain(0x100);

/// `kevent` refuses a timeout of more than `i32::MAX` seconds.
const LONGEST_WAIT: Duration = Duration::from_secs(i32::MAX as u64);

/// The event of `wake`. All the others have a PID as their `ident`.
const WAKE: Registration = Registration { ident: 0, filter: EventFilter::EVFILT_USER, token: 0 };

pub struct Poller(Kqueue);

pub struct Registration {
    ident: usize,
    filter: EventFilter,
    token: u64,
}

impl Poller {
    pub fn new() -> Result<Self> {
        Ok(Self(Kqueue::new()?))
    }

    pub fn add(&self, handle: &Handle, token: u64) -> Option<Registration> {
        let key = |filter| Registration { ident: handle.pid.get() as usize, filter, token };
        // The kernel watches whoever has the PID, so we register first and verify afterwards.
        let exit = key(EventFilter::EVFILT_PROC);
        let registered = self.arm(&exit, FilterFlag::NOTE_EXIT).is_ok();
        let ended = handle.has_ended().ok();
        if registered && ended == Some(false) {
            return Some(exit);
        }
        self.remove(handle, exit);
        // The kernel reports no exit that has already happened, so we do.
        let report = key(EventFilter::EVFILT_USER);
        (ended? && self.arm(&report, FilterFlag::NOTE_TRIGGER).is_ok()).then_some(report)
    }

    pub fn remove(&self, _handle: &Handle, key: Registration) {
        // An event that was reported is already gone.
        let _ = self.change(&key, EvFlags::EV_DELETE, FilterFlag::empty());
    }

    pub fn wait(&self, timeout: Option<Duration>) -> Vec<u64> {
        let timeout = timeout.map(|time| *TimeSpec::from(time.min(LONGEST_WAIT)).as_ref());
        let mut events = [WAKE.event(EvFlags::empty(), FilterFlag::empty()); 64];
        let count = self.0.kevent(&[], &mut events, timeout).unwrap_or(0);
        let ended = events[..count].iter().filter(|event| event.ident() != WAKE.ident);
        ended.map(|event| event.udata() as u64).collect()
    }

    pub fn wake(&self) {
        let _ = self.arm(&WAKE, FilterFlag::NOTE_TRIGGER);
    }

    fn arm(&self, key: &Registration, note: FilterFlag) -> nix::Result<usize> {
        self.change(key, EvFlags::EV_ADD | EvFlags::EV_ONESHOT, note)
    }

    fn change(&self, key: &Registration, action: EvFlags, note: FilterFlag) -> nix::Result<usize> {
        self.0.kevent(&[key.event(action, note)], &mut [], None)
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Registration {
    fn event(&self, action: EvFlags, note: FilterFlag) -> KEvent {
        let flags = action | EV_UDATA_SPECIFIC;
        KEvent::new(self.ident, self.filter, flags, note, 0, self.token as isize)
    }
}
