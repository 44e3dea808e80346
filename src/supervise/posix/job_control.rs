//! Has the front stop and continue with the command. Only the command's parent sees those changes,
//! and a stopped front cannot continue itself, so this much is the keeper's work.

use crate::model::facts::{Os, Parent};
use crate::model::message::Reply;
use crate::model::pid::Pid;
use crate::process::channel::Channel;
use crate::sys::{self, Handle};

/// macOS does not say who sent a signal, so the front passes our own CONT back to us.
const FRONT_ECHOES_CONT: bool = matches!(sys::OS, Os::MacOs);

pub struct JobControl {
    front: Pid,
    /// The signal by which the front has been told to stop.
    pub stop: Option<i32>,
    /// The next CONT from the front is the one that we sent to it.
    pub expects_echo: bool,
}

impl JobControl {
    pub fn new(front: Pid) -> Self {
        Self { front, stop: None, expects_echo: false }
    }

    pub fn stop_front(&mut self, channel: &mut Channel, signal: i32) {
        // If the command was continued and has stopped again, the kernel reports only the stop. A
        // shell that has continued its job waits to see it stop anew.
        self.continue_front(channel);
        self.stop = Some(signal);
        channel.send(&Reply::Stopped(signal));
    }

    pub fn continue_front(&mut self, channel: &mut Channel) {
        if self.stop.is_some() {
            self.stop = None;
            channel.send(&Reply::Continued);
            self.expects_echo = FRONT_ECHOES_CONT;
            self.signal_front(sys::CONT);
        }
    }

    pub fn signal_front(&self, signal: i32) {
        let pinned = Handle::open(self.front).ok().and_then(|found| found.live());
        // If that PID is still our parent's after the pinning, it was the front that we pinned.
        if !sys::parent().is_ok_and(|parent| parent == Parent::Is(self.front)) {
            return;
        }
        let was_sent = match pinned {
            Some(front) => front.signal(signal).is_ok(),
            None => false,
        };
        if !was_sent && signal == sys::CONT {
            sys::resume(self.front);
        }
    }
}
