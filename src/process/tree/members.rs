//! The members of a tree that is being ended, and the part that each has.

use std::collections::BTreeMap;
use std::io;

use super::member::{Life, Member, Role};
use super::target::Target;
use crate::model::kinship::{Filter, Report, Stage};
use crate::model::message::Description;
use crate::model::outcome::Leftover;
use crate::model::pid::Pid;
use crate::process::wait::Deadline;
use crate::process::{Relative, keepers};

/// Members that are asked to end together, and share a grace.
#[derive(Default)]
pub struct GracePeriod {
    /// The member that has a stop signal, and must end before these are asked.
    pub leader: Option<usize>,
    pub is_open: bool,
    /// `None` until all have been asked.
    pub ends: Option<Deadline>,
}

/// A supervisor in the tree, or just above it, whose keeper has described it.
pub struct Supervisor {
    /// The keeper's place among the members.
    pub keeper: usize,
    pub description: Description,
    /// One of its processes is to be left alone.
    pub has_exceptions: bool,
    pub progress: Progress,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    NotAsked,
    Asked,
    /// The grace has been shortened since it was asked.
    ToBeHurried,
    Finished,
}

/// What the target says about a process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    End,
    /// Leave it alone, but look at its descendants.
    Skip,
    /// Leave it alone, with its descendants.
    Spare,
}

pub struct Members<'a> {
    pub target: Target<'a>,
    /// Parents come before their children. A member keeps its place for good.
    pub list: Vec<Member>,
    /// The place of the last member to have had each PID.
    latest: BTreeMap<Pid, usize>,
    /// Children that the last walk could not identify. They are never signalled.
    pub unverified: Vec<Pid>,
    pub periods: Vec<GracePeriod>,
    pub supervisors: Vec<Supervisor>,
    /// False for a mere listing, to which a keeper is a process like any other.
    pub looks_for_keepers: bool,
    /// A process other than the caller has been spared or skipped.
    pub has_exceptions: bool,
}

impl<'a> Members<'a> {
    pub fn new(target: Target<'a>) -> Self {
        let mut periods = vec![GracePeriod::default()];
        if target.first.is_some() {
            periods.push(GracePeriod::default());
        }
        Self {
            target,
            list: Vec::new(),
            latest: BTreeMap::new(),
            unverified: Vec::new(),
            periods,
            supervisors: Vec::new(),
            looks_for_keepers: true,
            has_exceptions: false,
        }
    }

    pub fn pending(&self) -> impl Iterator<Item = &Member> {
        self.list.iter().filter(|member| member.is_pending())
    }

    /// The place of the last member to have had that PID.
    pub fn find(&self, pid: Pid) -> Option<usize> {
        self.latest.get(&pid).copied()
    }

    /// The place of that very process.
    pub fn place_of(&self, (process, _): &Relative) -> Option<usize> {
        self.find(process.pid()).filter(|at| self.list[*at].process == *process)
    }

    pub fn has_pending(&self, pid: Pid) -> bool {
        self.find(pid).is_some_and(|at| self.list[at].is_pending())
    }

    pub fn has_new_keeper(&self) -> bool {
        self.pending().any(|member| member.role == Role::NewKeeper)
    }

    /// Whether the member's children are none of our business, or not yet.
    pub fn is_closed(&self, at: usize) -> bool {
        let member = &self.list[at];
        let is_at_work = |number: usize| self.supervisors[number].progress != Progress::NotAsked;
        member.is_closed
            || member.role == Role::NewKeeper
            || self.supervisor_below(at).is_some_and(is_at_work)
    }

    /// The supervisor that ends the member's children.
    fn supervisor_below(&self, at: usize) -> Option<usize> {
        match self.list[at].role {
            Role::Keeper(number) => Some(number),
            _ => self.list[at].supervisor,
        }
    }

    pub fn treatment_of(&self, found: &Relative) -> Treatment {
        let (process, status) = found;
        if self.target.spared.contains(process) {
            return Treatment::Spare;
        }
        if process.pid() == Pid::current() || self.target.skipped.contains(process) {
            return Treatment::Skip;
        }
        // A process that leaves the filter is let go, unless it has been asked to end already.
        if self.place_of(found).is_some_and(|at| self.list[at].stage.has_been_signalled()) {
            return Treatment::End;
        }
        let is_inside = self.target.filter.contains(*status);
        match self.target.filter {
            Filter::Attached { .. } if !is_inside => Treatment::Spare,
            Filter::Attached { by_hangup: true, .. } if ignores_hangup(process.pid()) => {
                Treatment::Spare
            }
            _ if is_inside => Treatment::End,
            _ => Treatment::Skip,
        }
    }

