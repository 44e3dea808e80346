//! The one thread that waits for every watched process. It exists only while there is work.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use super::forced_exit::{ForcedExit, TIME_AFTER_TERM, send_term_if_caught};
use super::{FIRED, Watch};
use crate::process::owner::Subject;
use crate::process::wait::{Deadline, soonest};
use crate::sys::{self, POLL_INTERVAL, PerProcess, Poller, Registration, lock};

struct Followed {
    watch: Arc<Watch>,
    subject: Subject,
    registration: Option<Registration>,
}

/// Its collections are keyed by a watch's token.
#[derive(Default)]
struct Reactor {
    followed: BTreeMap<u64, Followed>,
    /// The watches whose process's exit the kernel will not report.
    polled: BTreeSet<u64>,
    /// The watches that have fired, and are to end this process at that time.
    exits: BTreeMap<u64, (Deadline, ForcedExit)>,
    /// The exit that follows the TERM which a watch has sent. It belongs to no watch, so that a
    /// handler which unwinds through `with getppid_watch():` does not call it off.
    exit_after_term: Option<(Deadline, ForcedExit)>,
    worker: Option<(Arc<Poller>, JoinHandle<()>)>,
}

fn reactor() -> MutexGuard<'static, Reactor> {
    static REACTOR: PerProcess<Mutex<Reactor>> = PerProcess::new();
    lock(REACTOR.get())
}

pub fn follow(subject: Subject, watch: &Arc<Watch>) -> io::Result<()> {
    let mut reactor = reactor();
    let poller = reactor.poller()?;
    let registration = subject.handle().and_then(|handle| poller.add(handle, watch.token));
    if registration.is_none() {
        reactor.polled.insert(watch.token);
        poller.wake();
    }
    reactor.followed.insert(watch.token, Followed { watch: watch.clone(), subject, registration });
    Ok(())
}

pub fn fire_now(watch: &Watch) -> io::Result<()> {
    let mut reactor = reactor();
    if let Some(exit) = watch.action.exit {
        // Only the thread can keep the time until a later exit.
        match reactor.poller() {
            Ok(poller) => poller.wake(),
            Err(_) if exit.grace.is_zero() => exit.run(),
            Err(error) => return Err(error),
        }
    }
    reactor.fire(watch);
    Ok(())
}

/// Drops the watch and its forced exit. If it was the last, the thread has ended on return.
pub fn forget(watch: &Watch) {
    let mut reactor = reactor();
    reactor.exits.remove(&watch.token);
    reactor.unfollow(watch.token);
    // A thread whose poller is lost cannot be woken. It ends by itself if it ever wakes.
    if let Some((poller, thread)) = reactor.retire().filter(|(poller, _)| !poller.is_lost()) {
        drop(reactor);
        poller.wake();
        let _ = thread.join();
    }
}

impl Reactor {
    /// Starts the thread if there is none, or if other code has closed that thread's descriptors.
    fn poller(&mut self) -> io::Result<Arc<Poller>> {
        if let Some((poller, _)) = self.worker.as_ref().filter(|(poller, _)| !poller.is_lost()) {
            return Ok(poller.clone());
        }
        let poller = Arc::new(Poller::new()?);
        let (theirs, builder) =
            (poller.clone(), thread::Builder::new().name("hermes-procid".into()));
        let thread = sys::start_thread(builder, move || run(&theirs))?;
        Vec::from_iter(self.followed.keys().copied()).into_iter().for_each(|it| self.poll(it));
        self.worker = Some((poller.clone(), thread));
        Ok(poller)
    }

    /// Takes the thread out of service if there is nothing left for it to do.
    fn retire(&mut self) -> Option<(Arc<Poller>, JoinHandle<()>)> {
        let is_idle = self.followed.is_empty() && self.pending_exits().next().is_none();
        if is_idle { self.worker.take() } else { None }
    }

    fn pending_exits(&self) -> impl Iterator<Item = &(Deadline, ForcedExit)> {
        self.exits.values().chain(&self.exit_after_term)
    }

    fn unfollow(&mut self, token: u64) -> Option<Arc<Watch>> {
        self.poll(token);
        self.polled.remove(&token);
        Some(self.followed.remove(&token)?.watch)
    }

    /// Takes a watch out of the poller, and polls its process from now on.
    fn poll(&mut self, token: u64) {
        if let Some(followed) = self.followed.get_mut(&token)
            && let (Some(registration), Some((poller, _))) =
                (followed.registration.take(), &self.worker)
        {
            poller.remove(registration);
            self.polled.insert(token);
        }
    }

    fn fire(&mut self, watch: &Watch) {
        let was_active = watch.settle(FIRED);
        let (true, Some(exit)) = (was_active, watch.action.exit) else { return };
        if exit.offers_term {
            self.exit_with_term(exit);
        } else if exit.grace.is_zero() {
            exit.run();
        } else {
            self.exits.insert(watch.token, (Deadline::after(exit.grace), exit));
        }
    }

    /// However many watches fire, TERM is sent once: many programs take a second one as "quit now".
    fn exit_with_term(&mut self, exit: ForcedExit) {
        if self.exit_after_term.is_some() {
            return;
        }
        let was_sent = send_term_if_caught();
        if !was_sent {
            exit.run();
        }
        self.exit_after_term = Some((Deadline::after(TIME_AFTER_TERM), exit));
    }

    /// An event from the poller is only a reason to look. If the process turns out to be alive, the
    /// event came from a descriptor that is no longer ours, or a moment early.
    fn look_at(&mut self, token: u64) {
        if !self.followed.get(&token).is_some_and(|followed| followed.subject.is_gone()) {
            self.poll(token);
        } else if let Some(watch) = self.unfollow(token) {
            self.fire(&watch);
        }
    }
}

fn run(poller: &Arc<Poller>) {
    let mut ready = Vec::new();
    let mut next_poll = Deadline::after(POLL_INTERVAL);
    loop {
        let mut reactor = reactor();
        if !reactor.worker.as_ref().is_some_and(|(serving, _)| Arc::ptr_eq(serving, poller)) {
            return;
        }
        if next_poll.has_passed() {
            ready.extend(&reactor.polled);
            next_poll = Deadline::after(POLL_INTERVAL);
        }
        ready.into_iter().for_each(|token| reactor.look_at(token));
        if let Some((_, exit)) = reactor.pending_exits().find(|(when, _)| when.has_passed()) {
            exit.run();
        }
        if reactor.retire().is_some() {
            return;
        }
        let polling = next_poll.left().filter(|_| !reactor.polled.is_empty());
        let timeout =
            soonest(reactor.pending_exits().map(|(when, _)| when.left()).chain([polling]));
        drop(reactor);
        ready = poller.wait(timeout);
    }
}
