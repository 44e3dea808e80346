//! One round of signals: list the tree, and send each member what it is due.

use std::io;

use super::roster::{Member, Role, Roster};
use super::stops::Stops;
use crate::model::kinship::{self, FAST_FORKER, Stage};
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::sys::{self, Family, unless_refused};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Round {
    /// That signal, to the root alone.
    Root(i32),
    Term,
    /// KILL, but not for a supervisor or its `cleanup`.
    Kill,
    KillAll,
}

impl Round {
    /// The stage that the round brings the member to, and the signal for it if we are to send one.
    fn due(self, member: &Member) -> Option<(Stage, Option<i32>)> {
        let due = match (self, member.role) {
            (_, Role::Bystander) => return None,
            (Self::Root(_), _) if !member.is_root => (Stage::Listed, None),
            (Self::Root(sys::KILL) | Self::KillAll, _) => (Stage::Killed, Some(sys::KILL)),
            (Self::Root(signal), _) => (Stage::Told, Some(signal)),
            (_, Role::Cleanup) => return None,
            (_, Role::Supervisor) => (Stage::Told, end_request(member)),
            (Self::Kill, _) => (Stage::Killed, Some(sys::KILL)),
            (Self::Term, Role::Supervised) => (Stage::Told, None),
            (Self::Term, Role::Plain) => (Stage::Told, Some(sys::TERM)),
        };
        Some(due).filter(|(stage, _)| !member.ended && member.stage < *stage)
    }
}

/// The signal that makes a supervisor end its scope, unless another supervisor will send it.
fn end_request(member: &Member) -> Option<i32> {
    match member.supervisor.as_ref().filter(|_| !member.is_covered())?.mode {
        // On Windows, TERM would terminate the supervisor at once.
        Mode::Supervise if cfg!(unix) => Some(sys::TERM),
        Mode::Supervise | Mode::Run => Some(sys::END_REQUEST),
    }
}

impl Member {
    /// Whether it was delivered.
    fn signal(&mut self, signal: i32) -> io::Result<bool> {
        #[cfg(windows)]
        self.keep_pid(signal)?;
        let delivered = unless_refused(self.process.signal(signal))?;
        self.refused = delivered.is_none();
        Ok(delivered == Some(true))
    }

    fn is_stopped(&self) -> bool {
        self.status.is_some_and(|status| status.stopped)
    }
}

impl Roster<'_> {
    pub(super) fn send(&mut self, round: Round) -> io::Result<()> {
        // With signals blocked, no handler runs in this thread while a member is stopped.
        sys::with_signals_blocked(|| {
            let mut stops = if self.target.adopts { None } else { Stops::new() };
            self.walk(stops.as_mut())?;
            // A stopped member whose group is orphaned by its parent's end would bring HUP on the
            // whole group. So such members are signalled and continued before their parents.
            let (group, mut family) = (sys::own_group(), Family::default());
            for at in (0..self.members.len()).rev() {
                let member = &self.members[at];
                if member.status.is_some_and(|status| kinship::may_be_hung_up(status, group))
                    && (member.is_stopped() || is_held(&stops, member))
                {
                    self.send_to(at, round, &mut family, &mut stops)?;
                    stops.iter_mut().for_each(|stops| stops.release(&self.members[at].process));
                }
            }
            // Otherwise parents go first, or they would replace a child that has ended. The fast
            // forkers go on only when all have been signalled, as `stops` is dropped.
            let mut at = 0;
            while at < self.members.len() {
                self.send_to(at, round, &mut family, &mut stops)?;
                at += 1;
            }
            Ok(())
        })
    }

    fn send_to(
        &mut self,
        at: usize,
        round: Round,
        family: &mut Family,
        stops: &mut Option<Stops>,
    ) -> io::Result<()> {
        let member = &self.members[at];
        let Some((stage, signal)) = round.due(member) else { return Ok(()) };
        let told = self.already_told.is_some_and(|fence| fence.contains(member.status));
        let signal =
            signal.filter(|_| !(told && stage == Stage::Told && member.role == Role::Plain));
        let Some(signal) = signal else {
            self.members[at].stage = stage;
            return Ok(());
        };
        if member.role == Role::Plain && !is_held(stops, member) {
            self.catch_up_with(at, family, stops.as_mut())?;
        }
        self.met_a_forker |= self.members[at].young_children >= FAST_FORKER;
        let member = &mut self.members[at];
        let delivered = member.signal(signal)?;
        member.ended = !delivered && !member.refused;
        // One that ended just before its KILL still ended within the grace.
        member.stage = match member.stage {
            Stage::Late if member.ended && stage == Stage::Killed => Stage::Late,
            _ if member.ended => Stage::Told,
            _ => stage,
        };
        if delivered && member.is_stopped() && stage == Stage::Told {
            member.signal(sys::CONT)?;
        }
        Ok(())
    }

    /// Follows up on the request to end, after a walk during the grace.
    pub(super) fn remind(&mut self) -> io::Result<()> {
        let adopts_strays = self.target.adopts && self.met_a_forker;
        for member in self.members.iter_mut().filter(|member| member.is_pending()) {
            let parent = member.status.and_then(|status| status.parent);
            match (member.stage, member.role) {
                // A STOP may have been on its way when the member was listed.
                (Stage::Told, Role::Plain | Role::Supervisor) if member.is_stopped() => {
                    member.signal(sys::CONT)?;
                }
                // A supervisor that was only just starting may have missed the request.
                (Stage::Told, Role::Supervisor) if self.has_asked_all => {
                    end_request(member).map(|signal| member.signal(signal)).transpose()?;
                }
                // The last children of a fast forker were born between the walk and its TERM.
                // On Windows no member hears TERM, so none can have started a helper to clean up.
                (Stage::Late, Role::Plain)
                    if cfg!(windows) || (adopts_strays && parent == Some(Pid::current())) =>
                {
                    member.signal(sys::TERM)?;
                    member.stage = Stage::Told;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn is_held(stops: &Option<Stops>, member: &Member) -> bool {
    member.young_children >= FAST_FORKER
        && stops.as_ref().is_some_and(|stops| stops.has_stopped(&member.process))
}
