//! The keeper: one loop that turns what happens into the lifecycle's events, and carries out its
//! actions. Nothing in it blocks but the wait at its end.

use std::fs::File;
use std::io;
use std::os::windows::io::AsHandle;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::cleanup::Cleanup;
use super::descendants::{Descendants, living_pids};
use super::ending;
use super::sweep::Sweep;
use crate::model::kinship::Fate;
use crate::model::lifecycle::{Action, Event, Lifecycle, Order, Phase, Urgency, Whom};
use crate::model::message::{Reply, Request};
use crate::model::outcome::{Ending, Leftover};
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::process::channel::Channel;
use crate::process::identity::child_marker;
use crate::process::owner::Subject;
use crate::process::pid_file::HeldPidFile;
use crate::process::wait::soonest;
use crate::supervise::desk::{Desk, Facts, running};
use crate::supervise::start::Failure;
use crate::supervise::{Plan, outcome_file};
use crate::sys::{self, Bell, Handle, Job, Listener, POLL_INTERVAL};

/// How often to look while processes are being ended, or a client has no room for a reply.
const SHORT_INTERVAL: Duration = Duration::from_millis(10);

struct Keeper<'a> {
    plan: &'a Plan,
    desk: Desk<'a>,
    all: Descendants,
    sweep: Option<Sweep>,
    owner: Option<Subject>,
    pidfile: &'a mut Option<HeldPidFile>,
    /// The signal number of each console event. The bell rings when one comes.
    console: mpsc::Receiver<i32>,
    bell: Arc<Bell>,
    /// Each reads on from a pipe that a client has stopped reading, or its writer would fail.
    discarders: Vec<JoinHandle<()>>,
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
    let (listener, keeper) = (Listener::open().ok(), child_marker(Pid::current())?);
    let (bell, (events, console)) = (Arc::new(Bell::new()?), mpsc::channel());
    let ringer = bell.clone();
    sys::on_console_signal(move |signal| {
        let _ = events.send(signal);
        ringer.ring();
    })?;
    Job::enclose_children()?;
    let all = outcome_file::replacing(plan.outcome_file.as_deref(), || Descendants::start(plan))?;
    super::release_streams(plan);

    let mut desk = Desk::new(plan, Lifecycle::new(plan.rules), Instant::now(), listener);
    if let Some(mut caller) = caller.take() {
        caller.send(&Reply::Started { command: all.command, keeper });
        desk.add_client(caller, None, false);
    }
    desk.wrapper.extend(sys::FRONT.get());
    front.into_iter().for_each(|front| desk.add_client(front, None, true));
    let (sweep, discarders) = Default::default();
    Ok(Keeper { plan, desk, all, sweep, owner, pidfile, console, bell, discarders }.serve())
}

