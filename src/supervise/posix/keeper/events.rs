//! Turning what happens into the lifecycle's events.

use super::Keeper;
use crate::model::kinship::Fate;
use crate::model::lifecycle::{Event, Phase};
use crate::model::lifecycle::{Remains, Selection, Urgency};
use crate::model::message::Request;
use crate::process::owner::Subject;
use crate::supervise::posix::descendants::Cleanup;
use crate::sys::posix::children::{self, Change};
use crate::sys::posix::descriptors;
use crate::sys::posix::signals::{self, SIGHUP, SIGINT};
use crate::sys::{self};

impl Keeper<'_> {
    /// Feeds the lifecycle with signals, requests, the command's changes and the time.
    pub(super) fn observe(&mut self, owner: Option<&Subject>) {
        let interruptions = self.receive_interruptions();
        // `terminate()` sends `Terminating` and then the signal. So check for the exit first and read
        // the requests second: if we saw the exit, the request has arrived, and is fed before it.
        let exit = self.descendants.notice_exit();
        let requests = self.core.clients.receive();
        for signal in interruptions {
            self.core.feed(Event::Interrupted(signal));
        }
        if !self.core.life.is_owner_gone() && owner.is_some_and(Subject::is_gone) {
            self.core.feed(Event::OwnerGone);
        }
        let (notices, requests): (Vec<_>, Vec<_>) =
            requests.into_iter().partition(|(_, request)| *request == Request::Terminating);
        for (at, notice) in notices {
            self.core.handle(at, notice);
        }
        if let Some(ending) = exit {
            self.core.feed(Event::Exited(ending));
        }
        self.observe_stops();
        for (at, request) in requests {
            self.observe_exits();
            self.obey(at, request);
        }
        let was_front_killed = self.core.forget_gone_clients();
        if was_front_killed {
            self.on_fronts_death(owner);
        }
        self.core.feed(Event::Tick);
        self.observe_memory();
        self.drain_discarded();
    }

    pub(super) fn on_fronts_death(&mut self, owner: Option<&Subject>) {
        // The caller has seen its child die, and may now wait for the EOF of stderr.
        let may_hold_stderr = !self.is_server() && self.is_stderr_the_owners(owner);
        if !may_hold_stderr && !self.setup.plan.rules.has_cleanup {
            sys::release_stderr();
        }
        if self.is_server() {
            self.core.feed(Event::STOP);
        } else {
            // Only KILL ends the front, and that was meant for the command.
            self.core.feed(Event::Signal(sys::KILL, Urgency::Final));
        }
    }

    /// The TERM, INT and HUP that have reached the keeper itself.
    pub(super) fn receive_interruptions(&self) -> Vec<i32> {
        let mut interruptions = Vec::new();
        while let Some(arrival) = self.signals.next() {
            let signal = arrival.signal;
            let is_heard = self.is_server() || !signals::is_ignored(signal);
            if matches!(signal, sys::TERM | SIGINT | SIGHUP) && is_heard {
                interruptions.push(signal);
            }
        }
        interruptions
    }

    pub(super) fn observe_exits(&mut self) {
        if let Some(ending) = self.descendants.notice_exit() {
            self.core.feed(Event::Exited(ending));
        }
        if let Some(entry) = self.descendants.take_ended_main_leftover() {
            if entry.fate != Fate::Running {
                self.core.ledger.note([entry]);
            }
            self.core.feed(Event::MainLeftoverExited);
        }
    }

    /// Has the front stop and continue with the command.
    pub(super) fn observe_stops(&mut self) {
        if self.is_server() || self.descendants.exit.is_some() {
            return;
        }
        while let Some(change) = children::stop_or_continue(self.descendants.command) {
            match change {
                Change::Stopped(sys::STOP) if self.core.life.phase() == Phase::Stopping => {
                    self.core.feed(Event::Suspended);
                }
                Change::Stopped(signal) => self.stop_front(signal),
                _ => self.continue_front(),
            }
        }
    }

    pub(super) fn is_measuring(&self) -> bool {
        let is_cleanup_alone = self.core.life.has_started_cleanup() && !self.descendants.has_kept;
        self.core.life.needs_memory_measured() && self.descendants.has_any && !is_cleanup_alone
    }

    pub(super) fn observe_memory(&mut self) {
        if !self.is_measuring() {
            return;
        }
        let Some(limit) = &mut self.memory_limit else { return };
        let is_over = limit.step(&self.descendants);
        if is_over {
            self.core.note_over_memory();
        }
    }

    pub(super) fn drain_discarded(&mut self) {
        if self.discarded.is_empty() {
            return;
        }
        let mut buffer = vec![0; 1 << 16];
        for pipe in std::mem::take(&mut self.discarded) {
            let read = descriptors::read_available(&pipe, &mut buffer);
            if read.is_some() {
                self.discarded.push(pipe);
            }
        }
    }

    /// Feeds the lifecycle with what has become of the descendants. Returns whether it had news.
    pub(super) fn observe_descendants(&mut self) -> bool {
        let before = self.core.life.clone();
        self.observe_exits();
        self.descendants.reap();
        if before.has_started_cleanup() {
            self.observe_cleanup();
        }
        if let Some(sweep) = &mut self.sweep {
            let has_finished = sweep.advance(&mut self.descendants);
            if has_finished {
                return self.finish_sweep();
            }
        } else if self.core.life == before
            && let Some(selection) = before.awaits()
        {
            let has_living = self.descendants.look_for_living(selection);
            if !has_living {
                self.core.feed(Event::Cleared);
            }
        }
        self.core.life != before
    }

    /// The `cleanup` counts as running until stderr has taken its output, or has stalled.
    pub(super) fn observe_cleanup(&mut self) {
        if let Some(output) = &self.setup.cleanup_output {
            self.backlog_time = output.copy();
        }
        if let (Cleanup::Ended(ending), None) = (self.descendants.cleanup, self.backlog_time) {
            self.core.feed(Event::CleanupExited(ending));
        }
    }

    /// Returns false if it must wait for the status of a command that is in the middle of its exit.
    pub(super) fn finish_sweep(&mut self) -> bool {
        let is_status_coming = self.descendants.is_command_exiting();
        self.observe_exits();
        if is_status_coming && self.descendants.exit.is_none() {
            return false;
        }
        let Some(sweep) = self.sweep.take() else { return false };
        self.descendants.reap();
        if let Cleanup::Ended(ending) = self.descendants.cleanup {
            self.core.feed(Event::CleanupExited(ending));
        }
        if sweep.selection != Selection::Cleanup {
            self.core.ledger.note(sweep.leftovers());
        }
        if sweep.request.is_some() {
            let remains = Remains::of(sweep.has_exceptions(), self.descendants.exit.is_some());
            self.core.feed(Event::TreeEnded(remains));
        } else {
            self.core.feed(Event::Cleared);
        }
        true
    }
}
