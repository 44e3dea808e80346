//! A kqueue that notices when other code has closed it.
//!
//! A program that becomes a daemon closes every descriptor, and the kernel then gives the number to
//! another file, perhaps another kqueue. So each of ours holds an event that no other kqueue has.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
use nix::sys::time::TimeSpec;

/// Makes the token part of an event's key, or two watches of one PID would replace each other.
const EV_UDATA_SPECIFIC: EvFlags = EvFlags::from_bits_retain(0x100);

/// `kevent` refuses a timeout of more than `i32::MAX` seconds.
const LONGEST_WAIT: Duration = Duration::from_secs(i32::MAX as u64);

/// What tells an event from the others in its kqueue.
#[derive(Clone, Copy)]
pub struct Key {
    pub filter: EventFilter,
    /// A PID, a signal, or any number for `EVFILT_USER`.
    pub ident: usize,
    pub token: u64,
}

impl Key {
    fn event(self, action: EvFlags, note: FilterFlag) -> KEvent {
        let flags = action | EV_UDATA_SPECIFIC;
        KEvent::new(self.ident, self.filter, flags, note, 0, self.token as isize)
    }
}

/// The kernel closes it on exec, and a forked child does not inherit it.
pub struct Queue {
    kqueue: ManuallyDrop<Kqueue>,
    /// An event that is never triggered, and that only this kqueue holds.
    badge: Key,
}

impl Queue {
    pub fn new() -> io::Result<Self> {
        static CREATED: AtomicUsize = AtomicUsize::new(0);
        // The address tells our kqueues from other code's, and the count tells ours apart.
        let (ident, token) = (CREATED.fetch_add(1, Relaxed), (&raw const CREATED).addr() as u64);
        let (kqueue, badge) =
            (Kqueue::new()?, Key { filter: EventFilter::EVFILT_USER, ident, token });
        kqueue.kevent(&[badge.event(EvFlags::EV_ADD, FilterFlag::empty())], &mut [], None)?;
        Ok(Self { kqueue: ManuallyDrop::new(kqueue), badge })
    }

    /// Whether its number is now closed, or means another file. Asking changes nothing in that file:
    /// without `EV_ADD`, another kqueue answers ENOENT, and any other file EBADF.
    pub fn is_lost(&self) -> bool {
        let probe = self.badge.event(EvFlags::empty(), FilterFlag::empty());
        self.kqueue.kevent(&[probe], &mut [], None).is_err()
    }

    /// Adds or deletes one event.
    pub fn change(&self, key: Key, action: EvFlags, note: FilterFlag) -> nix::Result<()> {
        self.kevent(&[key.event(action, note)], &mut [], None).map(drop)
    }

    /// The `ident` and the token of each event that has happened. A signal ends the wait early.
    pub fn wait(&self, timeout: Option<Duration>) -> nix::Result<Vec<(usize, u64)>> {
        let mut events = [self.badge.event(EvFlags::empty(), FilterFlag::empty()); 64];
        let count = match self.kevent(&[], &mut events, timeout) {
            Err(Errno::EINTR) => 0,
            result => result?,
        };
        Ok(events[..count].iter().map(|event| (event.ident(), event.udata() as u64)).collect())
    }

    fn kevent(
        &self,
        changes: &[KEvent],
        events: &mut [KEvent],
        timeout: Option<Duration>,
    ) -> nix::Result<usize> {
        if self.is_lost() {
            return Err(Errno::EBADF);
        }
        let timeout = timeout.map(|time| *TimeSpec::from(time.min(LONGEST_WAIT)).as_ref());
        self.kqueue.kevent(changes, events, timeout)
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.kqueue.as_fd()
    }
}

impl Drop for Queue {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        if !self.is_lost() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.kqueue) };
        }
    }
}
