//! The members of a tree that is being ended, and the part that each plays.
//!
//! A member holds no descriptor. Each step opens one, which verifies the member's identity.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::stops::Stops;
use super::{Report, Target};
use crate::model::facts::Status;
use crate::model::kinship::{self, FAST_FORKER, Fence, Stage};
use crate::model::pid::Pid;
use crate::model::supervisor::Supervisor;
use crate::process::{Process, Relative};
use crate::sys::{self, Family, unless_refused};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Only walked through: the caller, and what is outside the target's fence.
    Bystander,
    /// We send it TERM, and KILL after the grace.
    Plain,
    /// One of the two processes of a supervisor of ours, which is asked to end its own scope.
    Supervisor,
    /// In a supervisor's scope. That supervisor sends it TERM, and we only KILL it.
    Supervised,
    /// A supervisor's `cleanup` command, or a descendant of that. It is waited for.
    Cleanup,
}

pub struct Member {
    pub process: Process,
    pub is_root: bool,
    /// As of the last walk. `None` if it is hidden.
    pub status: Option<Status>,
    pub role: Role,
    /// What its command line says, if it is a supervisor.
    pub supervisor: Option<Supervisor>,
    /// What the supervisors above it will end.
    covered: Option<Fence>,
    /// If it is a supervisor that has started its command: what it will end.
    covers: Option<Fence>,
    /// The PIDs that were listed as its children at the last walk.
    pub children: BTreeSet<Pid>,
    /// How many of those were alive, and less than a second old.
    pub young_children: usize,
    pub stage: Stage,
    /// We may not signal it, so KILL is not worth waiting for.
    pub refused: bool,
    pub ended: bool,
}

impl Member {
    pub fn is_pending(&self) -> bool {
        self.role != Role::Bystander
            && !self.ended
            && !(self.refused && self.stage == Stage::Killed)
    }

    /// Whether a supervisor above it will ask it to end.
    pub fn is_covered(&self) -> bool {
        self.covered.is_some_and(|fence| fence.contains(self.status))
    }
}

pub struct Roster<'a> {
    pub(super) target: Target<'a>,
    /// Parents come before their children.
    pub(super) members: Vec<Member>,
    /// The last member to have had each PID.
    latest: BTreeMap<Pid, usize>,
    /// Children that the last walk could not identify. They are never signalled.
    unverified: Vec<Pid>,
    /// Those inside it have had TERM from elsewhere.
    pub(super) already_told: Option<Fence>,
    /// A member was forking fast when it was signalled.
    pub(super) met_a_forker: bool,
    /// The whole tree has been asked to end, and not only its root.
    pub(super) has_asked_all: bool,
}

impl<'a> Roster<'a> {
    pub fn new(target: Target<'a>) -> Self {
        let (members, latest, unverified, already_told, met_a_forker, has_asked_all) =
            Default::default();
        Self { target, members, latest, unverified, already_told, met_a_forker, has_asked_all }
    }

    /// Notes that the processes inside `fence` have had TERM, so that none gets it twice.
    #[cfg(unix)]
    pub fn assume_told(&mut self, fence: Fence) {
        self.already_told = Some(fence);
    }

    /// Whether TERM has been sent to anyone.
    #[cfg(unix)]
    pub fn has_begun(&self) -> bool {
        self.already_told.is_some() || self.members.iter().any(|member| member.stage >= Stage::Told)
    }

    /// Brings the list of members up to date. With `stops`, each fast forker is stopped and listed
    /// again, since it would have new children by the time that it is signalled.
    pub(super) fn walk(&mut self, mut stops: Option<&mut Stops>) -> io::Result<()> {
        self.unverified.clear();
        self.admit_root()?;
        let mut family = Family::default();
        let mut at = self.walk_from(0, &mut family, stops.as_deref_mut())?;
        #[cfg(windows)]
        for (orphan, status) in self.orphans(&mut family)? {
            let supervisor = self.as_supervisor(&orphan, status)?;
            self.admit((orphan, status), supervisor, None, false);
            at = self.walk_from(at, &mut family, stops.as_deref_mut())?;
        }
        for (stray, status) in self.target.strays.as_ref().map_or(Ok(Vec::new()), |find| find())? {
            let parent = status.and_then(|status| self.latest.get(&status.parent?));
            if !parent.is_some_and(|parent| self.members[*parent].children.contains(&stray.pid())) {
                let supervisor = self.as_supervisor(&stray, status)?;
                self.admit((stray, status), supervisor, None, false);
                at = self.walk_from(at, &mut family, stops.as_deref_mut())?;
            }
        }
        Ok(())
    }

