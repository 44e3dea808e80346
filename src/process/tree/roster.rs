//! The members of a tree that is being ended.
//!
//! A member holds no descriptor. Each step opens one, which verifies the member's identity.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use super::keepers::Keeper;
use super::rounds::Wave;
use super::stops::Stops;
use super::{RESCAN, Report, Target};
use crate::model::facts::Status;
use crate::model::kinship::{self, FAST_FORKER, Fence, Stage};
use crate::model::outcome::Leftover;
use crate::model::pid::Pid;
use crate::process::{Process, Relative};
use crate::sys::{self, Family, unless_refused};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Only walked through: the caller, and what is outside the target's fence.
    Bystander,
    /// We send it TERM, and KILL after the grace.
    Plain,
    /// A process of a supervisor of ours, which exits by itself.
    Supervisor,
}

pub struct Member {
    pub process: Process,
    name: String,
    pub is_root: bool,
    /// As of the last walk. `None` if it is hidden.
    pub status: Option<Status>,
    pub role: Role,
    /// The wave in which it is asked to end.
    pub wave: usize,
    /// The wave of its descendants, if that is a later one.
    pub leads: Option<usize>,
    /// Its request to end, in the place of TERM.
    pub stop_signal: Option<i32>,
    /// The nearest keeper above it.
    pub keeper: Option<usize>,
    /// The PIDs that were listed as its children at the last walk.
    pub children: BTreeSet<Pid>,
    /// How many of those were alive, and less than a second old.
    pub young_children: usize,
    pub stage: Stage,
    /// It refuses KILL, or outlasts it.
    pub given_up: bool,
    pub ended: bool,
}

impl Member {
    pub fn is_pending(&self) -> bool {
        self.role != Role::Bystander && !self.ended && !self.given_up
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
    /// The first is that of the roots.
    pub(super) waves: Vec<Wave>,
    pub(super) keepers: Vec<Keeper>,
    /// Those inside it have had TERM from elsewhere.
    pub(super) already_told: Option<Fence>,
    /// A member was forking fast when it was signalled.
    pub(super) met_a_forker: bool,
    /// Nobody is to be ended, so no keeper is paused.
    pub(super) only_lists: bool,
    /// The first walk has admitted every root.
    has_roots: bool,
    /// When a member last ended or was killed, or a supervisor last said that it is at work.
    pub(super) last_progress: Instant,
    /// The time between two walks.
    pub(super) interval: Duration,
}

impl<'a> Roster<'a> {
    pub fn new(target: Target<'a>) -> Self {
        let (waves, last_progress, interval) = (vec![Wave::default()], Instant::now(), RESCAN);
        Self {
            target,
            members: Vec::new(),
            latest: BTreeMap::new(),
            unverified: Vec::new(),
            waves,
            keepers: Vec::new(),
            already_told: None,
            met_a_forker: false,
            only_lists: false,
            has_roots: false,
            last_progress,
            interval,
        }
    }

    pub(super) fn pending(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_pending())
    }

    /// The place of the last member to have had that PID.
    pub(super) fn find(&self, pid: Pid) -> Option<usize> {
        self.latest.get(&pid).copied()
    }

    pub(super) fn has_pending(&self, pid: Pid) -> bool {
        self.find(pid).is_some_and(|at| self.members[at].is_pending())
    }

