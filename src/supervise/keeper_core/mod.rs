//! The part of a keeper that is the same on every system. It holds the lifecycle, feeds it with the
//! clients' requests, and replies to those.

mod replies;
mod requests;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::clients::Clients;
use super::ledger::{self, Ledger};
use super::outcome_file;
use super::plan::Plan;
use super::tree_requests::TreeRequests;
use super::warnings;
use crate::model::kinship::Fate;
use crate::model::lifecycle::{Action, Event, Lifecycle, Opening, Phase, Selection};
use crate::model::message::{Reply, TreeRequest};
use crate::model::outcome::{Outcome, Reason};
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
    pub owner: Option<Pid>,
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
            owner: None,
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
        let had_met_a_limit = self.life.has_met_a_limit();
        self.actions.extend(self.life.step(event, self.began.elapsed()));
        if self.life.has_met_a_limit() && !had_met_a_limit {
            // This goes out before the signals, which may set off a flood of output.
            for client in &mut self.clients.list {
                client.send(&Reply::CutShort);
            }
        }
    }

    /// For a front whose keeper was killed.
    #[cfg(unix)]
    pub fn take_over(&mut self, exit: Option<crate::model::outcome::Ending>) {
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

/// Those of the live command and its descendants, without any process of a supervisor or of its `cleanup`.
fn members(view: &impl ProcessView, selection: Selection) -> Vec<Relative> {
    let mut living = view.living(selection);
    let _kept_on_doubt = keepers::remove_supervisors(&mut living);
    living
}
