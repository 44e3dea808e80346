//! The requests that only POSIX has: signals to pass on, job control, and pipes to discard.

use super::{Keeper, MOST_DISCARDED};
use crate::model::lifecycle::Event;
use crate::model::lifecycle::Urgency;
use crate::model::message::Request;
use crate::sys::posix::signals::{self, SIGHUP, SIGINT, SIGQUIT};
use crate::sys::{self};

impl Keeper<'_> {
    pub(super) fn obey(&mut self, at: usize, request: Request) {
        if matches!(request, Request::Signal(sys::CONT) | Request::GroupSignal(sys::CONT))
            && let Some(job_control) = &mut self.job_control
            && job_control.expects_echo
        {
            job_control.expects_echo = false;
            return;
        }
        match request {
            Request::Signal(signal) => self.pass_on(signal),
            Request::GroupSignal(signal) => self.pass_on_to_group(signal),
            Request::Suspend(signal) => self.suspend(signal),
            Request::ReadyToStop => self.send_stop_to_front(),
            Request::Discard => {
                self.discarded.append(&mut self.core.clients.list[at].passed);
                self.discarded.truncate(MOST_DISCARDED);
            }
            _ => self.core.handle(at, request),
        }
    }

    pub(super) fn pass_on(&mut self, signal: i32) {
        let urgency = match signal {
            sys::TERM | sys::KILL => Urgency::Final,
            SIGINT | SIGHUP | SIGQUIT if !signals::is_ignored(signal) => Urgency::Impatient,
            _ => Urgency::Nothing,
        };
        self.core.feed(Event::Signal(signal, urgency));
        // At once, so that it keeps its order with signals to the group.
        self.act();
    }

    pub(super) fn pass_on_to_group(&mut self, signal: i32) {
        let was_sent = self.descendants.signal_group(signal);
        if !was_sent {
            self.pass_on(signal);
        } else if self.is_server() {
            self.continue_front();
        }
    }

    pub(super) fn suspend(&mut self, signal: i32) {
        // The command's group is orphaned, so the kernel would discard any other stop signal.
        let was_sent = self.descendants.signal_group(sys::STOP);
        if was_sent {
            self.stop_front(signal);
        }
    }

    pub(super) fn send_stop_to_front(&mut self) {
        // The command may have been continued meanwhile.
        self.observe_stops();
        if let Some(job_control) = &self.job_control
            && job_control.stop == Some(sys::STOP)
        {
            job_control.signal_front(sys::STOP);
        }
    }

    pub(super) fn stop_front(&mut self, signal: i32) {
        if let (Some(control), Some(front)) = (&mut self.job_control, self.core.clients.front()) {
            control.stop_front(front, signal);
        }
    }

    pub(super) fn continue_front(&mut self) {
        if let (Some(control), Some(front)) = (&mut self.job_control, self.core.clients.front()) {
            control.continue_front(front);
        }
    }
}
