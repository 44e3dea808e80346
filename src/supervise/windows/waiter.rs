//! The supervisor's waits, and the requests to end that cut them short.

use std::io;
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::time::Duration;

use super::exit_code;
use crate::model::pid::Pid;
use crate::process::owner::{Lookup, OwnerSpec, Subject};
use crate::process::wait::{Deadline, soonest};
use crate::sys::{self, Handle, Job, POLL_INTERVAL, Poller};

/// How often a job is checked while its members have time to end. A job cannot be waited on.
const JOB_INTERVAL: Duration = Duration::from_millis(10);

pub enum Outcome {
    Exited,
    /// With the number of the signal that the request stands for.
    Asked(i32),
    OwnerGone,
    TimedOut,
}

pub struct Waiter {
    poller: Poller,
    /// `END_REQUEST` has come.
    asked: AtomicBool,
    /// The signal number of the first console event that still counts, or 0.
    console: AtomicI32,
    /// Its end counts as a request too.
    front: Option<Lookup>,
}

impl Waiter {
    pub fn new() -> io::Result<Arc<Self>> {
        let (poller, front) =
            (Poller::new()?, sys::front().map(|it| OwnerSpec::Owner(it).look_up()));
        let this = Arc::new(Self { poller, asked: false.into(), console: 0.into(), front });
        let waiter = this.clone();
        sys::on_console_signal(move |signal| {
            let _ = waiter.console.compare_exchange(0, signal, SeqCst, SeqCst);
            waiter.poller.wake();
        })?;
        let waiter = this.clone();
        sys::on_end_request(move || {
            waiter.asked.store(true, SeqCst);
            waiter.poller.wake();
        })?;
        Ok(this)
    }

    /// The signal that asks us to end. Unless `heeds_console`, console events so far are forgotten.
    pub fn request(&self, heeds_console: bool) -> Option<i32> {
        if !heeds_console {
            self.console.store(0, SeqCst);
        }
        let event = Some(self.console.load(SeqCst)).filter(|signal| heeds_console && *signal != 0);
        event.or((self.asked.load(SeqCst) || self.front_is_gone()).then_some(sys::TERM))
    }

    pub fn front_is_gone(&self) -> bool {
        matches!(self.front, Some(Lookup::Gone)) || self.front().is_some_and(Subject::is_gone)
    }

    fn front(&self) -> Option<&Subject> {
        if let Some(Lookup::Found(front)) = &self.front { Some(front) } else { None }
    }

    pub fn is_impatient(&self) -> bool {
        self.request(true).is_some()
    }

    /// Waits for `child` to exit, or for another outcome.
    pub fn wait(
        &self,
        child: &mut Child,
        owner: Option<&Subject>,
        deadline: Deadline,
        request: impl Fn() -> Option<i32>,
    ) -> Outcome {
        let pinned = Pid::new(child.id()).and_then(|pid| Handle::open(pid).ok()?.live());
        let for_child = pinned.and_then(|handle| self.poller.add(&handle, 0));
        let others = [owner, self.front()].map(|it| it.map(|it| self.poller.add(it.handle()?, 1)));
        let polling = for_child.is_none() || others.iter().any(|it| matches!(it, Some(None)));
        loop {
            if let Some(signal) = request() {
                return Outcome::Asked(signal);
            } else if owner.is_some_and(Subject::is_gone) {
                return Outcome::OwnerGone;
            } else if exit_code(child).is_some() {
                return Outcome::Exited;
            } else if deadline.has_passed() {
                return Outcome::TimedOut;
            }
            self.poller.wait(soonest([deadline.left(), polling.then_some(POLL_INTERVAL)]));
        }
    }

    /// Gives the job's members that much time to end.
    pub fn outwait(&self, job: &Job, time: Duration, gives_up: fn(&Self) -> bool) {
        let deadline = Deadline::after(time);
        while !(job.is_empty() || deadline.has_passed() || gives_up(self)) {
            self.poller.wait(deadline.or_after(JOB_INTERVAL).left());
        }
    }
}
