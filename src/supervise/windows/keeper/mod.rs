//! The keeper: one loop that turns what happens into the lifecycle's events, and carries out its
//! actions. Nothing in it blocks but the wait at its end, and a request to a keeper below it.

mod actions;
mod turn;

use std::fs::File;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::descendants::{Descendants, living_pids};
use super::launch::{ending, release_inherited};
use super::sweep::Sweep;
use super::tree_sweep;
use crate::model::lifecycle::{Event, Lifecycle};
use crate::model::lifecycle::{Remains, Selection, Urgency};
use crate::model::message::{Reply, Request};
use crate::model::outcome::Ending;
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::process::channel::Channel;
use crate::process::identity::child_marker;
use crate::process::memory::MemoryMeter;
use crate::process::owner::Subject;
use crate::process::pid_file::HeldPidFile;
use crate::process::tree::Termination;
use crate::supervise::clients::{Clients, Kind};
use crate::supervise::keeper_core::KeeperCore;
use crate::supervise::outcome_file;
use crate::supervise::plan::Plan;
use crate::supervise::start::Failure;
use crate::sys::{self, Bell, Job, Listener};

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
    core.owner = owner.as_ref().map(Subject::pid);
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
