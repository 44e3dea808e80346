//! The keeper: one loop that turns what happens into the lifecycle's events, and carries out its
//! actions. Nothing in it blocks but the wait at its end.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use super::descendants::Descendants;
use super::mirror::Mirror;
use super::sweep::Sweep;
use super::{Partner, Setup, launch};
use crate::model::facts::{KEEPER_NAME, Os};
use crate::model::kinship::Fate;
use crate::model::lifecycle::{Action, Event, Lifecycle, Order, Phase, Urgency, Whom};
use crate::model::message::{Reply, Request};
use crate::model::outcome::{Ending, Reason};
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::process::channel::Channel;
use crate::process::identity::child_marker;
use crate::process::owner::Subject;
use crate::process::pid_file::HeldPidFile;
use crate::process::wait::soonest;
use crate::supervise::desk::Desk;
use crate::supervise::outcome_file;
use crate::supervise::start::Failure;
use crate::sys::posix::children::{self, Change};
use crate::sys::posix::signals::{self, SIGHUP, SIGINT, SIGQUIT};
use crate::sys::posix::{await_either, descriptors};
use crate::sys::{self, Listener, POLL_INTERVAL, Signals};

struct Keeper<'a> {
    setup: &'a Setup<'a>,
    signals: Signals,
    desk: Desk<'a>,
    all: Descendants<'a>,
    mirror: Option<Mirror>,
    pidfile: Option<HeldPidFile>,
    /// Pipes that a client has stopped reading. We read on, or a writer would die of SIGPIPE.
    discarded: Vec<File>,
    /// How long the `cleanup`'s last output may still wait for room in stderr.
    backlog_time: Option<Duration>,
}

/// Starts the command and keeps it. Returns the keeper's own exit status.
pub fn run(
    setup: &Setup<'_>,
    mut front: Option<Partner>,
    mut caller: Option<Channel>,
    owner: Option<Subject>,
    pidfile: Option<HeldPidFile>,
) -> i32 {
    let plan = setup.plan;
    sys::rename(KEEPER_NAME);
    // Without a listener, `terminate_tree` signals us like any process.
    let (adopts, listener) = (sys::adopt_orphans(), Listener::open().ok());
    let started = Signals::listen().map_err(Failure::from).and_then(|signals| {
        let start = || launch::start(setup, front.as_mut().map(|(_, channel)| channel));
        Ok((signals, outcome_file::replacing(plan.outcome_file.as_deref(), start)?))
    });
    let (signals, (command, relay)) = match started {
        Ok(started) => started,
        Err(failure) => return failure.report(plan, caller.as_mut()),
    };
    // Until now we shared the caller's process group, whose signals the command has had itself.
    while plan.rules.mode == Mode::Run && signals.next().is_some() {}
    setup.release_descriptors();

    let mut desk = Desk::new(plan, Lifecycle::new(plan.rules), setup.began, listener);
    if let Some(mut caller) = caller {
        match child_marker(command).and_then(|it| Ok((it, child_marker(Pid::current())?))) {
            Ok((command, keeper)) => caller.send(&Reply::Started { command, keeper }),
            Err(error) => {
                Failure::from(error).report(plan, Some(&mut caller));
                desk.feed(Event::Stop { grace: None, timeout: false });
            }
        }
        desk.add_client(caller, None, false);
    }
    let mirror = front.map(|(front, channel)| {
        desk.wrapper = [front].into_iter().chain(relay).collect();
        desk.add_client(channel, None, true);
        Mirror::new(front)
    });
    let keeper = Keeper::new(setup, signals, desk, Descendants::new(setup, command, adopts));
    match (Keeper { mirror, pidfile, ..keeper }).serve(owner) {
        Ending::Exited(status) => status,
        Ending::Signalled(signal) => 128 + signal,
    }
}

/// In a front whose keeper was killed: ends everything, and says how the wrapper is to end.
pub fn take_over<'a>(
    setup: &'a Setup<'a>,
    signals: Signals,
    life: Lifecycle,
    all: Descendants<'a>,
) -> Ending {
    let mut keeper =
        Keeper::new(setup, signals, Desk::new(setup.plan, life, setup.began, None), all);
    keeper.desk.take_over(keeper.all.notice_exit());
    keeper.serve(None)
}

