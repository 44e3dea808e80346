//! What the clients are told, and when.

use super::{KeeperCore, ProcessView, members};
use crate::model::kinship::{Fate, birth_order};
use crate::model::lifecycle::{Action, Event, Phase, Selection};
use crate::model::message::{Description, Reply, Request};
use crate::model::outcome::{Ending, Outcome};
use crate::model::pid::Pid;
use crate::supervise::clients::Kind;
use crate::supervise::ledger::{self};
use crate::supervise::warnings;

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
        let is_first_offer = !self.life.is_taken() && !self.announced.phase().is_ready();
        if is_first_offer && self.life.phase() == Phase::Keeping {
            self.have_caller_confirm();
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

    /// A daemon is spared once the caller has the status. A caller that sent `Await` long ago may be
    /// dying of the signal that has ended its command, so it gets `Ready`, and must ask again.
    fn have_caller_confirm(&mut self) {
        for client in &mut self.clients.list {
            if client.kind == Kind::Caller {
                client.awaits_outcome = false;
            }
        }
    }

    /// Until it has, the front holds stderr and the folder too, and the keeper may have more to say.
    pub fn is_front_yet_to_take_outcome(&self) -> bool {
        let has_front = self.clients.list.iter().any(|client| client.kind == Kind::Front);
        has_front && !self.life.is_taken() && self.life.phase() != Phase::Over
    }

    /// Whether nobody will come to take the outcome.
    pub(super) fn is_deserted(&self) -> bool {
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
    pub(super) fn answer_questions(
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

    pub(super) fn answer(&self, question: &Request, view: &impl ProcessView) -> Reply {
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

    pub(super) fn main_leftover(&self, view: &impl ProcessView) -> Option<Pid> {
        let counts_as_command = self.life.phase().has_command() && self.life.has_exited();
        if counts_as_command { view.main_leftover() } else { None }
    }

    pub(super) fn send_news(&mut self, at: usize, before: Phase, view: &impl ProcessView) {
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

    pub(super) fn send_outcome(&mut self, at: usize, view: &impl ProcessView) {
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

    pub(super) fn outcome(&mut self, view: &impl ProcessView) -> Outcome {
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
