//! The part of a keeper that is the same on every system. It holds the lifecycle, feeds it with the
//! clients' requests, and replies to those.

use std::collections::VecDeque;
use std::fs::File;
use std::time::{Duration, Instant};

use super::clients::{Clients, Kind};
use super::ledger::{self, Ledger};
use super::outcome_file;
use super::plan::Plan;
use super::tree_requests::TreeRequests;
use super::warnings;
use crate::model::kinship::{Fate, birth_order};
use crate::model::lifecycle::{Action, Event, Lifecycle, Opening, Phase, Selection};
use crate::model::message::{Description, Reply, Request, TreeRequest};
use crate::model::outcome::{Ending, Outcome, Reason};
use crate::model::pid::Pid;
use crate::model::record::seconds;
use crate::process::wait::soonest;
use crate::process::{Relative, keepers};
use crate::sys;

/// What a system's keeper knows about the command's processes.
pub trait ProcessView {
    /// Those that are alive, parents first. The command is among them, and the `cleanup` is not.
    fn living(&self, selection: Selection) -> Vec<Relative>;
    /// `None` once it has exited.
    fn live_command(&self) -> Option<Pid>;
    /// The leftover that is signalled in the place of a command that has exited.
    fn main_leftover(&self) -> Option<Pid>;
    fn cleanup(&self) -> Option<Pid>;
    /// The processor time and the peak memory in bytes of those that have ended.
    fn usage(&self) -> (Duration, u64);
}

pub struct KeeperCore<'a> {
    plan: &'a Plan,
    pub life: Lifecycle,
    /// When the command was started.
    began: Instant,
    actions: VecDeque<Action>,
    pub clients: Clients,
    pub ledger: Ledger,
    tree_requests: TreeRequests,
    /// The other processes of this supervisor, the front first.
    pub wrapper: Vec<Pid>,
    /// The front has ended before it had the outcome.
    pub has_lost_front: bool,
    /// The keeper reads on from pipes, and so stays even when the lifecycle is over.
    pub is_discarding: bool,
    /// The outcome as of this turn of the loop, so that the file and every client get the same.
    outcome: Option<Outcome>,
    /// The state that the clients were last told about.
    announced: Lifecycle,
    has_warned_of_surprises: bool,
    has_warned_of_owner: bool,
}

/// The lifecycle.
impl<'a> KeeperCore<'a> {
    pub fn new(
        plan: &'a Plan,
        life: Lifecycle,
        began: Instant,
        command: Pid,
        clients: Clients,
    ) -> Self {
        Self {
            plan,
            announced: life.clone(),
            life,
            began,
            actions: VecDeque::new(),
            clients,
            ledger: Ledger::new(command),
            tree_requests: TreeRequests::default(),
            wrapper: Vec::new(),
            has_lost_front: false,
            is_discarding: false,
            outcome: None,
            has_warned_of_surprises: false,
            has_warned_of_owner: false,
        }
    }

    pub fn feed(&mut self, event: Event) {
        self.outcome = None;
        self.actions.extend(self.life.step(event, self.began.elapsed()));
    }

