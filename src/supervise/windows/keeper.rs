//! The keeper: one loop that turns what happens into the lifecycle's events, and carries out its
//! actions. Nothing in it blocks but the wait at its end, and a request to a keeper below it.

use std::fs::File;
use std::io;
use std::os::windows::io::AsHandle;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::cleanup::Cleanup;
use super::descendants::{Descendants, living_pids};
use super::launch::{ending, release_inherited};
use super::sweep::Sweep;
use super::tree_sweep;
use crate::model::kinship::Fate;
use crate::model::lifecycle::{Action, Event, Lifecycle, Opening, Phase};
use crate::model::lifecycle::{Remains, Selection, Urgency};
use crate::model::message::{Reply, Request};
use crate::model::outcome::{Ending, Leftover};
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::process::channel::Channel;
use crate::process::identity::child_marker;
use crate::process::memory::MemoryMeter;
use crate::process::owner::Subject;
use crate::process::pid_file::HeldPidFile;
use crate::process::tree::Termination;
use crate::process::wait::soonest;
use crate::supervise::clients::{Clients, Kind};
use crate::supervise::keeper_core::{KeeperCore, ProcessView};
use crate::supervise::plan::Plan;
use crate::supervise::start::Failure;
use crate::supervise::{ledger, outcome_file};
use crate::sys::{self, Bell, Handle, Job, Listener, POLL_INTERVAL, StreamKind};

/// How often to look while processes are being ended, or a client has no room for a reply.
const SHORT_INTERVAL: Duration = Duration::from_millis(10);
/// The most pipes that the keeper reads on from. A `Popen` has two.
const MOST_DISCARDED: usize = 16;

struct Keeper<'a> {
    plan: &'a Plan,
    core: KeeperCore<'a>,
    descendants: Descendants,
    sweep: Option<Sweep>,
    tree_sweep: Option<Termination<'static>>,
    memory_meter: Option<MemoryMeter>,
    owner: Option<Subject>,
    pidfile: &'a mut Option<HeldPidFile>,
    /// The signal number of each console event. The bell rings when one comes.
    console: mpsc::Receiver<i32>,
    bell: Arc<Bell>,
    /// Each reads on from a pipe that a client has stopped reading, or its writer would fail.
    discarders: Vec<JoinHandle<()>>,
    /// It has let go of what it held for the `cleanup` and the front.
    has_let_go: bool,
}

/// Starts the command and keeps it. Returns how the wrapper is to end.
pub fn run(
    plan: &Plan,
    front: Option<Channel>,
    caller: &mut Option<Channel>,
    owner: Option<Subject>,
    pidfile: &mut Option<HeldPidFile>,
) -> Result<Ending, Failure> {
    // Without a listener, `terminate_tree` ends us like any process.
    let listener = Listener::open().ok();
    let keeper = child_marker(Pid::current())?;
    let memory_meter = plan.max_memory.map(MemoryMeter::new).transpose()?;
    let bell = Arc::new(Bell::new()?);
    let (events, console) = mpsc::channel();
    let ringer = bell.clone();
    sys::on_console_signal(move |signal| {
        let _ = events.send(signal);
        ringer.ring();
    })?;
    Job::enclose_children()?;
    let descendants =
        outcome_file::replacing(plan.outcome_file.as_deref(), || Descendants::start(plan))?;
    release_inherited(plan);

    let mut clients = Clients::new(listener);
    if let Some(mut caller) = caller.take() {
        caller.send(&Reply::Started { command: descendants.command, keeper });
        clients.add(caller, Kind::Caller);
    }
    if let Some(front) = front {
        clients.add(front, Kind::Front);
    }
    let life = Lifecycle::new(plan.rules);
    let mut core = KeeperCore::new(plan, life, Instant::now(), descendants.command.pid, clients);
    core.wrapper.extend(sys::FRONT.get());
    let keeper = Keeper {
        plan,
        core,
        descendants,
        sweep: None,
        tree_sweep: None,
        memory_meter,
        owner,
        pidfile,
        console,
        bell,
        discarders: Vec::new(),
        has_let_go: false,
    };
    Ok(keeper.serve())
}