impl<'a> Keeper<'a> {
    fn new(setup: &'a Setup<'a>, signals: Signals, desk: Desk<'a>, all: Descendants<'a>) -> Self {
        Self {
            setup,
            signals,
            desk,
            all,
            mirror: None,
            pidfile: None,
            discarded: Vec::new(),
            backlog_time: None,
        }
    }

    fn serve(mut self, owner: Option<Subject>) -> Ending {
        let mut owners_exit = owner.as_ref().and_then(|owner| owner.handle()?.exit_source());
        loop {
            let following = owner.as_ref().filter(|_| !self.desk.life.is_owner_gone());
            self.observe(following);
            while self.act() | self.observe_leftovers() {}
            self.tell();
            if self.desk.is_done() {
                // The channels close only with our exit. A client that has seen the EOF blocks until
                // that exit, and would not continue us if we were stopped before it.
                std::mem::forget(std::mem::take(&mut self.desk.clients));
                return self.desk.life.status();
            }
            let following = following.is_some() && !self.desk.life.is_owner_gone();
            let exit = owners_exit.as_ref().filter(|_| following).map(AsFd::as_fd);
            // The kernel may report an exit a moment before it shows, and waiting again would spin.
            if self.wait(exit, following && exit.is_none()) {
                owners_exit = None;
            }
        }
    }

    /// Feeds the lifecycle with signals, requests, the command's changes and the time.
    fn observe(&mut self, owner: Option<&Subject>) {
        let arrivals = Vec::from_iter(std::iter::from_fn(|| self.signals.next()));
        // A client says `Terminating` before it signals, so that is read after the look at the command
        // and fed before what it shows.
        let exit = self.all.notice_exit();
        let requests = self.desk.receive();
        let is_server = self.setup.plan.rules.mode == Mode::Supervise;
        for signal in arrivals.iter().map(|arrival| arrival.signal) {
            let is_heard = is_server || !signals::is_ignored(signal);
            if matches!(signal, sys::TERM | SIGINT | SIGHUP) && is_heard {
                self.desk.feed(Event::Interrupted(signal));
            }
        }
        if owner.is_some_and(Subject::is_gone) {
            self.desk.feed(Event::OwnerGone);
        }
        let (notes, requests): (Vec<_>, Vec<_>) =
            requests.into_iter().partition(|(_, request)| *request == Request::Terminating);
        notes.into_iter().for_each(|(at, note)| self.desk.handle(at, note, &self.all));
        exit.into_iter().for_each(|exit| self.desk.feed(Event::Exited(exit)));
        self.mirror_stops();
        for (at, request) in requests {
            self.notice_exit();
            self.obey(at, request);
        }
        if self.desk.sweep_clients() {
            // Only KILL ends the front, and under `run` that was meant for the command.
            self.desk.feed(match is_server {
                true => Event::Stop { grace: None, timeout: false },
                false => Event::Signal(sys::KILL, Urgency::Final),
            });
        }
        self.desk.feed(Event::Tick);
        let mut buffer = if self.discarded.is_empty() { Vec::new() } else { vec![0; 1 << 16] };
        self.discarded.retain(|pipe| descriptors::read_available(pipe, &mut buffer).is_some());
    }

    fn notice_exit(&mut self) {
        if let Some(ending) = self.all.notice_exit() {
            self.desk.feed(Event::Exited(ending));
        }
        if let Some(heir) = self.all.take_ended_heir() {
            self.desk.note(Vec::from_iter((heir.fate != Fate::Running).then_some(heir)));
            self.desk.feed(Event::HeirExited);
        }
    }

