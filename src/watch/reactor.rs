//! The one thread that waits for every watched process. It exists only while there is work.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use super::{FIRED, Watch};
use crate::process::owner::Subject;
use crate::process::wait::{Deadline, soonest};
use crate::sys::{self, POLL_INTERVAL, PerProcess, Poller, Registration, lock};

struct Followed {
    subject: Subject,
    registration: Option<Registration>,
    watches: Vec<Arc<Watch>>,
}

#[derive(Default)]
struct Reactor {
    followed: BTreeMap<u64, Followed>,
    /// The tokens of those that the kernel will not tell about.
    polled: BTreeSet<u64>,
    /// Fired watches that are to end this process, with the time and the status.
    exits: Vec<(Arc<Watch>, Deadline, i32)>,
    worker: Option<(Arc<Poller>, JoinHandle<()>)>,
}

fn reactor() -> MutexGuard<'static, Reactor> {
    static REACTOR: PerProcess<Mutex<Reactor>> = PerProcess::new();
    lock(REACTOR.get())
}

/// Watches of one `Process` share an entry, since its descriptor can be registered only once.
pub fn token(subject: &Subject) -> u64 {
    match subject {
        Subject::Pinned(process) => Arc::as_ptr(process).addr() as u64,
        // Odd, which no such address is.
        Subject::Parent(pid) => u64::from(pid.get().unsigned_abs()) * 2 + 1,
    }
}

pub fn follow(subject: Subject, watch: &Arc<Watch>) -> io::Result<()> {
    let reactor = &mut *reactor();
    let (poller, token) = (reactor.poller()?, token(&subject));
    let followed = reactor.followed.entry(token).or_insert_with(|| {
        let registration = subject.handle().and_then(|handle| poller.add(handle, token));
        if registration.is_none() && reactor.polled.insert(token) {
            poller.wake();
        }
        Followed { subject, registration, watches: Vec::new() }
    });
    followed.watches.push(watch.clone());
    Ok(())
}

pub fn fire_now(watch: &Arc<Watch>) -> io::Result<()> {
    let mut reactor = reactor();
    if watch.action.exit.is_some_and(|(grace, _)| !grace.is_zero()) {
        reactor.poller()?.wake();
    }
    reactor.fire(watch.clone());
    Ok(())
}

/// Drops the watch and its forced exit. If it was the last, the thread has ended on return.
pub fn forget(watch: &Arc<Watch>) {
    let mut reactor = reactor();
    reactor.exits.retain(|(other, ..)| !Arc::ptr_eq(other, watch));
    if let Some(token) = watch.token
        && let Some(followed) = reactor.followed.get_mut(&token)
    {
        followed.watches.retain(|other| !Arc::ptr_eq(other, watch));
        if followed.watches.is_empty() {
            reactor.unfollow(token);
        }
    }
    if let Some((poller, thread)) = reactor.retire() {
        drop(reactor);
        poller.wake();
        let _ = thread.join();
    }
}

impl Reactor {
    /// Starts the thread if there is none. It takes no signal, so that the main thread gets them.
    fn poller(&mut self) -> io::Result<Arc<Poller>> {
        if let Some((poller, _)) = &self.worker {
            return Ok(poller.clone());
        }
        let poller = Arc::new(Poller::new()?);
        let (theirs, builder) =
            (poller.clone(), thread::Builder::new().name("hermes-procid".into()));
        let thread = sys::with_signals_blocked(|| builder.spawn(move || run(&theirs)))?;
        self.worker = Some((poller.clone(), thread));
        Ok(poller)
    }

    /// Takes the thread out of service if there is nothing left for it to do.
    fn retire(&mut self) -> Option<(Arc<Poller>, JoinHandle<()>)> {
        self.worker.take_if(|_| self.followed.is_empty() && self.exits.is_empty())
    }

    fn unfollow(&mut self, token: u64) -> Vec<Arc<Watch>> {
        self.polled.remove(&token);
        self.unregister(token);
        self.followed.remove(&token).map_or(Vec::new(), |followed| followed.watches)
    }

    fn unregister(&mut self, token: u64) -> Option<()> {
        let Followed { subject, registration, .. } = self.followed.get_mut(&token)?;
        self.worker.as_ref()?.0.remove(subject.handle()?, registration.take()?);
        Some(())
    }

    fn fire(&mut self, watch: Arc<Watch>) {
        match (watch.settle(FIRED), watch.action.exit) {
            (true, Some((grace, code))) if grace.is_zero() => sys::exit_now(code),
            (true, Some((grace, code))) => self.exits.push((watch, Deadline::after(grace), code)),
            _ => {}
        }
    }

    /// An event is only a reason to look. If it is not borne out, the subject is polled from then on.
    fn look_at(&mut self, token: u64) {
        if self.followed.get(&token).is_some_and(|followed| followed.subject.is_gone()) {
            self.unfollow(token).into_iter().for_each(|watch| self.fire(watch));
        } else if self.unregister(token).is_some() {
            self.polled.insert(token);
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
        if let Some((.., code)) = reactor.exits.iter().find(|(_, when, _)| when.has_passed()) {
            sys::exit_now(*code);
        }
        if reactor.retire().is_some() {
            return;
        }
        let polling = next_poll.left().filter(|_| !reactor.polled.is_empty());
        let timeout =
            soonest(reactor.exits.iter().map(|(_, when, _)| when.left()).chain([polling]));
        drop(reactor);
        ready = poller.wait(timeout);
    }
}
