//! The part of a keeper that is the same on every system: it holds the lifecycle, takes its clients'
//! requests, and tells them the outcome.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Plan, outcome_file, warn};
use crate::model::kinship::Fate;
use crate::model::lifecycle::{Action, Event, Lifecycle, Phase, Whom};
use crate::model::message::{Paused, Reply, Request};
use crate::model::outcome::{Ending, Leftover, Outcome, Reason, named};
use crate::model::pid::Pid;
use crate::model::record::{seconds, shortened};
use crate::model::supervisor::{CLEANUP_LIMIT, Mode};
use crate::process::channel::{self, Channel};
use crate::process::wait::soonest;
use crate::process::{Process, Relative};
use crate::sys::{self, Listener, POLL_INTERVAL};

/// What a system's keeper knows about the command's processes.
pub trait Facts {
    /// Those that are alive. The command is among them, and the `cleanup` is not.
    fn living(&self, whom: Whom) -> Vec<Relative>;
    /// The live command, or else the leftover that would stand for it.
    fn command(&self) -> Option<Pid>;
    /// Those that the keeper has asked to end.
    fn told(&self) -> Vec<Pid>;
    fn cleanup(&self) -> Option<Pid>;
    /// The processor time and the peak memory in bytes of those that have ended.
    fn usage(&self) -> (Duration, u64);
}

/// `None` if the process has ended.
pub fn running(process: &Process) -> Option<Leftover> {
    let name = process.name().unwrap_or(Some("".into()))?.to_string_lossy().into();
    Some(Leftover { pid: process.pid(), marker: process.marker, name, fate: Fate::Running })
}

pub struct Client {
    pub channel: Channel,
    /// `None` for the two that the keeper was started with: the front, and `Popen`.
    pid: Option<Pid>,
    is_front: bool,
    /// The requests that want a reply. That comes once the keeper has done what is due.
    questions: Vec<Request>,
    is_reading: bool,
    has_outcome: bool,
}

pub struct Desk<'a> {
    plan: &'a Plan,
    pub life: Lifecycle,
    pub began: Instant,
    actions: VecDeque<Action>,
    listener: Option<Listener>,
    /// The last client could not be accepted, for lack of descriptors.
    is_short: bool,
    pub clients: Vec<Client>,
    /// The other processes of this supervisor, the front first.
    pub wrapper: Vec<Pid>,
    /// The front has ended before it had the outcome.
    pub has_lost_front: bool,
    /// The keeper stays even when the lifecycle is over.
    pub has_more_work: bool,
    /// The client that has paused us.
    pauser: Option<Process>,
    /// The leftovers that the keeper has ended, or has tried to.
    ledger: Vec<Leftover>,
    /// The outcome as it was when the file was written, for the client that caused that.
    settled: Option<Outcome>,
    /// The state that the front and the other clients were last told about.
    announced: Lifecycle,
    has_warned: bool,
    has_blamed_owner: bool,
}

impl<'a> Desk<'a> {
    /// `began` is when the command was started.
    pub fn new(
        plan: &'a Plan,
        life: Lifecycle,
        began: Instant,
        listener: Option<Listener>,
    ) -> Self {
        Self {
            plan,
            announced: life.clone(),
            life,
            began,
            actions: VecDeque::new(),
            listener,
            is_short: false,
            clients: Vec::new(),
            wrapper: Vec::new(),
            has_lost_front: false,
            has_more_work: false,
            pauser: None,
            ledger: Vec::new(),
            settled: None,
            has_warned: false,
            has_blamed_owner: false,
        }
    }

    pub fn add_client(&mut self, channel: Channel, pid: Option<Pid>, is_front: bool) {
        self.clients.push(Client {
            channel,
            pid,
            is_front,
            questions: Vec::new(),
            is_reading: false,
            has_outcome: false,
        });
    }

    pub fn front(&mut self) -> Option<&mut Channel> {
        self.clients.iter_mut().find(|client| client.is_front).map(|front| &mut front.channel)
    }

    pub fn feed(&mut self, event: Event) {
        self.actions.extend(self.life.step(event, self.began.elapsed()));
    }

    /// For a front whose keeper was killed.
    #[cfg(unix)]
    pub fn take_over(&mut self, exit: Option<Ending>) {
        self.actions.extend(self.life.take_over(exit, self.began.elapsed()));
    }

    /// The next action for the keeper. It never gets `Record`.
    pub fn next_action(&mut self, facts: &impl Facts) -> Option<Action> {
        while self.actions.front() == Some(&Action::Record) {
            self.actions.pop_front();
            if let Some(path) = &self.plan.outcome_file {
                outcome_file::write(path, self.settled.insert(self.outcome(facts)));
            }
        }
        self.actions.pop_front()
    }