    fn obey(&mut self, at: usize, request: Request) {
        let is_echo = |it: &mut Mirror| std::mem::take(&mut it.expects_echo);
        match request {
            Request::Signal(sys::CONT) | Request::GroupSignal(sys::CONT)
                if self.mirror.as_mut().is_some_and(is_echo) => {}
            Request::GroupSignal(signal) if self.all.signal_group(signal) => {
                if self.setup.plan.rules.mode == Mode::Supervise {
                    self.with_front(Mirror::continue_front);
                }
            }
            Request::Signal(signal) | Request::GroupSignal(signal) => {
                let urgency = match signal {
                    sys::TERM | sys::KILL => Urgency::Final,
                    SIGINT | SIGHUP | SIGQUIT if !signals::is_ignored(signal) => Urgency::Impatient,
                    _ => Urgency::Nothing,
                };
                self.desk.feed(Event::Signal(signal, urgency));
                // At once, so that it keeps its order with signals to the group.
                self.act();
            }
            // The command's group is orphaned, so the kernel would discard any other stop signal.
            Request::Suspend(signal) if self.all.signal_group(sys::STOP) => {
                self.with_front(|mirror, front| mirror.stop_front(front, signal));
            }
            Request::ReadyToStop => {
                // The command may have been continued meanwhile.
                self.mirror_stops();
                let mirror = self.mirror.as_ref().filter(|mirror| mirror.stop == Some(sys::STOP));
                mirror.into_iter().for_each(|mirror| mirror.signal_front(sys::STOP));
            }
            // The heir is chosen before `terminate_tree` ends it. Otherwise a later signal for the
            // command would go to one of the heir's workers, which has had TERM already.
            Request::Pause { .. } if self.desk.life.is_alive() => {
                self.all.choose_heir();
                self.desk.handle(at, request, &self.all);
            }
            Request::Discard => {
                self.discarded.extend(self.desk.clients[at].channel.stream.take_passed())
            }
            _ => self.desk.handle(at, request, &self.all),
        }
    }

    fn with_front(&mut self, work: impl FnOnce(&mut Mirror, &mut Channel)) {
        if let (Some(mirror), Some(front)) = (&mut self.mirror, self.desk.front()) {
            work(mirror, front);
        }
    }

    fn mirror_stops(&mut self) {
        let is_run = self.setup.plan.rules.mode == Mode::Run;
        while is_run
            && self.all.exit.is_none()
            && let Some(change) = children::stop_or_continue(self.all.command)
        {
            match change {
                Change::Stopped(sys::STOP) if self.desk.life.phase() == Phase::Stopping => {
                    self.desk.feed(Event::Suspended);
                }
                Change::Stopped(signal) => {
                    self.with_front(|it, front| it.stop_front(front, signal))
                }
                _ => self.with_front(Mirror::continue_front),
            }
        }
    }

    /// Feeds the lifecycle with what has become of the descendants. Returns whether it had news.
    fn observe_leftovers(&mut self) -> bool {
        let before = self.desk.life.clone();
        self.notice_exit();
        self.all.reap();
        let output = self.setup.cleanup_output.as_ref().filter(|_| before.has_started_cleanup());
        self.backlog_time = output.and_then(|output| output.copy());
        if let Some(ending) = self.all.cleanup_exit.filter(|_| self.backlog_time.is_none()) {
            self.desk.feed(Event::CleanupExited(ending));
        }
        if let Some(mut sweep) = self.all.sweep.take() {
            if !sweep.advance(&mut self.all) {
                self.all.sweep = Some(sweep);
            } else {
                self.finish_sweep(&sweep);
                return true;
            }
        } else if self.desk.life == before
            && before.awaits().is_some_and(|whom| !self.all.has_living(whom))
        {
            self.desk.feed(Event::Cleared);
        }
        self.desk.life != before
    }

    fn finish_sweep(&mut self, sweep: &Sweep<'_>) {
        self.notice_exit();
        self.all.reap();
        self.all.cleanup_exit.into_iter().for_each(|it| self.desk.feed(Event::CleanupExited(it)));
        let mut leftovers =
            if sweep.whom == Whom::Cleanup { Vec::new() } else { sweep.leftovers() };
        leftovers.retain(|it| it.pid != self.all.command || it.fate == Fate::Survived);
        self.desk.note(leftovers);
        self.desk.feed(Event::Cleared);
    }

    /// Carries out the lifecycle's actions. Returns whether there were any.
    fn act(&mut self) -> bool {
        let mut has_acted = false;
        while let Some(action) = self.desk.next_action(&self.all) {
            has_acted = true;
            match action {
                Action::Send(Order::Signal(signal)) => _ = self.all.signal(signal),
                Action::Send(Order::End) => {
                    self.desk.before_signal();
                    self.all.told = self.all.signal(self.setup.plan.stop_signal);
                }
                // A stopped command cannot handle its stop signal.
                Action::Send(Order::Continue) if self.all.is_stopped() => {
                    _ = self.all.signal(sys::CONT)
                }
                Action::Send(Order::Kill) => _ = self.all.signal(sys::KILL),
                Action::EndLeftovers { whom, grace, told } => {
                    self.all.reap();
                    if self.desk.life.is_owner_gone() && self.all.has_living(whom) {
                        self.desk.before_signal();
                    }
                    self.all.sweep = Some(Sweep::new(whom, self.all.fence(whom), grace, told));
                }
                Action::Hurry(grace) => self.all.sweep.iter_mut().for_each(|it| it.hurry(grace)),
                Action::StartCleanup => self.start_cleanup(),
                Action::Send(Order::Continue) | Action::Record => {}
            }
        }
        has_acted
    }