/// The loop, and turning what happens into events.
impl Keeper<'_> {
    fn serve(mut self) -> Ending {
        loop {
            self.observe();
            loop {
                let has_acted = self.act();
                let has_news = self.observe_descendants();
                if !has_acted && !has_news {
                    break;
                }
            }
            self.report();
            if self.core.is_done() {
                return self.core.life.status();
            }
            self.wait();
        }
    }

    /// Feeds the lifecycle with console events, requests, the command's exit and the time.
    fn observe(&mut self) {
        // `terminate()` sends `Terminating` and then ends the command. So check for the exit first and
        // read the requests second: if we saw the exit, the request has arrived, and is fed before it.
        let exit = ending(&mut self.descendants.child);
        let requests = self.core.clients.receive();
        while let Ok(signal) = self.console.try_recv() {
            self.hear(signal);
        }
        if !self.core.life.is_owner_gone() && self.owner.as_ref().is_some_and(Subject::is_gone) {
            self.core.feed(Event::OwnerGone);
        }
        let (notices, requests): (Vec<_>, Vec<_>) =
            requests.into_iter().partition(|(_, request)| *request == Request::Terminating);
        for (at, notice) in notices {
            self.core.handle(at, notice);
        }
        self.note_exit(exit);
        for (at, request) in requests {
            self.obey(at, request);
        }
        let was_front_terminated = self.core.forget_gone_clients();
        if was_front_terminated {
            // Whoever did that meant the command.
            self.core.feed(Event::Signal(sys::TERM, Urgency::Final));
        }
        self.core.feed(Event::Tick);
        self.observe_memory();
        self.discarders.retain(|thread| !thread.is_finished());
    }

    fn note_exit(&mut self, exit: Option<Ending>) {
        if let Some(ending) = exit {
            self.descendants.has_exited = true;
            self.core.feed(Event::Exited(ending));
        }
    }

    /// A console event has reached this process.
    fn hear(&mut self, signal: i32) {
        let has_sent_one = !self.descendants.term_sent.is_empty();
        if has_sent_one && matches!(signal, sys::INT | sys::BREAK) {
            // It may be our own.
            return;
        }
        // The caller has not asked for the group that keeps Ctrl+C from the command.
        let is_kept_from_command = self.descendants.has_own_group && self.plan.group.is_none();
        if self.plan.rules.mode == Mode::Supervise {
            self.core.feed(Event::Interrupted(signal));
        } else if !self.core.life.phase().has_command() {
            self.core.feed(Event::Signal(signal, Urgency::Impatient));
        } else if is_kept_from_command {
            self.core.feed(Event::STOP);
        }
        // Otherwise the command has had the event itself, and decides what it means.
    }

    fn obey(&mut self, at: usize, request: Request) {
        match request {
            Request::Signal(signal) => {
                let is_final = matches!(signal, sys::TERM | sys::KILL);
                let urgency = if is_final { Urgency::Final } else { Urgency::Nothing };
                self.core.feed(Event::Signal(signal, urgency));
            }
            Request::DiscardHandle(number) => self.discard(number),
            Request::EndTree(ref tree) => {
                if let Some(Ok(file)) = tree.handle.map(sys::take_pipe) {
                    self.core.clients.list[at].passed.push(file.into());
                }
                self.core.handle(at, request);
            }
            _ => self.core.handle(at, request),
        }
    }

    fn discard(&mut self, handle: i32) {
        let Ok(pipe) = sys::take_pipe(handle) else { return };
        if self.discarders.len() < MOST_DISCARDED {
            let read_all = || drop(io::copy(&mut File::from(pipe), &mut io::sink()));
            self.discarders.extend(thread::Builder::new().spawn(read_all));
        }
    }

    fn observe_memory(&mut self) {
        if let Some(meter) = &mut self.memory_meter
            && self.core.life.needs_memory_measured()
        {
            let is_over = meter.step(&self.descendants.job);
            if is_over {
                self.core.note_over_memory();
            }
        }
    }

    /// Feeds the lifecycle with what has become of the descendants. Returns whether it had news.
    fn observe_descendants(&mut self) -> bool {
        let before = self.core.life.clone();
        let has_swept = self.advance_sweep();
        let main_leftover = self.descendants.main_leftover.as_ref();
        if main_leftover.is_some_and(|it| it.has_ended().unwrap_or(false)) {
            self.descendants.main_leftover = None;
            self.core.feed(Event::MainLeftoverExited);
        }
        if let Some(cleanup) = &mut self.descendants.cleanup
            && let Some(exit) = ending(&mut cleanup.child)
        {
            self.core.feed(Event::CleanupExited(exit));
        }
        if has_swept {
            self.finish_sweep();
            return true;
        }
        let is_awaited = self.core.life == before && before.awaits().is_some();
        if is_awaited && living_pids(&self.descendants.job).next().is_none() {
            self.core.feed(Event::Cleared);
        }
        self.core.life != before
    }

    /// Returns whether there is a sweep that has finished.
    fn advance_sweep(&mut self) -> bool {
        if let Some(termination) = &mut self.tree_sweep {
            return tree_sweep::advance(termination);
        }
        let Some(sweep) = &mut self.sweep else { return false };
        match &self.descendants.cleanup {
            Some(cleanup) if sweep.selection == Selection::Cleanup => {
                let is_empty = sweep.advance(&cleanup.job, &[]);
                is_empty && (cleanup.copier.is_finished() || sweep.is_overdue())
            }
            _ => sweep.advance(&self.descendants.job, &self.descendants.living_with_term()),
        }
    }

    fn finish_sweep(&mut self) {
        let exit = ending(&mut self.descendants.child);
        self.note_exit(exit);
        if let Some(termination) = self.tree_sweep.take() {
            self.core.ledger.note(termination.leftovers());
            let is_empty = living_pids(&self.descendants.job).next().is_none();
            self.core.feed(Event::TreeEnded(Remains::of(!is_empty, exit.is_some())));
        }
        if let Some(sweep) = self.sweep.take() {
            if sweep.selection == Selection::Cleanup {
                self.descendants.cleanup = None;
            } else {
                self.core.ledger.note(sweep.leftovers());
            }
            self.core.feed(Event::Cleared);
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
                Action::Signal(signal) => self.signal(signal, Fate::Terminated),
                Action::SendStopSignal => self.ask_command(),
                // Windows has no stopped processes.
                Action::Continue => {}
                Action::Kill => self.signal(sys::TERM, Fate::Killed),
                Action::EndLeftovers { selection, opening, grace } => {
                    self.start_sweep(selection, opening, grace);
                }
                Action::EndTree => self.start_tree_sweep(),
                Action::Hurry(grace) => self.hurry(grace),
                Action::KillKept => self.core.kill_members(&self.descendants),
                Action::StartCleanup => match Cleanup::start(self.plan) {
                    Ok(cleanup) => self.descendants.cleanup = Some(cleanup),
                    Err(status) => self.core.feed(Event::CleanupExited(status)),
                },
                Action::Record => self.core.write_outcome_file(&self.descendants),
            }
        }
        has_acted
    }

    /// A command that cannot be asked is terminated. The request reaches its descendants too.
    fn ask_command(&mut self) {
        self.core.warn_if_for_owner();
        let addressee = self.descendants.choose_addressee();
        let living = self.descendants.living(Selection::Scope);
        let entries = living.iter().filter_map(|(it, _)| ledger::describe(it, Fate::Terminated));
        let mut entries: Vec<Leftover> = entries.collect();
        self.descendants.ask_to_end(self.plan.stop_signal);
        let term_sent = &self.descendants.term_sent;
        entries.retain(|entry| term_sent.iter().any(|process| process.marker == entry.marker));
        self.core.ledger.note(entries);
        if !addressee.is_some_and(|addressee| term_sent.contains(&addressee)) {
            self.signal(sys::TERM, Fate::Terminated);
        }
    }

    /// `fate` is that of the command or the main leftover, if this ends it.
    fn signal(&mut self, signal: i32, fate: Fate) {
        let Some(addressee) = self.descendants.choose_addressee() else { return };
        let entry = ledger::describe(&addressee, fate);
        let sent = addressee.signal(signal);
        if sent.is_ok() && matches!(signal, sys::TERM | sys::KILL) {
            self.core.ledger.note(entry);
        }
    }

    fn start_sweep(&mut self, selection: Selection, opening: Opening, grace: Duration) {
        if selection == Selection::Cleanup {
            match &self.descendants.cleanup {
                Some(cleanup) => {
                    self.sweep = Some(Sweep::new(selection, &cleanup.job, opening, grace));
                }
                None => self.core.feed(Event::Cleared),
            }
            return;
        }
        self.sweep = Some(Sweep::new(selection, &self.descendants.job, opening, grace));
        if opening == Opening::Kill {
            // The sweep ends the job only once the supervisors in it have run their `cleanup`.
            return self.core.kill_members(&self.descendants);
        }
        if living_pids(&self.descendants.job).next().is_some() {
            self.core.warn_if_for_owner();
        }
        self.descendants.ask_to_end(sys::TERM);
    }

    fn start_tree_sweep(&mut self) {
        if let Some((request, grace)) = self.core.next_tree_request() {
            self.tree_sweep = Some(tree_sweep::start(&request, grace, &mut self.descendants));
        }
    }

    fn hurry(&mut self, grace: Duration) {
        if let Some(sweep) = &mut self.sweep {
            sweep.hurry(grace);
        }
        if let Some(termination) = &mut self.tree_sweep {
            termination.hurry(grace);
        }
    }
}

/// The end of a turn.
impl Keeper<'_> {
    /// Lets go of what is no longer needed, and tells the clients what is new.
    fn report(&mut self) {
        self.core.is_discarding = !self.discarders.is_empty();
        if self.core.life.phase().is_ready() {
            self.prepare_for_outcome();
        }
        self.core.announce(&self.descendants);
    }

    /// Whoever has the outcome must find the PID file, the folder and stderr free.
    fn prepare_for_outcome(&mut self) {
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
    fn wait(&self) {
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

    fn timeout(&self, polls: bool) -> Option<Duration> {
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
