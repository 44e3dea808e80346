//! One round of signals: list the tree, and send each member what it is due.

use std::io;
use std::time::{Duration, Instant};

use super::roster::{Member, Role, Roster};
use super::stops::Stops;
use crate::model::kinship::{self, FAST_FORKER, Fence, Stage};
use crate::model::pid::Pid;
use crate::process::wait::Deadline;
use crate::sys::{self, Family, unless_refused};

/// Members that are asked to end together, and share a grace.
#[derive(Default)]
pub struct Wave {
    /// The member that has a stop signal, and must end before this wave is asked.
    pub leader: Option<usize>,
    is_open: bool,
    /// `None` until all have been asked.
    pub grace_ends: Option<Deadline>,
}

impl Member {
    /// Whether it was delivered. `None` if we may not signal it.
    fn signal(&mut self, signal: i32) -> io::Result<Option<bool>> {
        #[cfg(windows)]
        self.keep_pid(signal)?;
        unless_refused(self.process.signal(signal))
    }

    fn is_stopped(&self) -> bool {
        self.status.is_some_and(|status| status.stopped)
    }

    /// The status is corrected here, since no walk reads it again once the member is an orphan.
    fn resume(&mut self) -> io::Result<()> {
        self.signal(sys::CONT)?;
        self.status.iter_mut().for_each(|status| status.stopped = false);
        Ok(())
    }
}

impl Roster<'_> {
    /// Notes that the processes inside `fence` have had TERM, so that none gets it twice.
    pub fn assume_told(&mut self, fence: Fence) {
        self.already_told = Some(fence);
    }

    /// Those that have been asked to end.
    pub fn told(&self) -> impl Iterator<Item = Pid> {
        self.pending().filter(|it| it.stage >= Stage::Told).map(|member| member.process.pid())
    }

    /// Whether anyone has been asked to end.
    pub fn has_begun(&self) -> bool {
        self.already_told.is_some() || self.members.iter().any(|member| member.stage >= Stage::Told)
    }

    /// Lets no grace last longer than `grace` from now.
    pub fn hurry(&mut self, grace: Duration) {
        self.target.grace = Some(self.grace().min(grace));
        let ends = self.waves.iter_mut().filter_map(|wave| wave.grace_ends.as_mut());
        ends.for_each(|ends| *ends = ends.or_after(grace));
    }

    /// Has the member alone get `signal` and a grace, before its descendants are asked to end. The
    /// first signal that it is given stands.
    pub(super) fn end_first(&mut self, at: usize, signal: i32) {
        let member = &mut self.members[at];
        if member.leads.is_none() {
            (member.stop_signal, member.leads) = (Some(signal), Some(self.waves.len()));
            self.waves.push(Wave { leader: Some(at), ..Wave::default() });
        }
    }

    fn may_open(&self, wave: &Wave) -> bool {
        !wave.leader.is_some_and(|leader| self.members[leader].is_pending())
    }

    /// The stage that the member is to be brought to now.
    fn due(&self, member: &Member) -> Option<Stage> {
        let wave = &self.waves[member.wave];
        let stage = match member.stage {
            _ if member.role != Role::Plain || !member.is_pending() || !wave.is_open => {
                return None;
            }
            Stage::Listed => Stage::Told,
            _ if wave.grace_ends.is_some_and(Deadline::has_passed) => Stage::Killed,
            _ => return None,
        };
        Some(stage).filter(|stage| member.stage < *stage)
    }

    pub(super) fn has_signals_due(&self) -> bool {
        self.waves.iter().any(|wave| wave.grace_ends.is_none() && self.may_open(wave))
            || self.members.iter().any(|member| self.due(member).is_some())
    }

    pub(super) fn send_round(&mut self) -> io::Result<()> {
        // With signals blocked, no handler runs in this thread while a member is stopped.
        sys::with_signals_blocked(|| {
            let mut stops = if self.target.adopts { None } else { Stops::new() };
            self.walk(stops.as_mut())?;
            for at in 0..self.waves.len() {
                self.waves[at].is_open |= self.may_open(&self.waves[at]);
            }
            // A stopped member whose group is orphaned by its parent's end would bring HUP on the
            // whole group. So such members are signalled and continued before their parents.
            let (group, mut family) = (sys::own_group(), Family::default());
            for at in (0..self.members.len()).rev() {
                let member = &self.members[at];
                if member.status.is_some_and(|status| kinship::may_be_hung_up(status, group))
                    && (member.is_stopped() || is_held(&stops, member))
                {
                    self.send_to(at, &mut family, &mut stops)?;
                    stops.iter_mut().for_each(|stops| stops.release(&self.members[at].process));
                }
            }
            // Otherwise parents go first, or they would replace a child that has ended. The fast
            // forkers go on only when all have been signalled, as `stops` is dropped.
            let mut at = 0;
            while at < self.members.len() {
                self.send_to(at, &mut family, &mut stops)?;
                at += 1;
            }
            io::Result::Ok(())
        })?;
        let grace_ends = Deadline::after(self.grace());
        for wave in self.waves.iter_mut().filter(|wave| wave.is_open) {
            wave.grace_ends.get_or_insert(grace_ends);
        }
        Ok(())
    }

    fn send_to(
        &mut self,
        at: usize,
        family: &mut Family,
        stops: &mut Option<Stops>,
    ) -> io::Result<()> {
        let member = &self.members[at];
        let Some(stage) = self.due(member) else { return Ok(()) };
        if stage == Stage::Told && self.already_told.is_some_and(|it| it.contains(member.status)) {
            self.members[at].stage = stage;
            return Ok(());
        }
        if !is_held(stops, member) {
            self.catch_up_with(at, family, stops.as_mut())?;
        }
        self.met_a_forker |= self.members[at].young_children >= FAST_FORKER;
        // Its new children may have shown that it is the front of a supervisor.
        let member = &mut self.members[at];
        let signal = match (member.role, stage) {
            (Role::Supervisor, _) => return Ok(()),
            (_, Stage::Killed) => sys::KILL,
            _ => member.stop_signal.unwrap_or(sys::TERM),
        };
        let delivered = member.signal(signal)?;
        let stage = if signal == sys::KILL { Stage::Killed } else { stage };
        member.ended = delivered == Some(false);
        member.given_up = delivered.is_none() && stage == Stage::Killed;
        // One that ended just before its KILL still ended within the grace.
        member.stage = if member.ended { member.stage.min(Stage::Told) } else { stage };
        if delivered == Some(true) && member.is_stopped() && stage == Stage::Told {
            member.resume()?;
        }
        self.last_progress = Instant::now();
        Ok(())
    }

    /// Follows up on the request to end, after a walk during the grace.
    pub(super) fn remind(&mut self) -> io::Result<()> {
        let adopts_strays = self.target.adopts && self.met_a_forker;
        for member in self.members.iter_mut().filter(|member| member.is_pending()) {
            let parent = member.status.and_then(|status| status.parent);
            match (member.stage, member.role) {
                // A STOP may have been on its way when the member was listed.
                (Stage::Told, _) | (_, Role::Supervisor) if member.is_stopped() => {
                    member.resume()?;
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
