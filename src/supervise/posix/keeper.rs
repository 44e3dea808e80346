//! The keeper: one loop that turns what happens into the lifecycle's events, and carries out its
//! actions. Nothing in it blocks but the wait at its end, and a request to a keeper below it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::descendants::{Cleanup, Descendants};
use super::job_control::JobControl;
use super::memory_limit::MemoryLimit;
use super::setup::{Partner, Setup};
use super::sweep::Sweep;
use super::{cleanup, launch};
use crate::model::facts::{KEEPER_NAME, Os};
use crate::model::kinship::Fate;
use crate::model::lifecycle::{Action, Event, Lifecycle, Opening, Phase};
use crate::model::lifecycle::{Remains, Selection, Urgency};
use crate::model::marker::Marker;
use crate::model::message::{Reply, Request};
use crate::model::outcome::{Ending, Reason};
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::process::channel::Channel;
use crate::process::identity::child_marker;
use crate::process::owner::Subject;
use crate::process::pid_file::HeldPidFile;
use crate::process::wait::soonest;
use crate::supervise::clients::{Clients, Kind};
use crate::supervise::keeper_core::KeeperCore;
use crate::supervise::start::Failure;
use crate::supervise::{ledger, outcome_file};
use crate::sys::posix::children::{self, Change};
use crate::sys::posix::signals::{self, SIGHUP, SIGINT, SIGQUIT};
use crate::sys::posix::{await_either, descriptors};
use crate::sys::{self, POLL_INTERVAL, Signals, StreamKind};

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
    keeper.serve(owner.as_ref()).exit_code()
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
    Keeper::new(setup, signals, core, descendants).serve(None)
}

