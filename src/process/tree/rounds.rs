//! One round of signals: send each member what it is due.

use std::io;

use super::member::{Life, Member, Role};
use super::members::{GracePeriod, Members};
use super::stops::Stops;
use crate::model::kinship::{self, Stage};
use crate::model::lifecycle::Opening;
use crate::model::pid::Pid;
use crate::process::wait::Deadline;
use crate::sys::{self, Family};

/// What a round has met.
#[derive(Default)]
pub struct Round {
    pub has_signalled: bool,
    /// A member was forking fast when it was signalled.
    pub has_met_a_forker: bool,
}

impl Members<'_> {
    fn may_open(&self, period: &GracePeriod) -> bool {
        !period.leader.is_some_and(|leader| self.list[leader].is_pending())
    }

    pub fn is_grace_over(&self, member: &Member) -> bool {
        self.periods[member.period].ends.is_some_and(Deadline::has_passed)
    }

    /// The stage that the member is to be brought to now.
    fn due(&self, member: &Member) -> Option<Stage> {
        if member.role != Role::Plain
            || !member.is_pending()
            || !self.periods[member.period].is_open
        {
            return None;
        }
        match member.stage {
            Stage::Listed if self.target.opening == Opening::Kill => Some(Stage::Killed),
            Stage::Listed => Some(Stage::Asked),
            Stage::Late | Stage::Asked if self.is_grace_over(member) => Some(Stage::Killed),
            Stage::Late | Stage::Asked | Stage::Killed => None,
        }
    }

    pub fn has_signals_due(&self) -> bool {
        self.periods.iter().any(|period| period.ends.is_none() && self.may_open(period))
            || self.list.iter().any(|member| self.due(member).is_some())
    }

    /// Call it straight after a walk. The fast forkers go on only when `stops` is dropped.
    pub fn send_round(&mut self, stops: &mut Option<Stops>) -> io::Result<Round> {
        for at in 0..self.periods.len() {
            self.periods[at].is_open |= self.may_open(&self.periods[at]);
        }
        let mut round = Round::default();
        let mut family = Family::default();
        // A stopped member whose group is orphaned by its parent's end would bring HUP on the
        // whole group. So such members are signalled and continued before their parents.
        let group = sys::own_group();
        for at in (0..self.list.len()).rev() {
            let member = &self.list[at];
            if member.status.is_some_and(|status| kinship::may_be_hung_up(status, group))
                && (member.is_stopped() || is_held(stops, member))
            {
                self.send_to(at, &mut family, stops, &mut round)?;
                if let Some(stops) = stops {
                    stops.release(&self.list[at].process);
                }
            }
        }
        // Otherwise parents go first, or they would replace a child that has ended.
        let mut at = 0;
        while at < self.list.len() {
            self.send_to(at, &mut family, stops, &mut round)?;
            at += 1;
        }
        Ok(round)
    }

    fn send_to(
        &mut self,
        at: usize,
        family: &mut Family,
        stops: &mut Option<Stops>,
        round: &mut Round,
    ) -> io::Result<()> {
        let Some(due) = self.due(&self.list[at]) else { return Ok(()) };
        if due == Stage::Asked && self.target.opening == Opening::AlreadySent {
            self.list[at].stage = Stage::Asked;
            return Ok(());
        }
        if !is_held(stops, &self.list[at]) {
            self.catch_up_with(at, family, stops.as_mut())?;
        }
        let member = &mut self.list[at];
        let signal =
            if due == Stage::Killed { sys::KILL } else { member.stop_signal.unwrap_or(sys::TERM) };
        let delivered = member.signal(signal)?;
        round.has_signalled = true;
        round.has_met_a_forker |= member.is_forking_fast();
        if delivered == Some(false) {
            // One that ended just before its KILL still ended within the grace.
            member.life = Life::Ended;
        } else if signal == sys::KILL {
            member.stage = Stage::Killed;
            if delivered.is_none() {
                member.life = Life::GivenUp;
            }
        } else {
            member.stage = Stage::Asked;
            if delivered.is_some() && member.is_stopped() {
                member.resume()?;
            }
        }
        Ok(())
    }

    /// Follows up on the request to end, after a walk during the grace.
    pub fn remind(&mut self, has_met_a_forker: bool) -> io::Result<()> {
        for member in &mut self.list {
            if member.role != Role::Plain || !member.is_pending() {
                continue;
            }
            // A STOP may have been on its way when the member was listed.
            if member.stage == Stage::Asked && member.is_stopped() {
                member.resume()?;
            }
            // The last children of a fast forker were born between the walk and its TERM.
            let parent = member.status.and_then(|status| status.parent);
            let is_forkers_orphan =
                self.target.adopts && has_met_a_forker && parent == Some(Pid::current());
            // On Windows no member hears TERM, so none can have started a helper to clean up.
            if member.stage == Stage::Late && (cfg!(windows) || is_forkers_orphan) {
                member.signal(sys::TERM)?;
                member.stage = Stage::Asked;
            }
        }
        Ok(())
    }
}

/// Whether we have stopped the member.
fn is_held(stops: &Option<Stops>, member: &Member) -> bool {
    member.is_forking_fast()
        && stops.as_ref().is_some_and(|stops| stops.has_stopped(&member.process))
}