    /// Notes what has become of leftovers that the keeper has ended.
    pub fn note(&mut self, leftovers: Vec<Leftover>) {
        self.ledger.retain(|old| !leftovers.iter().any(|new| new.marker == old.marker));
        self.ledger.extend(leftovers);
    }

    /// The keeper is about to signal a process. If the owner's death is why, stderr is told once.
    pub fn before_signal(&mut self) {
        let by_owner = self.life.reason() == Reason::OwnerGone || self.life.is_taken();
        if by_owner
            && self.life.is_owner_gone()
            && !std::mem::replace(&mut self.has_blamed_owner, true)
        {
            let name = shortened(format_args!("{:?}", self.plan.command[0]), 200);
            warn(format_args!("the owner is gone, so {name} or what it left is ended"));
        }
    }

    /// What to wait on for a new client.
    pub fn listener(&self) -> Option<&Listener> {
        self.listener.as_ref().filter(|_| !self.is_short)
    }

    /// The longest that the keeper may sleep.
    pub fn timeout(&self) -> Option<Duration> {
        let deadline = self.life.deadline().map(|at| at.saturating_sub(self.began.elapsed()));
        soonest([deadline, (self.is_short || self.pauser.is_some()).then_some(POLL_INTERVAL)])
    }

    /// Whether no client is left, and none will come to take the outcome.
    pub fn is_deserted(&self) -> bool {
        (self.listener.is_none() || self.has_lost_front) && self.clients.is_empty()
    }

    /// Whether the keeper is to exit.
    pub fn is_done(&self) -> bool {
        !self.stays() && !self.clients.iter().any(|it| it.channel.has_unsent())
    }

    fn stays(&self) -> bool {
        self.life.phase() != Phase::Over || self.has_more_work
    }

    /// The requests that have arrived, each with the place of its client.
    pub fn receive(&mut self) -> Vec<(usize, Request)> {
        if self.pauser.take_if(|pauser| pauser.has_ended().unwrap_or(false)).is_some() {
            self.feed(Event::Resume { spared: false, grace: None });
        }
        while let Some(accepted) = self.listener.as_ref().map(Listener::accept) {
            self.is_short = accepted.is_err();
            let Ok(Some((stream, pid))) = accepted else { break };
            self.add_client(Channel::new(stream), pid, false);
        }
        let mut requests = Vec::new();
        for (at, client) in self.clients.iter_mut().enumerate() {
            client.channel.flush();
            requests.extend(std::iter::from_fn(|| client.channel.receive()).map(|it| (at, it)));
        }
        requests
    }

    /// Acts on a request that means the same on every system, and ignores any other.
    pub fn handle(&mut self, at: usize, request: Request, facts: &impl Facts) {
        let client = &mut self.clients[at];
        let event = match request {
            Request::Stop { grace, cause, timeout } => {
                let timeout = timeout || cause == "timeout";
                Event::Stop { grace: grace.and_then(seconds), timeout }
            }
            Request::Terminating => Event::Terminating,
            Request::Interrupt(signal) => Event::Interrupted(signal),
            Request::OwnerGone => Event::OwnerGone,
            Request::Reading => {
                client.is_reading = true;
                Event::Reading(true)
            }
            Request::Take | Request::Await | Request::Measure | Request::Identify => {
                return client.questions.push(request);
            }
            // A client that has hung up would never resume us.
            Request::Pause { only_for } if !client.channel.has_closed() => {
                let command = self.life.is_alive().then(|| facts.command()).flatten();
                if only_for.is_some() && only_for != command {
                    return client.channel.send(&Reply::NotYet);
                }
                client.questions.push(request);
                let pauser = client.pid.and_then(|pid| Process::relative(pid).ok().flatten());
                self.pauser = pauser.map(|(process, _)| process);
                Event::Pause
            }
            Request::Resume { spared, grace, ended } => {
                client.questions.push(Request::Resume { spared, grace, ended: Vec::new() });
                self.note(ended);
                self.pauser = None;
                Event::Resume { spared, grace: seconds(grace) }
            }
            _ => return,
        };
        self.feed(event);
    }

    /// Forgets the clients that have gone. Returns whether the front has just been killed.
    pub fn sweep_clients(&mut self) -> bool {
        let mut was_killed = false;
        for gone in Vec::from_iter(self.clients.extract_if(.., |it| it.channel.has_closed())) {
            was_killed |= gone.is_front && !gone.has_outcome;
            if gone.is_front {
                self.wrapper.clear();
            }
            if gone.is_reading {
                self.feed(Event::Reading(false));
            }
        }
        self.has_lost_front |= was_killed;
        was_killed
    }

