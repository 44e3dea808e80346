//! The end of a turn of the loop: telling the clients what is new, and sleeping.

use super::{Keeper, SHORT_INTERVAL};
use crate::model::lifecycle::Phase;
use crate::process::channel::Channel;
use crate::process::memory::MemoryMeter;
use crate::process::tree::Termination;
use crate::process::wait::soonest;
use crate::supervise::windows::descendants::living_pids;
use crate::sys::{self, Handle, Listener, POLL_INTERVAL, StreamKind};
use std::os::windows::io::AsHandle;
use std::time::Duration;

impl Keeper<'_> {
    /// Lets go of what is no longer needed, and tells the clients what is new.
    pub(super) fn report(&mut self) {
        self.core.is_discarding = !self.discarders.is_empty();
        if self.core.life.phase().is_ready() {
            self.prepare_for_outcome();
        }
        self.core.announce(&self.descendants);
    }

    /// Whoever has the outcome must find the PID file, the folder and stderr free.
    pub(super) fn prepare_for_outcome(&mut self) {
        if let Some(pidfile) = self.pidfile.take() {
            pidfile.release();
        }
        self.core.settle(&self.descendants);
        if self.has_let_go || self.core.is_front_yet_to_take_outcome() {
            return;
        }
        self.has_let_go = true;
        let _ = std::env::set_current_dir("/");
        // Stderr is kept for a warning after the owner's death, but only if nobody can notice that.
        let is_owners = self.plan.channel.is_some() && !self.plan.is_quiet;
        match sys::stderr_kind() {
            StreamKind::Terminal => {}
            StreamKind::Other if is_owners => {}
            StreamKind::Other | StreamKind::PipeOrSocket => sys::release_stderr(),
        }
        // If the console's closing ended us, it would end all that is to outlive the caller.
        if self.owner.is_none() {
            sys::leave_console();
        }
    }

    /// Sleeps until there may be news.
    pub(super) fn wait(&self) {
        let (life, clients, descendants) = (&self.core.life, &self.core.clients, &self.descendants);
        let reads = Vec::from_iter(clients.channels().map(|channel| channel.stream.readiness()));
        let arrival = clients.listener().map(Listener::arrival);
        // A job cannot be waited on, but it is not empty before any one member has ended.
        let first_member = || Handle::open(living_pids(&descendants.job).next()?).ok()?.live();
        let member = life.awaits().map(|_| first_member());

        // A `None` among these stands for something that has to be polled.
        let mut sources = vec![Some(self.bell.as_handle())];
        if !descendants.has_exited {
            sources.push(Some(descendants.child.as_handle()));
        }
        if let (Some(cleanup), Phase::RunningCleanup) = (&descendants.cleanup, life.phase()) {
            sources.push(Some(cleanup.child.as_handle()));
        }
        if let (Some(owner), false) = (&self.owner, life.is_owner_gone()) {
            sources.push(owner.handle().and_then(Handle::exit_source));
        }
        if let Some(main_leftover) = &descendants.main_leftover {
            sources.push(main_leftover.handle().and_then(Handle::exit_source));
        }
        if let Some(member) = &member {
            sources.push(member.as_ref().and_then(Handle::exit_source));
        }
        sources.extend(arrival.iter().map(|it| it.as_ref().ok().map(AsHandle::as_handle)));
        sources.extend(reads.iter().map(|it| it.as_ref().ok().map(AsHandle::as_handle)));
        sources.extend(self.discarders.iter().map(|thread| Some(thread.as_handle())));

        let polls = sources.iter().any(Option::is_none);
        sys::await_any(&Vec::from_iter(sources.into_iter().flatten()), self.timeout(polls));
    }

    pub(super) fn timeout(&self, polls: bool) -> Option<Duration> {
        let is_urgent = self.sweep.is_some()
            || self.tree_sweep.is_some()
            || self.core.clients.channels().any(Channel::has_unsent);
        let meter = self.memory_meter.as_ref().filter(|_| self.core.life.needs_memory_measured());
        soonest([
            self.core.timeout(),
            polls.then_some(POLL_INTERVAL),
            is_urgent.then_some(SHORT_INTERVAL),
            self.tree_sweep.as_ref().map(Termination::time_to_next_step),
            meter.map(MemoryMeter::time_to_next_step),
        ])
    }
}