/// The start, and the loop.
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

    fn serve(mut self, owner: Option<&Subject>) -> Ending {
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
                return self.core.life.status();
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

/// Turning what happens into events.
impl Keeper<'_> {
    /// Feeds the lifecycle with signals, requests, the command's changes and the time.
    fn observe(&mut self, owner: Option<&Subject>) {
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

    fn on_fronts_death(&mut self, owner: Option<&Subject>) {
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
    fn receive_interruptions(&self) -> Vec<i32> {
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

    fn observe_exits(&mut self) {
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
    fn observe_stops(&mut self) {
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

    fn is_measuring(&self) -> bool {
        let is_cleanup_alone = self.core.life.has_started_cleanup() && !self.descendants.has_kept;
        self.core.life.needs_memory_measured() && self.descendants.has_any && !is_cleanup_alone
    }

    fn observe_memory(&mut self) {
        if !self.is_measuring() {
            return;
        }
        let Some(limit) = &mut self.memory_limit else { return };
        let is_over = limit.step(&self.descendants);
        if is_over {
            self.core.note_over_memory();
        }
    }

    fn drain_discarded(&mut self) {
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
    fn observe_descendants(&mut self) -> bool {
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
    fn observe_cleanup(&mut self) {
        if let Some(output) = &self.setup.cleanup_output {
            self.backlog_time = output.copy();
        }
        if let (Cleanup::Ended(ending), None) = (self.descendants.cleanup, self.backlog_time) {
            self.core.feed(Event::CleanupExited(ending));
        }
    }

    /// Returns false if it must wait for the status of a command that is in the middle of its exit.
    fn finish_sweep(&mut self) -> bool {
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

/// The requests that only POSIX has.
impl Keeper<'_> {
    fn obey(&mut self, at: usize, request: Request) {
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

    fn pass_on(&mut self, signal: i32) {
        let urgency = match signal {
            sys::TERM | sys::KILL => Urgency::Final,
            SIGINT | SIGHUP | SIGQUIT if !signals::is_ignored(signal) => Urgency::Impatient,
            _ => Urgency::Nothing,
        };
        self.core.feed(Event::Signal(signal, urgency));
        // At once, so that it keeps its order with signals to the group.
        self.act();
    }

    fn pass_on_to_group(&mut self, signal: i32) {
        let was_sent = self.descendants.signal_group(signal);
        if !was_sent {
            self.pass_on(signal);
        } else if self.is_server() {
            self.continue_front();
        }
    }

    fn suspend(&mut self, signal: i32) {
        // The command's group is orphaned, so the kernel would discard any other stop signal.
        let was_sent = self.descendants.signal_group(sys::STOP);
        if was_sent {
            self.stop_front(signal);
        }
    }

    fn send_stop_to_front(&mut self) {
        // The command may have been continued meanwhile.
        self.observe_stops();
        if let Some(job_control) = &self.job_control
            && job_control.stop == Some(sys::STOP)
        {
            job_control.signal_front(sys::STOP);
        }
    }

    fn stop_front(&mut self, signal: i32) {
        if let (Some(control), Some(front)) = (&mut self.job_control, self.core.clients.front()) {
            control.stop_front(front, signal);
        }
    }

    fn continue_front(&mut self) {
        if let (Some(control), Some(front)) = (&mut self.job_control, self.core.clients.front()) {
            control.continue_front(front);
        }
    }
}

/// Carrying out the lifecycle's actions.
impl Keeper<'_> {
    /// Returns whether there were any.
    fn act(&mut self) -> bool {
        let mut has_acted = false;
        while let Some(action) = self.core.next_action() {
            has_acted = true;
            match action {
                Action::Signal(signal) => self.descendants.signal(signal),
                Action::SendStopSignal => {
                    self.core.warn_if_for_owner();
                    self.descendants.signal(self.setup.plan.stop_signal);
                }
                Action::Continue => self.continue_command(),
                Action::Kill => self.kill_command(),
                Action::EndLeftovers { selection, opening, grace } => {
                    self.start_sweep(selection, opening, grace);
                }
                Action::EndTree => self.start_tree_sweep(),
                Action::Hurry(grace) => {
                    if let Some(sweep) = &mut self.sweep {
                        sweep.hurry(grace);
                    }
                }
                Action::KillKept => self.core.kill_members(&self.descendants),
                Action::StartCleanup => self.start_cleanup(),
                Action::Record => self.core.write_outcome_file(&self.descendants),
            }
        }
        has_acted
    }

    fn continue_command(&mut self) {
        if self.descendants.is_stopped() {
            self.descendants.signal(sys::CONT);
        }
    }

    fn kill_command(&mut self) {
        if let Some(command) = self.descendants.command_process() {
            self.core.ledger.note(ledger::describe(&command, Fate::Killed));
        }
        self.descendants.signal(sys::KILL);
    }

    fn start_sweep(&mut self, selection: Selection, opening: Opening, grace: Duration) {
        self.descendants.reap();
        if self.core.life.is_owner_gone() && opening == Opening::Term {
            let has_living = self.descendants.look_for_living(selection);
            if has_living {
                self.core.warn_if_for_owner();
            }
        }
        let filter = self.descendants.filter(selection);
        self.sweep = Some(Sweep::new(selection, filter, opening, grace));
    }

    fn start_tree_sweep(&mut self) {
        self.descendants.reap();
        if let Some((request, grace)) = self.core.next_tree_request() {
            self.sweep = Some(Sweep::for_tree(request, grace, &self.descendants));
        }
    }

    fn start_cleanup(&mut self) {
        let Some(output) = &self.setup.cleanup_output else { return };
        // A keeper that was killed may have started it, and not lived to say that it has.
        if self.descendants.cleanup != Cleanup::NotStarted {
            return;
        }
        self.descendants.reap();
        self.descendants.has_kept = self.descendants.look_for_living(Selection::Anyone);
        let start = match (self.descendants.has_kept, self.descendants.adopts) {
            (false, _) => cleanup::start,
            (true, true) => cleanup::start_guarded,
            (true, false) => cleanup::start_tagged,
        };
        let front = self.core.clients.front().map(|front| &front.stream);
        self.descendants.cleanup = match start(self.setup.plan, output, front) {
            Ok(pid) => Cleanup::Running(pid),
            Err(status) => Cleanup::Ended(status),
        };
        self.descendants.has_any = true;
    }
}

/// The end of a turn.
impl Keeper<'_> {
    /// Lets go of what is no longer needed, and tells the clients what is new.
    fn report(&mut self, owner: Option<&Subject>) {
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
    fn prepare_for_outcome(&mut self, owner: Option<&Subject>) {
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
    fn is_stderr_the_owners(&self, owner: Option<&Subject>) -> bool {
        if self.setup.plan.channel.is_some() {
            return !self.setup.plan.is_quiet;
        }
        matches!(owner, Some(Subject::Pinned(owner)) if descriptors::shares_stderr(owner.pid()))
    }

    /// Sleeps until there may be news. Returns whether `owners_exit` has become readable.
    fn wait(&self, owners_exit: Option<BorrowedFd<'_>>, polls_owner: bool) -> bool {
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

    fn timeout(&self, polls_owner: bool, has_sentinel: bool) -> Option<Duration> {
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