    /// Tells the front each change of state, and everybody what they wait for. Returns whether the
    /// outcome has just become ready.
    pub fn announce(&mut self, facts: &impl Facts) -> bool {
        let before = std::mem::replace(&mut self.announced, self.life.clone());
        let is_news = self.life.is_ready() && !before.is_ready();
        if self.life != before && !self.life.is_ready() {
            let state = Reply::State(self.life.clone().into());
            self.front().into_iter().for_each(|front| front.send(&state));
        }
        if is_news && !std::mem::replace(&mut self.has_warned, true) {
            self.warn_of_surprises();
        }
        let is_cleaning = self.life.phase() == Phase::Cleaning && before.phase() != Phase::Cleaning;
        for at in 0..self.clients.len() {
            for question in std::mem::take(&mut self.clients[at].questions) {
                self.answer(at, question, facts);
            }
        }
        for at in 0..self.clients.len() {
            match self.life.phase() {
                _ if self.clients[at].has_outcome => {}
                Phase::Over => self.send_outcome(at, facts),
                _ if is_news => self.clients[at].channel.send(&Reply::Ready),
                _ if is_cleaning => self.clients[at].channel.send(&Reply::Cleaning),
                _ => {}
            }
        }
        self.settled = None;
        is_news
    }

    fn answer(&mut self, at: usize, question: Request, facts: &impl Facts) {
        let reply = match question {
            Request::Await if !self.life.is_ready() => {
                return self.clients[at].questions.push(question);
            }
            Request::Take | Request::Await if self.life.is_ready() => {
                self.feed(Event::Taken);
                assert_eq!(self.next_action(facts), None, "taking the outcome only records it");
                return self.send_outcome(at, facts);
            }
            Request::Measure => {
                let living = facts.living(Whom::Anyone);
                let loads = Vec::from_iter(living.iter().flat_map(|(it, _)| sys::load(it.pid())));
                let time = facts.usage().0 + loads.iter().map(|(time, _)| *time).sum::<Duration>();
                let busy = loads.iter().any(|(_, busy)| *busy);
                Reply::Load { cpu_time: time.as_secs_f64(), busy }
            }
            Request::Identify => Reply::Wrapper(self.wrapper.clone()),
            Request::Pause { .. } => Reply::Paused(Paused {
                wrapper: self.wrapper.clone(),
                command: self.life.is_alive().then(|| facts.command()).flatten(),
                has_exited: self.life.has_exited(),
                stop_signal: Some(self.plan.stop_signal).filter(|signal| *signal != sys::TERM),
                grace: self.plan.rules.grace.as_secs_f64(),
                members: facts.living(Whom::Scope).iter().map(|(it, _)| it.marker).collect(),
                told: facts.told(),
                cleanup: facts.cleanup(),
            }),
            Request::Resume { .. } => Reply::Prospect(self.life.prospect()),
            _ => Reply::NotYet,
        };
        self.clients[at].channel.send(&reply);
    }

    fn send_outcome(&mut self, at: usize, facts: &impl Facts) {
        let outcome = self.settled.clone().unwrap_or_else(|| self.outcome(facts));
        let (status, timed_out) = (self.life.status(), self.life.has_timed_out());
        let stays = self.stays();
        self.clients[at].channel.send(&Reply::Outcome { outcome, status, timed_out, stays });
        self.clients[at].has_outcome = true;
    }

    fn outcome(&self, facts: &impl Facts) -> Outcome {
        let mut living = facts.living(Whom::Anyone);
        let _kept_on_doubt = channel::remove_supervisors(&mut living);
        living.retain(|(process, _)| !self.ledger.iter().any(|it| it.marker == process.marker));
        let living = living.iter().filter_map(|(process, _)| running(process));
        let leftovers = self.ledger.iter().cloned().chain(living).collect();
        let (time, max_rss) = facts.usage();
        Outcome {
            cleanup_returncode: self.life.cleanup_ending().map(Ending::returncode),
            cpu_time: time.as_secs_f64(),
            max_rss,
            ..Outcome::new(self.life.reason(), self.life.ending(), leftovers)
        }
    }

    /// `Popen` logs the same from the outcome.
    fn warn_of_surprises(&self) {
        if self.plan.channel.is_some() {
            return;
        }
        let by_itself = matches!(self.life.reason(), Reason::Exited | Reason::Signalled);
        if let Some(names) = named(&self.ledger, &[Fate::Terminated, Fate::Killed])
            && by_itself
            && self.plan.rules.mode == Mode::Run
        {
            warn(format_args!("ended what the command left: {names}"));
        }
        if let Some(names) = named(&self.ledger, &[Fate::Survived]) {
            warn(format_args!("could not end {names}"));
        }
        let (Some(ending), Some(name)) = (self.life.cleanup_ending(), self.plan.cleanup.first())
        else {
            return;
        };
        let name = shortened(format_args!("{name:?}"), 200);
        match ending {
            Ending::Exited(0) => {}
            Ending::Exited(status) => warn(format_args!("the cleanup {name} exited with {status}")),
            Ending::Signalled(signal) => warn(format_args!(
                "the cleanup {name} died of signal {signal} (it is ended after {} s)",
                CLEANUP_LIMIT.as_secs()
            )),
        }
    }
}