    /// For a front whose keeper was killed.
    #[cfg(unix)]
    pub fn take_over(&mut self, exit: Option<Ending>) {
        self.actions.extend(self.life.take_over(exit, self.began.elapsed()));
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// For `Action::Record`.
    pub fn write_outcome_file(&mut self, view: &impl ProcessView) {
        if let Some(path) = &self.plan.outcome_file {
            outcome_file::write(path, &self.outcome(view));
        }
    }

    /// For `Action::EndTree`: the request, with the grace and the stop signal that it leaves to us.
    pub fn next_tree_request(&mut self) -> Option<(TreeRequest, Duration)> {
        let mut request = self.tree_requests.take_next()?;
        let own_signal = Some(self.plan.stop_signal).filter(|signal| *signal != sys::TERM);
        let has_first_turn = self.life.phase().has_command() && request.opening == Opening::Term;
        request.stop_signal =
            if has_first_turn { request.stop_signal.or(own_signal) } else { None };
        let grace = self.grace_of(&request);
        Some((request, grace))
    }

    fn grace_of(&self, request: &TreeRequest) -> Duration {
        request.grace.and_then(seconds).unwrap_or(self.plan.rules.grace)
    }

    /// For `Action::KillKept`. A sweep follows, and finds whatever this has missed.
    pub fn kill_members(&mut self, view: &impl ProcessView) {
        for (process, _) in members(view, Selection::Scope) {
            let entry = ledger::describe(&process, Fate::Killed);
            let was_sent = process.signal(sys::KILL).unwrap_or(false);
            if was_sent {
                self.ledger.note(entry);
            }
        }
    }

    pub fn note_over_memory(&mut self) {
        warnings::warn_of_memory(self.plan);
        self.feed(Event::OverMemory);
    }

    /// The keeper is about to signal a process. If the owner's death is why, stderr is told once.
    pub fn warn_if_for_owner(&mut self) {
        let has_no_other_cause = matches!(self.life.reason(), Reason::OwnerGone | Reason::Exited)
            || self.life.is_taken();
        if self.life.is_owner_gone() && has_no_other_cause && !self.has_warned_of_owner {
            self.has_warned_of_owner = true;
            warnings::warn_of_owners_death(self.plan);
        }
    }

    /// The longest that the keeper may sleep.
    pub fn timeout(&self) -> Option<Duration> {
        let deadline = self.life.deadline().map(|at| at.saturating_sub(self.began.elapsed()));
        soonest([deadline, self.clients.timeout()])
    }

    /// Whether the keeper is to exit.
    pub fn is_done(&self) -> bool {
        !self.stays() && !self.clients.has_unsent_to_front_or_caller()
    }

    /// Whether a client that has the outcome should not wait for the keeper's exit.
    fn stays(&self) -> bool {
        self.life.phase() != Phase::Over
            || self.is_discarding
            || self.clients.has_outsider_to_wait_for()
    }
}

/// Requests.
impl KeeperCore<'_> {
    /// Acts on a request that means the same on every system, and ignores any other.
    pub fn handle(&mut self, at: usize, request: Request) {
        let client = &mut self.clients.list[at];
        match request {
            Request::Stop { grace, cause } => {
                self.feed(Event::Stop { grace: grace.and_then(seconds), cause });
            }
            Request::Terminating => self.feed(Event::Terminating),
            Request::Interrupt(signal) => self.feed(Event::Interrupted(signal)),
            Request::OwnerGone => self.feed(Event::OwnerGone),
            Request::Reading => {
                client.is_reading = true;
                self.feed(Event::Reading(true));
            }
            Request::Await => client.awaits_outcome = true,
            Request::Take | Request::Members | Request::Identify | Request::Describe => {
                client.questions.push(request);
            }
            Request::EndTree(request) => {
                let file = client.passed.pop();
                self.accept_tree_request(at, *request, file);
            }
            _ => {}
        }
    }

    fn accept_tree_request(&mut self, at: usize, request: TreeRequest, file: Option<File>) {
        // A write to anything but a regular file could block.
        let file = file.filter(|file| file.metadata().is_ok_and(|it| it.is_file()));
        let Some(file) = file else { return self.clients.list[at].send(&Reply::Refused) };
        if !self.tree_requests.has_room() {
            return self.clients.list[at].send(&Reply::NotYet);
        }
        self.clients.list[at].send(&Reply::Accepted);
        // During `Stopping` only the command has a grace, and the command is never an exception.
        let may_hurry = !request.has_exceptions || self.life.phase() == Phase::Stopping;
        let patience = if may_hurry { Some(self.grace_of(&request)) } else { None };
        let event = Event::EndTree { patience, leave: request.leave };
        self.tree_requests.add(request, file, &self.ledger);
        self.feed(event);
    }

    /// Forgets the clients that have gone. Returns whether the front has just been killed.
    pub fn forget_gone_clients(&mut self) -> bool {
        let mut was_killed = false;
        for gone in self.clients.remove_gone() {
            if gone.kind == Kind::Front {
                was_killed = !gone.has_outcome;
                self.wrapper.clear();
            }
            if gone.is_reading {
                self.feed(Event::Reading(false));
            }
        }
        self.has_lost_front |= was_killed;
        was_killed
    }
}

