//! The keeper: one loop that turns what happens into the lifecycle's events, and carries out its
//! actions. Nothing in it blocks but the wait at its end, and a request to a keeper below it.

mod actions;
mod events;
mod requests;
mod turn;

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use super::descendants::Descendants;
use super::job_control::JobControl;
use super::launch;
use super::memory_limit::MemoryLimit;
use super::setup::{Partner, Setup};
use super::sweep::Sweep;
use crate::model::facts::KEEPER_NAME;
use crate::model::lifecycle::{Event, Lifecycle};
use crate::model::marker::Marker;
use crate::model::message::Reply;
use crate::model::outcome::Ending;
use crate::model::pid::Pid;
use crate::model::supervisor::{Mode, OVER_MEMORY};
use crate::process::channel::Channel;
use crate::process::identity::child_marker;
use crate::process::owner::Subject;
use crate::process::pid_file::HeldPidFile;
use crate::supervise::clients::{Clients, Kind};
use crate::supervise::keeper_core::KeeperCore;
use crate::supervise::outcome_file;
use crate::supervise::start::Failure;
use crate::sys::{self, Signals};

/// The most pipes that the keeper reads on from. A `Popen` has two.
const MOST_DISCARDED: usize = 16;

struct Keeper<'a> {
    setup: &'a Setup<'a>,
    signals: Signals,
    core: KeeperCore<'a>,
    descendants: Descendants<'a>,
    sweep: Option<Sweep<'a>>,
    memory_limit: Option<MemoryLimit>,
    job_control: Option<JobControl>,
    pidfile: Option<HeldPidFile>,
    /// Pipes that a client has stopped reading. We read on, or a writer would die of SIGPIPE.
    discarded: Vec<File>,
    /// How long the `cleanup`'s last output may still wait for room in stderr.
    backlog_time: Option<Duration>,
    /// It has let go of what it held for the `cleanup` and the front.
    has_let_go: bool,
}

/// Starts the command and keeps it. Returns the keeper's own exit status.
pub fn run(
    setup: &Setup<'_>,
    front: Option<Partner>,
    mut caller: Option<Channel>,
    owner: Option<Subject>,
    pidfile: Option<HeldPidFile>,
) -> i32 {
    sys::rename(KEEPER_NAME);
    // Where no process can be identified, that shows here, before the command has started.
    let marker = match caller.as_ref().map(|_| child_marker(Pid::current())).transpose() {
        Ok(marker) => marker,
        Err(error) => return Failure::from(error).report(setup.plan, caller.as_mut()),
    };
    let mut keeper = match Keeper::start(setup, front) {
        Ok(keeper) => keeper,
        Err(failure) => return failure.report(setup.plan, caller.as_mut()),
    };
    keeper.pidfile = pidfile;
    if let (Some(caller), Some(marker)) = (caller, marker) {
        keeper.greet(caller, marker);
    }
    let life = keeper.serve(owner.as_ref());
    // A `Popen` that has its status is no longer connected, and learns of the limit by this alone.
    if life.is_taken() && life.is_over_memory() { OVER_MEMORY } else { life.status().exit_code() }
}

/// In a front whose keeper was killed: ends everything, and says how the wrapper is to end.
pub fn take_over<'a>(
    setup: &'a Setup<'a>,
    signals: Signals,
    life: Lifecycle,
    mut descendants: Descendants<'a>,
) -> Ending {
    let clients = Clients::new(None);
    let mut core = KeeperCore::new(setup.plan, life, setup.began, descendants.command, clients);
    core.take_over(descendants.notice_exit());
    Keeper::new(setup, signals, core, descendants).serve(None).status()
}

impl<'a> Keeper<'a> {
    fn new(
        setup: &'a Setup<'a>,
        signals: Signals,
        core: KeeperCore<'a>,
        descendants: Descendants<'a>,
    ) -> Self {
        Self {
            setup,
            signals,
            core,
            descendants,
            sweep: None,
            memory_limit: None,
            job_control: None,
            pidfile: None,
            discarded: Vec::new(),
            backlog_time: None,
            has_let_go: false,
        }
    }

    fn start(setup: &'a Setup<'a>, mut front: Option<Partner>) -> Result<Self, Failure> {
        let plan = setup.plan;
        let adopts = sys::adopt_orphans();
        let signals = Signals::listen()?;
        let memory_limit = plan.max_memory.map(MemoryLimit::new).transpose()?;
        let launch = || launch::start(setup, front.as_mut().map(|(_, channel)| channel));
        let started = outcome_file::replacing(plan.outcome_file.as_deref(), launch)?;
        if plan.rules.mode == Mode::Run {
            // Until now we shared the caller's process group, whose signals the command has had too.
            signals.discard_pending();
        }
        setup.release_inherited();

        let (life, clients) = (Lifecycle::new(plan.rules), Clients::new(started.listener));
        let core = KeeperCore::new(plan, life, setup.began, started.command, clients);
        let descendants = Descendants::new(setup, started.command, adopts);
        let mut keeper = Self::new(setup, signals, core, descendants);
        keeper.memory_limit = memory_limit;
        if let Some((front, channel)) = front {
            keeper.core.wrapper = [front].into_iter().chain(started.relay).collect();
            keeper.core.clients.add(channel, Kind::Front);
            keeper.job_control = Some(JobControl::new(front));
        }
        Ok(keeper)
    }

    /// Tells `Popen` who its command is. A command that cannot be identified is stopped.
    fn greet(&mut self, mut caller: Channel, keeper: Marker) {
        match child_marker(self.descendants.command) {
            Ok(command) => caller.send(&Reply::Started { command, keeper }),
            Err(error) => {
                Failure::from(error).report(self.setup.plan, Some(&mut caller));
                self.core.feed(Event::STOP);
            }
        }
        self.core.clients.add(caller, Kind::Caller);
    }

    fn serve(mut self, owner: Option<&Subject>) -> Lifecycle {
        self.core.owner = owner.map(Subject::pid);
        let mut owners_exit = owner.and_then(|owner| owner.handle()?.exit_source());
        loop {
            self.observe(owner);
            loop {
                let has_acted = self.act();
                let has_news = self.observe_descendants();
                if !has_acted && !has_news {
                    break;
                }
            }
            self.report(owner);
            if self.core.is_done() {
                // The channels close only with our exit. A client that has seen the EOF blocks until
                // that exit, and would not continue us if we were stopped before it.
                std::mem::forget(std::mem::take(&mut self.core.clients.list));
                return self.core.life;
            }
            let follows_owner = owner.is_some() && !self.core.life.is_owner_gone();
            if !follows_owner {
                owners_exit = None;
            }
            let polls_owner = follows_owner && owners_exit.is_none();
            let has_owner_woken_us = self.wait(owners_exit.as_ref().map(AsFd::as_fd), polls_owner);
            // The kernel may report an exit a moment before it shows, and waiting again would spin.
            if has_owner_woken_us {
                owners_exit = None;
            }
        }
    }

    fn is_server(&self) -> bool {
        self.setup.plan.rules.mode == Mode::Supervise
    }
}
