//! The end of a turn of the loop: telling the clients what is new, and sleeping.

use super::Keeper;
use crate::model::facts::Os;
use crate::model::lifecycle::Phase;
use crate::model::outcome::Reason;
use crate::process::owner::Subject;
use crate::process::wait::soonest;
use crate::supervise::posix::memory_limit::MemoryLimit;
use crate::sys::posix::{await_either, descriptors};
use crate::sys::{self, POLL_INTERVAL, StreamKind};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

impl Keeper<'_> {
    /// Lets go of what is no longer needed, and tells the clients what is new.
    pub(super) fn report(&mut self, owner: Option<&Subject>) {
        self.core.is_discarding = !self.discarded.is_empty();
        if !self.core.life.phase().has_command() {
            self.continue_front();
        }
        if self.core.life.phase().is_ready() {
            self.prepare_for_outcome(owner);
        }
        self.core.announce(&self.descendants);
        if self.core.life.is_taken() || self.core.life.phase() == Phase::Over {
            self.descendants.reap_command();
        }
        if self.core.life.is_taken() && self.core.clients.front().is_none() {
            drop(self.pidfile.take());
        }
    }

    /// Whoever has the outcome must find the PID file, the folder and stderr free.
    pub(super) fn prepare_for_outcome(&mut self, owner: Option<&Subject>) {
        if self.core.has_lost_front
            && let Some(pidfile) = self.pidfile.take()
        {
            pidfile.release();
        }
        self.core.settle(&self.descendants);
        if self.has_let_go {
            return;
        }
        // Someone else may have stopped the front, which must not be left behind.
        if let Some(job_control) = &self.job_control
            && self.core.life.reason() != Reason::Exited
        {
            job_control.signal_front(sys::CONT);
        }
        if self.core.is_front_yet_to_take_outcome() {
            return;
        }
        self.has_let_go = true;
        if self.setup.plan.rules.has_cleanup {
            let _ = std::env::set_current_dir("/");
        }
        // Stderr is kept for a warning after the owner's death, but only if nobody can notice that.
        if sys::stderr_kind() == StreamKind::PipeOrSocket || !self.is_stderr_the_owners(owner) {
            sys::release_stderr();
        }
    }

    /// Whether the owner holds our stderr anyway.
    pub(super) fn is_stderr_the_owners(&self, owner: Option<&Subject>) -> bool {
        if self.setup.plan.channel.is_some() {
            return !self.setup.plan.is_quiet;
        }
        matches!(owner, Some(Subject::Pinned(owner)) if descriptors::shares_stderr(owner.pid()))
    }

    /// Sleeps until there may be news. Returns whether `owners_exit` has become readable.
    pub(super) fn wait(&self, owners_exit: Option<BorrowedFd<'_>>, polls_owner: bool) -> bool {
        let (life, clients) = (&self.core.life, &self.core.clients);
        let sentinel = life.awaits().and_then(|it| self.descendants.sentinel_of(it));
        let sentinels_exit = sentinel.and_then(|it| it.handle()?.exit_source());
        let stderr = io::stderr();

        let mut sources = vec![self.signals.as_fd()];
        let mut sinks = Vec::new();
        sources.extend(clients.listener().map(AsFd::as_fd));
        for channel in clients.channels() {
            sources.push(channel.stream.as_fd());
            if channel.has_unsent() {
                sinks.push(channel.stream.as_fd());
            }
        }
        if let Some(output) = &self.setup.cleanup_output
            && life.has_started_cleanup()
        {
            sources.push(output.as_fd());
            if output.has_backlog() {
                sinks.push(stderr.as_fd());
            }
        }
        sources.extend(self.discarded.iter().map(AsFd::as_fd));
        sources.extend(sentinels_exit.as_ref().map(AsFd::as_fd));
        sources.extend(owners_exit);

        let timeout = self.timeout(polls_owner, sentinels_exit.is_some());
        let last_ready = await_either(&sources, &sinks, timeout);
        owners_exit.is_some() && last_ready == Some(sources.len() - 1)
    }

    pub(super) fn timeout(&self, polls_owner: bool, has_sentinel: bool) -> Option<Duration> {
        let life = &self.core.life;
        // macOS sends no CHLD when a child is continued, so a stopped command is polled.
        let may_continue =
            sys::OS == Os::MacOs && self.job_control.as_ref().is_some_and(|it| it.stop.is_some());
        let is_end_unreported = !has_sentinel
            && life.awaits().is_some_and(|it| !self.descendants.is_every_descendant(it));
        let is_urgent =
            matches!(life.phase(), Phase::Stopping | Phase::Killing | Phase::LeftoversLinger(_));
        let awaits_main_leftover = is_urgent && self.descendants.has_main_leftover();
        let polls = polls_owner || may_continue || is_end_unreported || awaits_main_leftover;
        let interval = if is_urgent { POLL_INTERVAL / 10 } else { POLL_INTERVAL };
        let memory_limit = self.memory_limit.as_ref().filter(|_| self.is_measuring());
        soonest([
            self.core.timeout(),
            polls.then_some(interval),
            self.sweep.as_ref().map(|sweep| sweep.time_to_next_step),
            memory_limit.map(MemoryLimit::time_to_next_step),
            self.backlog_time,
        ])
    }
}
