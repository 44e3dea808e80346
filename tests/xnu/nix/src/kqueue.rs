//! bsd/kern/kern_event.c. A kqueue is an epoll set, with a Linux descriptor in it for each event.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use libc::{PENDING_BEFORE_KQUEUE, Process, SENT_TO_SELF, bit};
use linux::Result;
use linux::errno::Errno;
use linux::poll::{PollFd, PollFlags, PollTimeout, poll};
use linux::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use linux::sys::eventfd::{EfdFlags, EventFd};
use linux::sys::signal::{SigSet, Signal};
use linux::sys::signalfd::{SfdFlags, SignalFd};

use crate::event::{EvFlags, EventFilter, FilterFlag, KEvent};

// A kqueue is told from other files by the signal that it would send under `O_ASYNC`.
const F_SETSIG: i32 = 10;
const F_GETSIG: i32 = 11;
const IS_A_KQUEUE: i32 = 33;

/// `kqueue_close` wakes a waiter. Linux does not, so a waiter looks this often, unless a test of
/// idleness has taken `kqueue_close` away.
const CLOSE_CHECK: Duration = Duration::from_millis(100);
const MINUTE: Duration = Duration::from_secs(60);

/// As in the kernel, the events belong to the descriptor's number and not to a `Kqueue`.
static TABLE: [Mutex<Option<Box<Knotes>>>; 1 << 16] = [const { Mutex::new(None) }; 1 << 16];

struct Knotes {
    /// `kqueue_internal` marks the descriptor to be closed in a forked child.
    owner: u32,
    by_key: BTreeMap<(usize, u8, Option<isize>), Knote>,
}

struct Knote {
    event: KEvent,
    source: Source,
}

enum Source {
    /// `EVFILT_USER`, until it is triggered.
    Idle,
    /// A pidfd, or an eventfd that is readable already.
    Readable(OwnedFd),
    Signal(SignalFd),
}

pub struct Kqueue(Epoll);

impl Kqueue {
    pub fn new() -> Result<Self> {
        let kqueue = Self(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?);
        Errno::result(unsafe { libc::fcntl(kqueue.number(), F_SETSIG, IS_A_KQUEUE) })?;
        let knotes = Box::new(Knotes { owner: std::process::id(), by_key: BTreeMap::new() });
        // If other code has closed an earlier kqueue, the numbers of its sources are not ours now.
        std::mem::forget(kqueue.slot().lock().unwrap().replace(knotes));
        Ok(kqueue)
    }

    fn number(&self) -> RawFd {
        self.0.0.as_raw_fd()
    }