    /// Lists the children of each member from `at` on, and theirs. Returns the number of members.
    fn walk_from(
        &mut self,
        mut at: usize,
        family: &mut Family,
        mut stops: Option<&mut Stops>,
    ) -> io::Result<usize> {
        while let Some(member) = self.members.get_mut(at) {
            if !member.ended {
                (member.children, member.young_children) = (BTreeSet::new(), 0);
                self.add_children(at, family)?;
                if self.stop_if_forking(at, stops.as_deref_mut())? {
                    *family = Family::default();
                }
            }
            at += 1;
        }
        Ok(at)
    }

    /// Lists a member again just before it is signalled, until it has no new children or has turned
    /// out to fork fast. `family` serves for members that the walk found asleep and childless.
    pub(super) fn catch_up_with(
        &mut self,
        at: usize,
        family: &mut Family,
        stops: Option<&mut Stops>,
    ) -> io::Result<()> {
        let member = &self.members[at];
        if member.children.is_empty() && !member.status.is_some_and(|status| status.busy) {
            // A process that is still starting may have begun to fork since. An older one seldom has.
            let start = member.process.marker.identity.start;
            if !kinship::is_young(start, sys::start_clock()) || self.add_children(at, family)? == 0
            {
                return Ok(());
            }
        }
        for _ in 0..FAST_FORKER {
            // Children that are new since the last listing are young, even if they have ended by now.
            let new = self.add_children(at, &mut Family::default())?;
            let young = &mut self.members[at].young_children;
            *young = new.max(*young);
            if new == 0 || *young >= FAST_FORKER {
                break;
            }
        }
        self.stop_if_forking(at, stops).map(drop)
    }

    fn stop_if_forking(&mut self, at: usize, stops: Option<&mut Stops>) -> io::Result<bool> {
        let member = &self.members[at];
        let stopped = match stops {
            Some(stops) if member.young_children >= FAST_FORKER => stops.stop(member)?,
            _ => false,
        };
        if stopped {
            self.add_children(at, &mut Family::default())?;
        }
        Ok(stopped)
    }

    fn admit_root(&mut self) -> io::Result<()> {
        let root = self.target.root;
        if self.members.first().is_some_and(|first| first.is_root && first.ended) {
            return Ok(());
        }
        let is_caller = root.pid() == Pid::current() && root.local_pid()?.is_some();
        let status = if is_caller { None } else { unless_refused(root.status())?.flatten() };
        if is_caller || status.is_some() || !root.has_ended()? {
            let supervisor = self.as_supervisor(root, status)?;
            self.admit((root.unpinned(), status), supervisor, None, false);
        }
        Ok(())
    }

    /// Admits those of a member's children that this walk has not met. Returns how many were listed.
    fn add_children(&mut self, at: usize, family: &mut Family) -> io::Result<usize> {
        let (member, whole) = (&self.members[at], self.target.fence == Fence::Everything);
        let (mut listed, now) = (Vec::new(), sys::start_clock());
        let wanted = |pid: &Pid| {
            let new = !member.children.contains(pid);
            listed.extend(new.then_some(*pid));
            new
        };
        let children = member.process.children(family, wanted, |pid, error| {
            self.unverified.extend((whole && pid != Pid::current()).then_some(pid));
            unless_refused::<()>(Err(error)).map(drop)
        });
        // A refusal must not save the rest of the tree. But if not even the root's children can be
        // listed, a report would hide that nothing below it was ended.
        let must_be_listed = member.is_root
            && self.target.strays.is_none()
            && (member.role == Role::Bystander || may_signal(member));
        let mut children = match children {
            Err(error) if must_be_listed => return Err(error),
            children => unless_refused(children)?.unwrap_or_default(),
        };
        children.sort_by_key(|(child, _)| kinship::birth_order(&child.marker));
        let starts = children.iter().map(|(child, _)| child.marker.identity.start);
        let member = &mut self.members[at];
        member.young_children += starts.filter(|start| kinship::is_young(*start, now)).count();
        member.children.extend(&listed);
        self.admit_children(at, children)?;
        Ok(listed.len())
    }