    /// Adds a process that is below the member `above`, or brings its member up to date.
    pub fn admit(&mut self, found: Relative, above: Option<usize>) -> io::Result<()> {
        let known = self.place_of(&found);
        let supervisor = above.and_then(|above| self.supervisor_below(above));
        let supervisor = supervisor.or(known.and_then(|at| self.list[at].supervisor));
        let pid = found.0.pid();
        if supervisor.is_some_and(|it| self.supervisors[it].description.cleanup == Some(pid)) {
            return Ok(());
        }
        let treatment = self.treatment_of(&found);
        if treatment != Treatment::End {
            self.note_exception(pid, supervisor);
        }
        if treatment == Treatment::Spare {
            if let Some(at) = known {
                self.spare(at);
            }
            return Ok(());
        }
        let status = found.1;
        let at = known.unwrap_or_else(|| self.add(found, above));
        let member = &mut self.list[at];
        member.status = status;
        member.supervisor = supervisor;
        if member.is_unrelated_keeper() {
            // It has turned out to be in the tree after all.
            member.is_examined = false;
            member.is_closed = false;
        }
        member.is_outside = false;
        self.assign_role(at, treatment)
    }

    fn note_exception(&mut self, pid: Pid, supervisor: Option<usize>) {
        self.has_exceptions |= pid != Pid::current();
        if let Some(number) = supervisor {
            self.supervisors[number].has_exceptions = true;
        }
    }

    /// Lets go of a member, and of the descendants that it is known to have.
    pub fn spare(&mut self, at: usize) {
        let mut places = vec![at];
        while let Some(at) = places.pop() {
            let member = &mut self.list[at];
            member.role = Role::Bystander;
            member.is_examined = true;
            member.is_closed = true;
            let children = std::mem::take(&mut member.children);
            places.extend(children.into_iter().filter_map(|child| self.find(child)));
        }
    }

    /// The processes of a supervisor that has been met keep the roles that they got then.
    pub fn assign_role(&mut self, at: usize, treatment: Treatment) -> io::Result<()> {
        let member = &self.list[at];
        if member.is_examined || member.role == Role::NewKeeper {
            return Ok(());
        }
        self.list[at].role = if member.supervisor.is_some() {
            if treatment == Treatment::End { Role::Delegated } else { Role::Bystander }
        } else if self.is_reachable_keeper(member)? {
            Role::NewKeeper
        } else if treatment == Treatment::End {
            Role::Plain
        } else {
            Role::Bystander
        };
        Ok(())
    }

    fn is_reachable_keeper(&self, member: &Member) -> io::Result<bool> {
        Ok(self.looks_for_keepers
            && keepers::is_keeper(&(member.process.unpinned(), member.status))?)
    }

    /// Makes a new member, and returns its place.
    pub fn add(&mut self, found: Relative, above: Option<usize>) -> usize {
        let at = self.list.len();
        let pid = found.0.pid();
        let first_signal = self.target.first.filter(|(first, _)| *first == pid);
        // With `Target::first`, everybody else waits for the second period.
        let period = match (first_signal, above) {
            (Some(_), _) => 0,
            (None, Some(above)) => self.list[above].childrens_period,
            (None, None) => usize::from(self.target.first.is_some()),
        };
        let stage = if self.target.term_sent.contains(&pid) {
            Stage::Asked
        } else if self.periods[period].ends.is_some() {
            Stage::Late
        } else {
            Stage::Listed
        };
        let mut member = Member::new(found, period, stage);
        member.is_root = self.target.roots.contains(&member.process);
        if self.target.names {
            let name = member.process.name().ok().flatten().unwrap_or_default();
            member.name = name.to_string_lossy().into();
        }
        if let Some((_, signal)) = first_signal {
            member.stop_signal = Some(signal);
            member.childrens_period = 1;
            self.periods[1].leader = Some(at);
        } else if member.is_root && self.target.stop_signal.is_some() {
            member.stop_signal = self.target.stop_signal;
            member.childrens_period = self.periods.len();
            self.periods.push(GracePeriod { leader: Some(at), ..GracePeriod::default() });
        }
        self.latest.insert(pid, at);
        self.list.push(member);
        at
    }

    /// The last member to have had each PID.
    fn latest_members(&self) -> impl Iterator<Item = &Member> {
        self.latest.values().map(|at| &self.list[*at])
    }

    pub fn report(&self) -> io::Result<Report> {
        let mut report = Report::default();
        for member in self.latest_members() {
            if member.role != Role::Bystander && !member.is_outside {
                report.add(member.pid(), member.stage, member.has_ended()?);
            }
        }
        let strangers = self.unverified.iter().filter(|pid| !self.latest.contains_key(pid));
        report.survivors.extend(strangers);
        Ok(report)
    }

    /// What has become of each member so far. Supervisors are left out.
    pub fn leftovers(&self) -> Vec<Leftover> {
        let mut leftovers = Vec::new();
        for member in self.latest_members().filter(|member| member.role == Role::Plain) {
            let Ok(has_ended) = member.has_ended() else { continue };
            let Some(fate) = member.stage.fate(has_ended) else { continue };
            let marker = member.process.marker;
            leftovers.push(Leftover { pid: marker.pid, marker, name: member.name.clone(), fate });
        }
        leftovers
    }

    /// The live members that have been asked to end.
    pub fn term_sent(&self) -> Vec<Pid> {
        let is_asked = |it: &&Member| it.stage == Stage::Asked && it.life == Life::Alive;
        self.list.iter().filter(is_asked).map(Member::pid).collect()
    }
}

#[cfg(unix)]
use crate::sys::ignores_hangup;

/// Windows has no HUP.
#[cfg(windows)]
fn ignores_hangup(_pid: Pid) -> bool {
    false
}