    fn start_cleanup(&mut self) {
        // A keeper that was killed may have started it, and not lived to say that it has.
        let is_due = self.all.cleanup.is_none() && self.all.cleanup_exit.is_none();
        if let Some(output) = self.setup.cleanup_output.as_ref().filter(|_| is_due) {
            self.all.reap();
            self.all.has_kept = self.all.has_living(Whom::Anyone);
            match output.start(self.setup.plan, self.desk.front().map(|front| &front.stream)) {
                Ok(cleanup) => self.all.cleanup = Some(cleanup),
                Err(status) => self.all.cleanup_exit = Some(status),
            }
        }
    }

    /// Tells the clients what is new, and lets go of what is no longer needed.
    fn tell(&mut self) {
        self.desk.has_more_work = !self.discarded.is_empty();
        if !self.desk.life.is_alive() {
            self.with_front(Mirror::continue_front);
        }
        if self.desk.life.is_ready() && self.desk.has_lost_front {
            self.pidfile.take().into_iter().for_each(HeldPidFile::release);
        }
        if self.desk.life.is_ready() && self.desk.is_deserted() {
            self.desk.feed(Event::Taken);
            self.act();
        }
        if self.desk.announce(&self.all) {
            descriptors::release_piped_stderr();
            let _ = std::env::set_current_dir("/");
            // Someone else may have stopped the front, which must not be left behind.
            let was_cut_short = !matches!(self.desk.life.reason(), Reason::Exited);
            self.mirror.iter().filter(|_| was_cut_short).for_each(|it| it.signal_front(sys::CONT));
        }
        if self.desk.life.is_taken() || self.desk.life.phase() == Phase::Over {
            self.all.reap_command();
        }
        if self.desk.life.is_taken() && self.desk.front().is_none() {
            drop(self.pidfile.take());
        }
    }

    /// Sleeps until there may be news. Returns whether `owners_exit` has become readable.
    fn wait(&self, owners_exit: Option<impl AsFd>, polls_owner: bool) -> bool {
        let (life, stderr) = (&self.desk.life, io::stderr());
        let channels = || self.desk.clients.iter().map(|client| &client.channel);
        let output = self.setup.cleanup_output.as_ref().filter(|_| life.has_started_cleanup());
        let mut sources = vec![self.signals.as_fd()];
        sources.extend(
            self.desk.listener().map(AsFd::as_fd).into_iter().chain(output.map(AsFd::as_fd)),
        );
        sources.extend(channels().map(|channel| channel.stream.as_fd()));
        sources.extend(self.discarded.iter().map(AsFd::as_fd));
        let sentinel = life.awaits().and_then(|whom| self.all.sentinel_of(whom));
        let sentinels_exit = sentinel.and_then(|it| it.handle()?.exit_source());
        sources.extend(sentinels_exit.as_ref().map(AsFd::as_fd));
        sources.extend(owners_exit.as_ref().map(AsFd::as_fd));
        let mut sinks =
            Vec::from_iter(channels().filter(|it| it.has_unsent()).map(|it| it.stream.as_fd()));
        sinks.extend(output.filter(|output| output.has_backlog()).map(|_| stderr.as_fd()));

        // macOS sends no CHLD when a child is continued, so a stopped command is polled.
        let may_continue =
            sys::OS == Os::MacOs && self.mirror.as_ref().is_some_and(|it| it.stop.is_some());
        let is_unreported = sentinels_exit.is_none()
            && life.awaits().is_some_and(|whom| !self.all.reports_end_of(whom));
        let is_urgent = matches!(life.phase(), Phase::Stopping | Phase::Killing | Phase::Settling);
        let polls =
            polls_owner || may_continue || is_unreported || (is_urgent && self.all.has_heir());
        let interval = polls.then_some(if is_urgent { POLL_INTERVAL / 10 } else { POLL_INTERVAL });
        let sweep = self.all.sweep.as_ref().map(|sweep| sweep.pause);
        let timeout = soonest([self.desk.timeout(), interval, sweep, self.backlog_time]);
        await_either(&sources, &sinks, timeout) == Some(sources.len() - 1) && owners_exit.is_some()
    }
}