    fn as_supervisor(
        &self,
        process: &Process,
        status: Option<Status>,
    ) -> io::Result<Option<Supervisor>> {
        if !status.is_some_and(|status| status.has_our_name) {
            return Ok(None);
        }
        Ok(unless_refused(process.cmdline())?.flatten().and_then(Supervisor::with_argv))
    }

    fn admit_children(&mut self, at: usize, children: Vec<Relative>) -> io::Result<()> {
        let kinds = children.iter().map(|(child, status)| self.as_supervisor(child, *status));
        let kinds: Vec<_> = kinds.collect::<Result<_, _>>()?;
        let parent = &mut self.members[at];
        let mut cleanup_group = None;
        // The command is a child of a supervisor's second process. The other children of its first
        // process were there before it, and are outside its scope.
        if let Some(supervisor) = &parent.supervisor
            && parent.role == Role::Supervisor
            && !kinds.contains(&parent.supervisor)
        {
            let command = children.first().map(|(_, status)| status.unwrap_or_default());
            parent.covers = parent.covers.or(command.map(|it| supervisor.scope.around(it)));
            // Of a supervisor's children, only `cleanup` shares its process group.
            let group = parent.status.map(|status| Fence::Group(status.group));
            // Windows shows no groups, so there the supervisor says when its `cleanup` has begun.
            #[cfg(windows)]
            let group = group.filter(|_| sys::is_cleaning_up(parent.process.pid()));
            cleanup_group = group.filter(|_| supervisor.cleans_up);
        }
        let covered = match parent.covered {
            Some(Fence::Everything) => parent.covered,
            above => parent.covers.or(above),
        };
        let below_cleanup = parent.role == Role::Cleanup;
        for (child, supervisor) in children.into_iter().zip(kinds) {
            let is_cleanup = below_cleanup || cleanup_group.is_some_and(|it| it.contains(child.1));
            self.admit(child, supervisor, covered, is_cleanup);
        }
        Ok(())
    }

    /// Adds a process, or brings its member up to date.
    fn admit(
        &mut self,
        (process, status): Relative,
        supervisor: Option<Supervisor>,
        covered: Option<Fence>,
        is_cleanup: bool,
    ) {
        if self.target.spared.contains(&process) {
            return;
        }
        let pid = process.pid();
        let known = self.latest.get(&pid).filter(|at| self.members[**at].process == process);
        let at = known.copied().unwrap_or_else(|| {
            self.members.push(Member {
                is_root: process == *self.target.root,
                process,
                status,
                role: Role::Bystander,
                supervisor: None,
                covered,
                covers: None,
                children: BTreeSet::new(),
                young_children: 0,
                stage: Stage::Late,
                refused: false,
                ended: false,
            });
            self.members.len() - 1
        });
        self.latest.insert(pid, at);
        let member = &mut self.members[at];
        (member.status, member.supervisor, member.covered) = (status, supervisor, covered);
        // A process that leaves the fence is let go, unless it has been told to end already.
        let taken = member.stage >= Stage::Told || self.target.fence.contains(status);
        member.role = match member {
            _ if !taken || pid == Pid::current() => Role::Bystander,
            _ if is_cleanup => Role::Cleanup,
            Member { supervisor: Some(_), .. } => Role::Supervisor,
            _ if member.is_covered() => Role::Supervised,
            _ => Role::Plain,
        };
    }

    pub(super) fn report(&self) -> io::Result<Report> {
        let mut report = Report::default();
        let members = self.latest.values().map(|at| &self.members[*at]);
        for member in members.filter(|member| member.role != Role::Bystander) {
            let ended = member.ended || unless_refused(member.process.has_ended())? == Some(true);
            report.add(member.process.pid(), member.stage, ended);
        }
        report
            .survivors
            .extend(self.unverified.iter().filter(|pid| !self.latest.contains_key(pid)));
        Ok(report)
    }
}

/// Asks the kernel with signal 0, which is not delivered.
fn may_signal(member: &Member) -> bool {
    !matches!(unless_refused(member.process.signal(0)), Ok(None))
}