    fn slot(&self) -> &'static Mutex<Option<Box<Knotes>>> {
        &TABLE[self.number() as usize]
    }

    /// As `kevent_get_kqfile`: EBADF unless the number means a kqueue, whichever that is.
    fn with_knotes<T>(&self, work: impl FnOnce(&mut Knotes) -> Result<T>) -> Result<T> {
        let mut slot = self.slot().lock().unwrap();
        let is_kqueue = unsafe { libc::fcntl(self.number(), F_GETSIG) } == IS_A_KQUEUE;
        let knotes = slot.as_mut().filter(|knotes| is_kqueue && knotes.owner == std::process::id());
        work(knotes.ok_or(Errno::EBADF)?)
    }

    /// `kevent_internal`, with `kqueue_scan` as the wait.
    pub fn kevent(
        &self,
        changes: &[KEvent],
        events: &mut [KEvent],
        timeout: Option<libc::timespec>,
    ) -> Result<usize> {
        let began_on = self.with_knotes(|knotes| {
            changes.iter().try_for_each(|change| self.register(knotes, change))?;
            Ok(&raw const *knotes)
        })?;
        let timeout = timeout.map(|time| Duration::new(time.tv_sec as u64, time.tv_nsec as u32));
        let began = Instant::now();
        while !events.is_empty() {
            let count = self.with_knotes(|knotes| match std::ptr::eq(knotes, began_on) {
                true => self.collect(knotes, events),
                false => Err(Errno::EBADF),
            })?;
            let slice = if libc::is_refused("kqueue_close") { MINUTE } else { CLOSE_CHECK };
            let left = timeout.map_or(slice, |time| time.saturating_sub(began.elapsed()));
            if count > 0 || left.is_zero() {
                return Ok(count);
            }
            let milliseconds = left.min(slice).as_micros().div_ceil(1000) as u16;
            poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], milliseconds)?;
        }
        Ok(0)
    }

    /// `kevent_register`: ENOENT for an event that is not there, unless it is being added.
    fn register(&self, knotes: &mut Knotes, change: &KEvent) -> Result<()> {
        let key = change.key();
        if change.flags.contains(EvFlags::EV_ADD) && !knotes.by_key.contains_key(&key) {
            let source = self.listen_to(attach(change)?)?;
            knotes.by_key.insert(key, Knote { event: *change, source });
        }
        let knote = knotes.by_key.get_mut(&key).ok_or(Errno::ENOENT)?;
        if change.flags.contains(EvFlags::EV_DELETE) {
            self.drop_knote(knotes, change);
        } else if change.fflags.contains(FilterFlag::NOTE_TRIGGER) && knote.source.fd().is_none() {
            // `filt_usertouch`
            let triggered = EventFd::from_value_and_flags(1, EfdFlags::EFD_CLOEXEC)?;
            knote.source = self.listen_to(Source::Readable(triggered.into()))?;
        }
        Ok(())
    }

    fn listen_to(&self, source: Source) -> Result<Source> {
        if let Some(fd) = source.fd() {
            self.0.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, fd.as_raw_fd() as u64))?;
        }
        Ok(source)
    }

    fn drop_knote(&self, knotes: &mut Knotes, event: &KEvent) {
        // Closing is not enough while a forked child has a copy of the source.
        if let Some(fd) = knotes.by_key.remove(&event.key()).as_ref().and_then(|it| it.source.fd())
        {
            let _ = self.0.delete(fd);
        }
    }

    /// `kqueue_process`
    fn collect(&self, knotes: &mut Knotes, events: &mut [KEvent]) -> Result<usize> {
        let mut ready = vec![EpollEvent::empty(); events.len()];
        let count = self.0.wait(&mut ready, PollTimeout::ZERO)?;
        let is_ready =
            |fd: BorrowedFd| ready[..count].iter().any(|it| it.data() == fd.as_raw_fd() as u64);
        let has_happened = |knote: &&Knote| match &knote.source {
            Source::Signal(source) => {
                let signal = bit(knote.event.ident as i32);
                take_signals(source) | (SENT_TO_SELF.fetch_and(!signal, SeqCst) & signal != 0)
            }
            source => source.fd().is_some_and(is_ready),
        };
        let happened = knotes.by_key.values().filter(has_happened).take(events.len());
        let happened = Vec::from_iter(happened.map(|knote| knote.event));
        for event in happened.iter().filter(|event| event.flags.contains(EvFlags::EV_ONESHOT)) {
            self.drop_knote(knotes, event);
        }
        events[..happened.len()].copy_from_slice(&happened);
        Ok(happened.len())
    }
}

fn attach(event: &KEvent) -> Result<Source> {
    let ident = event.ident as i32;
    match event.filter {
        EventFilter::EVFILT_USER => Ok(Source::Idle),
        // `filt_procattach` uses `proc_find`, so it refuses a process that has begun to exit.
        EventFilter::EVFILT_PROC => {
            let pidfd = Process::find(ident).and_then(|_| libc::pidfd(ident));
            pidfd.map(Source::Readable).map_err(Errno::from_raw)
        }
        // `filt_sigattach` knows of no earlier signal. The model sees only those that are blocked.
        EventFilter::EVFILT_SIGNAL => {
            let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
            let source = SignalFd::with_flags(&SigSet::from(Signal::try_from(ident)?), flags)?;
            if take_signals(&source) {
                PENDING_BEFORE_KQUEUE.fetch_or(bit(ident), SeqCst);
            }
            Ok(Source::Signal(source))
        }
    }
}

/// Whether a signal has come. Like `filt_signal`, it keeps no record of the sender.
fn take_signals(source: &SignalFd) -> bool {
    let mut had_any = false;
    while let Ok(Some(_)) = source.read_signal() {
        had_any = true;
    }
    had_any
}

impl Source {
    fn fd(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Idle => None,
            Self::Readable(fd) => Some(fd.as_fd()),
            Self::Signal(source) => Some(source.as_fd()),
        }
    }
}

impl AsFd for Kqueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

impl Drop for Kqueue {
    /// Like nix's, it closes the number whatever that means by now.
    fn drop(&mut self) {
        let _not_a_kqueue = self.with_knotes(|knotes| Ok(std::mem::take(&mut knotes.by_key)));
    }
}