impl Keeper<'_> {
    fn serve(mut self) -> Ending {
        loop {
            self.observe();
            while self.act() | self.observe_leftovers() {}
            self.tell();
            if self.desk.is_done() {
                return self.desk.life.status();
            }
            self.wait();
        }
    }

    /// Feeds the lifecycle with console events, requests, the command's exit and the time.
    fn observe(&mut self) {
        // A client says `Terminating` before it ends the command, so that is read after the look at
        // the command and fed before what it shows.
        let exit = ending(&mut self.all.child);
        let (notes, requests): (Vec<_>, Vec<_>) =
            self.desk.receive().into_iter().partition(|(_, it)| *it == Request::Terminating);
        while let Ok(signal) = self.console.try_recv() {
            self.hear(signal);
        }
        if self.owner.as_ref().is_some_and(Subject::is_gone) {
            self.desk.feed(Event::OwnerGone);
        }
        notes.into_iter().for_each(|(at, note)| self.desk.handle(at, note, &self.all));
        self.note_exit(exit);
        requests.into_iter().for_each(|(at, request)| self.obey(at, request));
        if self.desk.sweep_clients() {
            // Whoever has terminated the front meant the command.
            self.desk.feed(Event::Signal(sys::TERM, Urgency::Final));
        }
        self.desk.feed(Event::Tick);
        self.discarders.retain(|thread| !thread.is_finished());
    }

    fn note_exit(&mut self, exit: Option<Ending>) {
        self.all.has_exited |= exit.is_some();
        exit.into_iter().for_each(|exit| self.desk.feed(Event::Exited(exit)));
    }

    /// A console event has reached this process.
    fn hear(&mut self, signal: i32) {
        let may_be_our_own = !self.all.told.is_empty() && matches!(signal, sys::INT | sys::BREAK);
        // The caller has not asked for the group that keeps Ctrl+C from the command.
        let is_kept_from_command = self.all.has_own_group && self.plan.group.is_none();
        self.desk.feed(match self.desk.life.is_alive() {
            _ if may_be_our_own => return,
            _ if self.plan.rules.mode == Mode::Supervise => Event::Interrupted(signal),
            true if is_kept_from_command => Event::Stop { grace: None, timeout: false },
            // The command has had the event itself, and decides what it means.
            true => return,
            false => Event::Signal(signal, Urgency::Impatient),
        });
    }

    fn obey(&mut self, at: usize, request: Request) {
        match request {
            Request::Signal(signal) => {
                let is_final = matches!(signal, sys::TERM | sys::KILL);
                let urgency = if is_final { Urgency::Final } else { Urgency::Nothing };
                self.desk.feed(Event::Signal(signal, urgency));
            }
            Request::DiscardHandle(number) => {
                let discard = |pipe| drop(io::copy(&mut File::from(pipe), &mut io::sink()));
                let start = |pipe| thread::Builder::new().spawn(move || discard(pipe));
                self.discarders.extend(sys::take_pipe(number).and_then(start));
            }
            Request::AskToEnd => {
                self.all.ask_to_end(self.plan.stop_signal);
                self.desk.handle(at, Request::Pause { only_for: None }, &self.all);
            }
            _ => self.desk.handle(at, request, &self.all),
        }
    }

    /// Feeds the lifecycle with what has become of the descendants. Returns whether it had news.
    fn observe_leftovers(&mut self) -> bool {
        let before = self.desk.life.clone();
        let has_swept = self.advance_sweep();
        if self.all.heir.take_if(|heir| heir.has_ended().unwrap_or(false)).is_some() {
            self.desk.feed(Event::HeirExited);
        }
        if let Some(exit) = self.all.cleanup.as_mut().and_then(|it| ending(&mut it.child)) {
            self.desk.feed(Event::CleanupExited(exit));
        }
        if let Some(sweep) = self.sweep.take_if(|_| has_swept) {
            self.finish_sweep(sweep);
            return true;
        }
        let is_awaited = self.desk.life == before && before.awaits().is_some();
        if is_awaited && living_pids(&self.all.job).next().is_none() {
            self.desk.feed(Event::Cleared);
        }
        self.desk.life != before
    }

    /// Returns whether there is a sweep that has finished.
    fn advance_sweep(&mut self) -> bool {
        match (&mut self.sweep, &self.all.cleanup) {
            (Some(sweep), Some(cleanup)) if sweep.whom == Whom::Cleanup => {
                sweep.advance(&cleanup.job, &[])
                    && (cleanup.copier.is_finished() || sweep.is_overdue())
            }
            (Some(sweep), _) => sweep.advance(&self.all.job, &self.all.told()),
            (None, _) => false,
        }
    }

    fn finish_sweep(&mut self, sweep: Sweep) {
        let exit = ending(&mut self.all.child);
        self.note_exit(exit);
        if sweep.whom == Whom::Cleanup {
            self.all.cleanup = None;
        } else {
            let mut leftovers = sweep.leftovers();
            leftovers.retain(|it| it.pid != self.all.command.pid || it.fate == Fate::Survived);
            self.desk.note(leftovers);
        }
        self.desk.feed(Event::Cleared);
    }

    /// Carries out the lifecycle's actions. Returns whether there were any.
    fn act(&mut self) -> bool {
        let mut has_acted = false;
        while let Some(action) = self.desk.next_action(&self.all) {
            has_acted = true;
            match action {
                Action::Send(Order::Signal(signal)) => self.signal(signal, Fate::Terminated),
                Action::Send(Order::End) => self.ask_command(),
                Action::Send(Order::Kill) => self.signal(sys::TERM, Fate::Killed),
                Action::EndLeftovers { whom, grace, told } => self.start_sweep(whom, grace, told),
                Action::Hurry(grace) => self.sweep.iter_mut().for_each(|it| it.hurry(grace)),
                Action::StartCleanup => match Cleanup::start(self.plan) {
                    Ok(cleanup) => self.all.cleanup = Some(cleanup),
                    Err(status) => self.desk.feed(Event::CleanupExited(status)),
                },
                Action::Send(Order::Continue) | Action::Record => {}
            }
        }
        has_acted
    }

    /// A command that cannot be asked is terminated. The request reaches its descendants too.
    fn ask_command(&mut self) {
        self.desk.before_signal();
        let (addressee, living) = (self.all.addressee(), self.all.living(Whom::Scope));
        let mut others = Vec::from_iter(living.iter().filter_map(|(it, _)| running(it)));
        self.all.ask_to_end(self.plan.stop_signal);
        others.retain(|it| self.all.told.iter().any(|told| told.marker == it.marker));
        self.note(others, Fate::Terminated);
        if !addressee.is_some_and(|it| self.all.told.contains(&it)) {
            self.signal(sys::TERM, Fate::Terminated);
        }
    }

    /// `fate` is that of a leftover which this ends in the command's place.
    fn signal(&mut self, signal: i32, fate: Fate) {
        let Some(addressee) = self.all.addressee() else { return };
        let leftover = running(&addressee);
        if addressee.signal(signal).is_ok() && matches!(signal, sys::TERM | sys::KILL) {
            self.note(leftover, fate);
        }
    }

    fn note(&mut self, ended: impl IntoIterator<Item = Leftover>, fate: Fate) {
        let leftovers = ended.into_iter().filter(|it| it.marker != self.all.command);
        self.desk.note(leftovers.map(|it| Leftover { fate, ..it }).collect());
    }

    fn start_sweep(&mut self, whom: Whom, grace: Duration, told: bool) {
        if whom == Whom::Cleanup {
            match &self.all.cleanup {
                Some(cleanup) => self.sweep = Some(Sweep::new(whom, &cleanup.job, grace)),
                None => self.desk.feed(Event::Cleared),
            }
            return;
        }
        self.sweep = Some(Sweep::new(whom, &self.all.job, grace));
        if living_pids(&self.all.job).next().is_some() {
            self.desk.before_signal();
        }
        if !told {
            self.all.ask_to_end(sys::TERM);
        }
    }

    /// Tells the clients what is new, and lets go of what is no longer needed.
    fn tell(&mut self) {
        self.desk.has_more_work = !self.discarders.is_empty();
        if self.desk.life.is_ready() {
            self.pidfile.take().into_iter().for_each(HeldPidFile::release);
            // Windows would not let anyone delete our working directory.
            let _ = std::env::set_current_dir("/");
        }
        if self.desk.life.is_ready() && self.desk.is_deserted() {
            self.desk.feed(Event::Taken);
            self.act();
        }
        if self.desk.announce(&self.all) {
            sys::release_piped_stderr();
            // If the console's closing ended us, it would end all that is to outlive the caller.
            if self.owner.is_none() {
                sys::leave_console();
            }
        }
    }

    /// Sleeps until there may be news.
    fn wait(&self) {
        let (life, all) = (&self.desk.life, &self.all);
        let channels = || self.desk.clients.iter().map(|client| &client.channel);
        let reads = Vec::from_iter(channels().map(|channel| channel.stream.readiness()));
        let arrival = self.desk.listener().map(Listener::arrival);
        // A job cannot be waited on, but it is not empty before any one member has ended.
        let member =
            life.awaits().map(|_| Handle::open(living_pids(&all.job).next()?).ok()?.live());
        let owner = self.owner.as_ref().filter(|_| !life.is_owner_gone()).map(Subject::handle);
        let heir = all.heir.as_ref().map(|heir| heir.handle());
        let processes = [owner, heir, member.as_ref().map(Option::as_ref)].into_iter().flatten();

        // A `None` among these stands for something that has to be polled.
        let mut sources = vec![Some(self.bell.as_handle())];
        sources.extend((!all.has_exited).then(|| Some(all.child.as_handle())));
        let cleanup = all.cleanup.as_ref().filter(|_| life.phase() == Phase::Cleaning);
        sources.extend(cleanup.map(|cleanup| Some(cleanup.child.as_handle())));
        sources.extend(processes.map(|handle| handle?.exit_source()));
        sources.extend(arrival.iter().map(|it| it.as_ref().ok().map(AsHandle::as_handle)));
        sources.extend(reads.iter().map(|it| it.as_ref().ok().map(AsHandle::as_handle)));
        sources.extend(self.discarders.iter().map(|thread| Some(thread.as_handle())));

        let is_urgent = self.sweep.is_some() || channels().any(Channel::has_unsent);
        let polling = sources.iter().any(Option::is_none).then_some(POLL_INTERVAL);
        let timeout = soonest([self.desk.timeout(), polling, is_urgent.then_some(SHORT_INTERVAL)]);
        sys::await_any(&Vec::from_iter(sources.into_iter().flatten()), timeout);
    }
}