    /// Brings the list of members up to date. With `stops`, each fast forker is stopped and listed
    /// again, since it would have new children by the time that it is signalled.
    pub(super) fn walk(&mut self, mut stops: Option<&mut Stops>) -> io::Result<()> {
        self.unverified.clear();
        self.admit_roots()?;
        let mut family = Family::default();
        let mut at = self.walk_from(0, &mut family, stops.as_deref_mut())?;
        #[cfg(windows)]
        let orphans = self.orphans(&mut family)?.into_iter().map(|orphan| (orphan, None));
        #[cfg(unix)]
        let orphans = self.session_orphans()?.into_iter().map(|(it, leader)| (it, Some(leader)));
        let strays = self.target.strays.as_ref().map_or(Ok(Vec::new()), |find| find())?;
        for ((orphan, status), above) in orphans.chain(strays.into_iter().map(|it| (it, None))) {
            let parent = status.and_then(|status| self.find(status.parent?));
            let is_listed =
                parent.is_some_and(|it| self.members[it].children.contains(&orphan.pid()));
            // On Windows an orphan still names the parent that ended before we could identify it.
            if cfg!(windows) || !is_listed {
                self.admit((orphan, status), above)?;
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
        while at < self.members.len() {
            if !self.members[at].ended && !self.is_closed(at) {
                let member = &mut self.members[at];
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
        let was_idle = member.children.is_empty() && !member.status.is_some_and(|it| it.busy);
        if was_idle && self.add_children(at, family)? == 0 {
            return Ok(());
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

    fn admit_roots(&mut self) -> io::Result<()> {
        for root in self.target.roots.clone() {
            if self.has_roots && !self.has_pending(root.pid()) {
                continue;
            }
            let is_caller = root.pid() == Pid::current() && root.local_pid()?.is_some();
            let status = unless_refused(root.status())?.flatten();
            if (is_caller || status.is_some() || !root.has_ended()?)
                && let Some(at) = self.admit((root.unpinned(), status), None)?
                && !self.has_roots
                && !is_caller
            {
                self.meet_parent(at)?;
            }
        }
        self.has_roots = true;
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
        for child in children {
            self.admit(child, Some(at))?;
        }
        Ok(listed.len())
    }

    /// Admits a process that the keeper at that place has named as one of its own.
    pub(super) fn admit_listed_by(&mut self, keeper: usize, found: Relative) -> io::Result<()> {
        let parent = found.1.and_then(|status| status.parent);
        if parent.is_some_and(|it| self.find(it) != Some(keeper) && self.has_pending(it)) {
            return Ok(());
        }
        if let Some(at) = self.admit(found, Some(keeper))? {
            // It may have been born while the keeper could not answer yet, and still needs its TERM.
            let keepers = self.members[keeper].stage.min(Stage::Listed);
            self.members[at].stage = self.members[at].stage.max(keepers);
        }
        Ok(())
    }

    /// Adds a process that is below the member `above`, or brings its member up to date. Returns
    /// its place, unless it is to be left alone together with its descendants.
    fn admit(&mut self, found: Relative, above: Option<usize>) -> io::Result<Option<usize>> {
        let (pid, status, fence) = (found.0.pid(), found.1, self.target.fence);
        let is_keeper = |at| self.keepers.iter().position(|keeper| keeper.at == at);
        let keeper = above.and_then(|at| is_keeper(at).or(self.members[at].keeper));
        if keeper.is_some_and(|keeper| self.keepers[keeper].said.cleanup == Some(pid)) {
            return Ok(None);
        }
        let known = self.find(pid).filter(|at| self.members[*at].process == found.0);
        // A process that leaves the fence is let go, unless it has been told to end already.
        let is_told = known.is_some_and(|at| self.members[at].stage >= Stage::Told);
        let is_daemon = matches!(fence, Fence::Attached { by_hangup, .. } if pid != Pid::current()
            && !is_told && (!fence.contains(status) || (by_hangup && ignores_hangup(pid))));
        let is_spared = is_daemon || self.target.spared.contains(&found.0);
        let is_taken = !is_spared && pid != Pid::current() && (is_told || fence.contains(status));
        let mut next = keeper.filter(|_| !is_taken);
        while let Some(keeper) = next.map(|keeper| &mut self.keepers[keeper]) {
            keeper.spared = true;
            next = self.members[keeper.at].keeper;
        }
        if is_spared {
            known.into_iter().for_each(|at| self.members[at].role = Role::Bystander);
            return Ok(None);
        }
        let at = known.unwrap_or_else(|| self.add(found, above));
        let is_ours = self.keepers.iter().any(|keeper| keeper.at == at);
        let member = &mut self.members[at];
        (member.status, member.keeper) = (status, keeper.or(member.keeper));
        if member.role != Role::Supervisor && !is_ours {
            member.role = if is_taken { Role::Plain } else { Role::Bystander };
            self.apply_keepers_word(at);
        }
        self.meet_member(at).map(|()| Some(at))
    }

    /// Makes a new member, and returns its place.
    pub(super) fn add(&mut self, (process, status): Relative, above: Option<usize>) -> usize {
        let (at, is_root) = (self.members.len(), self.target.roots.contains(&&process));
        let wave = above.map_or(0, |at| self.members[at].leads.unwrap_or(self.members[at].wave));
        // A keeper's outcome names those that we end for it.
        let is_named = self.target.names || is_root || !self.keepers.is_empty();
        let name = is_named.then(|| process.name().ok().flatten()).flatten();
        self.latest.insert(process.pid(), at);
        self.members.push(Member {
            process,
            name: name.unwrap_or_default().to_string_lossy().into(),
            is_root,
            status,
            role: Role::Bystander,
            wave,
            leads: None,
            stop_signal: None,
            keeper: None,
            children: BTreeSet::new(),
            young_children: 0,
            stage: if self.waves[wave].grace_ends.is_some() { Stage::Late } else { Stage::Listed },
            given_up: false,
            ended: false,
        });
        if let Some(signal) = self.target.stop_signal.filter(|_| is_root) {
            self.end_first(at, signal);
        }
        at
    }

    /// Each member that we set out to end or that was to exit, and whether it has ended.
    fn results(&self) -> impl Iterator<Item = io::Result<(&Member, bool)>> {
        let members = self.latest.values().map(|at| &self.members[*at]);
        members.filter(|member| member.role != Role::Bystander).map(|member| {
            Ok((member, member.ended || unless_refused(member.process.has_ended())? == Some(true)))
        })
    }

    pub(super) fn report(&self) -> io::Result<Report> {
        let mut report = Report::default();
        for result in self.results() {
            let (member, ended) = result?;
            report.add(member.process.pid(), member.stage, ended);
        }
        let strangers = self.unverified.iter().filter(|pid| !self.latest.contains_key(pid));
        report.survivors.extend(strangers);
        Ok(report)
    }

    /// What has become of each member so far. Supervisors are left out.
    pub fn leftovers(&self) -> Vec<Leftover> {
        self.leftovers_where(|_| true)
    }

    pub(super) fn leftovers_where(&self, is_wanted: impl Fn(&Member) -> bool) -> Vec<Leftover> {
        let plain =
            self.results().flatten().filter(|(it, _)| it.role == Role::Plain && is_wanted(it));
        let leftover = |(member, ended): (&Member, bool)| {
            let (marker, fate) = (member.process.marker, member.stage.fate(ended)?);
            Some(Leftover { pid: marker.pid, marker, name: member.name.clone(), fate })
        };
        plain.filter_map(leftover).collect()
    }
}

/// Windows has no HUP.
fn ignores_hangup(_pid: Pid) -> bool {
    #[cfg(unix)]
    return sys::ignores_hangup(_pid);
    #[cfg(windows)]
    false
}

/// Asks the kernel with signal 0, which is not delivered.
fn may_signal(member: &Member) -> bool {
    !matches!(unless_refused(member.process.signal(0)), Ok(None))
}