/// Replies.
impl KeeperCore<'_> {
    /// Call it before `announce`. Once there is an outcome, this writes all that goes with it to
    /// stderr and to the outcome file.
    pub fn settle(&mut self, view: &impl ProcessView) {
        if !self.life.phase().is_ready() {
            return;
        }
        if !self.has_warned_of_surprises && self.plan.channel.is_none() {
            self.has_warned_of_surprises = true;
            warnings::warn_of_surprises(self.plan, &self.life, &self.ledger.leftovers([]));
        }
        let mut clients = self.clients.list.iter();
        let is_wanted =
            clients.any(|it| it.awaits_outcome || it.questions.contains(&Request::Take));
        if is_wanted || self.is_deserted() {
            self.feed(Event::Taken);
        }
        if self.actions.contains(&Action::Record) {
            self.actions.retain(|action| *action != Action::Record);
            self.write_outcome_file(view);
        }
    }

    /// Until it has, the front holds stderr and the folder too, and the keeper may have more to say.
    pub fn is_front_yet_to_take_outcome(&self) -> bool {
        let has_front = self.clients.list.iter().any(|client| client.kind == Kind::Front);
        has_front && !self.life.is_taken() && self.life.phase() != Phase::Over
    }

    /// Whether nobody will come to take the outcome.
    fn is_deserted(&self) -> bool {
        (self.has_lost_front || !self.clients.is_listening()) && !self.clients.has_front_or_caller()
    }

    /// Tells the front each change of state, and everybody what they wait for.
    pub fn announce(&mut self, view: &impl ProcessView) {
        let before = std::mem::replace(&mut self.announced, self.life.clone());
        let phase = self.life.phase();
        if self.life != before
            && !phase.is_ready()
            && let Some(front) = self.clients.front()
        {
            front.send(&Reply::State(self.life.clone().into()));
        }
        if phase == Phase::Over && !self.is_discarding {
            self.clients.begin_parting();
        }
        let mut answers = Vec::new();
        // The front and the caller come last, since an outsider's unsent reply changes `stays`.
        for at in (0..self.clients.list.len()).rev() {
            if self.life.has_met_a_limit() && !before.has_met_a_limit() {
                self.clients.list[at].send(&Reply::CutShort);
            }
            self.answer_questions(at, &mut answers, view);
            self.send_news(at, before.phase(), view);
        }
        if !phase.is_busy() {
            let keeper_stays = !self.is_done();
            self.tree_requests.finish_all(&self.ledger, keeper_stays, !phase.is_ready());
        }
        self.outcome = None;
    }

    /// `answers` has those of this turn, so that a flood of one question costs one listing.
    fn answer_questions(
        &mut self,
        at: usize,
        answers: &mut Vec<(Request, Reply)>,
        view: &impl ProcessView,
    ) {
        let is_ready = self.life.phase().is_ready();
        for question in std::mem::take(&mut self.clients.list[at].questions) {
            if question == Request::Take && is_ready {
                self.clients.list[at].awaits_outcome = true;
                continue;
            }
            let known = answers.iter().position(|(asked, _)| *asked == question);
            let place = known.unwrap_or(answers.len());
            if known.is_none() {
                let answer = self.answer(&question, view);
                answers.push((question, answer));
            }
            self.clients.list[at].send(&answers[place].1);
        }
    }

    fn answer(&self, question: &Request, view: &impl ProcessView) -> Reply {
        match question {
            Request::Members => {
                let members = members(view, Selection::Anyone);
                let mut markers = Vec::from_iter(members.iter().map(|(member, _)| member.marker));
                markers.sort_by_key(birth_order);
                Reply::Members(markers)
            }
            Request::Identify => Reply::Wrapper(self.wrapper.clone()),
            Request::Describe => Reply::Description(Description {
                wrapper: self.wrapper.clone(),
                command: view.live_command(),
                main_leftover: self.main_leftover(view),
                cleanup: view.cleanup(),
                grace: self.plan.rules.grace.as_secs_f64(),
                is_ending_tree: self.tree_requests.has_unfinished(),
            }),
            _ => Reply::NotYet,
        }
    }

    fn main_leftover(&self, view: &impl ProcessView) -> Option<Pid> {
        let counts_as_command = self.life.phase().has_command() && self.life.has_exited();
        if counts_as_command { view.main_leftover() } else { None }
    }

    fn send_news(&mut self, at: usize, before: Phase, view: &impl ProcessView) {
        let phase = self.life.phase();
        let client = &mut self.clients.list[at];
        let is_last_chance = phase == Phase::Over && !client.has_outcome;
        if phase.is_ready() && (client.awaits_outcome || is_last_chance) {
            self.send_outcome(at, view);
        } else if client.has_outcome {
            // It has nothing left to wait for.
        } else if phase.is_ready() && !before.is_ready() {
            client.send(&Reply::Ready);
        } else if phase == Phase::RunningCleanup && before != phase {
            client.send(&Reply::Cleaning);
        }
    }

    fn send_outcome(&mut self, at: usize, view: &impl ProcessView) {
        let reply = Reply::Outcome {
            outcome: self.outcome(view),
            status: self.life.status(),
            timed_out: self.life.has_timed_out(),
            stays: self.stays(),
        };
        let client = &mut self.clients.list[at];
        client.send(&reply);
        client.awaits_outcome = false;
        client.has_outcome = true;
    }

    fn outcome(&mut self, view: &impl ProcessView) -> Outcome {
        if let Some(outcome) = &self.outcome {
            return outcome.clone();
        }
        let members = members(view, Selection::Anyone);
        let running = members.iter().filter_map(|(it, _)| ledger::describe(it, Fate::Running));
        let leftovers = self.ledger.leftovers(running);
        let (time, max_rss) = view.usage();
        let outcome = Outcome {
            cleanup_returncode: self.life.cleanup_ending().map(Ending::returncode),
            cpu_time: time.as_secs_f64(),
            max_rss,
            ..Outcome::new(self.life.reason(), self.life.ending(), leftovers)
        };
        self.outcome.insert(outcome).clone()
    }
}

/// Those of the live command and its descendants, without any process of a supervisor or of its `cleanup`.
fn members(view: &impl ProcessView, selection: Selection) -> Vec<Relative> {
    let mut living = view.living(selection);
    let _kept_on_doubt = keepers::remove_supervisors(&mut living);
    living
}
