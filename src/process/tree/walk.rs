//! Finding the members of a tree.

use std::collections::BTreeSet;
use std::io;

use super::member::{Life, Role};
use super::members::Members;
use super::stops::Stops;
use super::target::Target;
use crate::model::kinship::{self, FAST_FORKER, Filter};
use crate::model::pid::Pid;
use crate::process::{Process, Relative, keepers};
use crate::sys::{self, Family, unless_refused};

/// Beyond this, a tree makes orphans faster than they can be listed.
const MOST_LISTINGS_OF_ADOPTED: usize = 128;

/// The live descendants in the target, parents first. Nothing is sent to them.
pub fn list(target: Target<'_>) -> io::Result<Vec<Relative>> {
    let mut members = Members::new(target);
    members.looks_for_keepers = false;
    members.admit_roots()?;
    members.walk(None)?;
    if members.target.adopts {
        members.catch_up_with_adopted()?;
    }
    Ok(members.pending().map(|member| (member.process.unpinned(), member.status)).collect())
}

impl Members<'_> {
    /// Call it before the first walk. It can be repeated after an error.
    pub fn admit_roots(&mut self) -> io::Result<()> {
        for index in 0..self.target.roots.len() {
            let root = &self.target.roots[index];
            let is_caller = root.pid() == Pid::current() && root.local_pid()?.is_some();
            let status = unless_refused(root.status())?.flatten();
            if is_caller || status.is_some() || !root.has_ended()? {
                self.admit((root.unpinned(), status), None)?;
            }
        }
        if self.looks_for_keepers { self.add_keepers_above_roots() } else { Ok(()) }
    }

    /// A root may be the command of a keeper, which then ends that tree.
    fn add_keepers_above_roots(&mut self) -> io::Result<()> {
        let parents = BTreeSet::from_iter(self.pending().filter_map(|root| root.status?.parent));
        for pid in parents {
            if pid == Pid::current() || self.find(pid).is_some() {
                continue;
            }
            let Some(parent) = unless_refused(Process::relative(pid))?.flatten() else { continue };
            if keepers::is_keeper(&parent)? {
                let at = self.add(parent, None);
                self.list[at].role = Role::NewKeeper;
                self.list[at].is_outside = true;
            }
        }
        Ok(())
    }

    /// Reads the status of each root again, since no parent's listing does.
    pub fn refresh_roots(&mut self) -> io::Result<()> {
        for at in 0..self.list.len() {
            let root = &self.list[at];
            if root.is_root && root.is_pending() {
                let status = unless_refused(root.process.status())?.flatten();
                if status.is_some() {
                    self.admit((root.process.unpinned(), status), None)?;
                }
            }
        }
        Ok(())
    }

    /// Brings the list of members up to date. With `stops`, each fast forker is stopped and listed
    /// again, since it would have new children by the time that it is signalled.
    pub fn walk(&mut self, mut stops: Option<&mut Stops>) -> io::Result<()> {
        self.unverified.clear();
        let mut family = Family::default();
        let mut walked = self.walk_from(0, &mut family, stops.as_deref_mut())?;
        // Those that were found and are no members, such as the spared. Their children are none either.
        let mut left_out = BTreeSet::new();
        for (orphan, above) in self.find_orphans(&mut family)? {
            let (pid, parent) = (orphan.0.pid(), orphan.1.and_then(|status| status.parent));
            let is_below_left_out = parent.is_some_and(|parent| left_out.contains(&parent));
            if !is_below_left_out && !self.is_accounted_for(&orphan) {
                self.admit(orphan, above)?;
                walked = self.walk_from(walked, &mut family, stops.as_deref_mut())?;
            }
            if self.find(pid).is_none() {
                left_out.insert(pid);
            }
        }
        Ok(())
    }

    /// A process whose parent exits during a walk moves to the root, a subreaper, whose children have
    /// been listed by then. So the root is listed again, until it has no new children.
    fn catch_up_with_adopted(&mut self) -> io::Result<()> {
        let Some(root) = self.find(Pid::current()) else { return Ok(()) };
        for _ in 0..MOST_LISTINGS_OF_ADOPTED {
            let (walked, mut family) = (self.list.len(), Family::default());
            let new = self.add_children(root, &mut family)?;
            if new == 0 {
                break;
            }
            self.walk_from(walked, &mut family, None)?;
        }
        Ok(())
    }

    /// The descendants that no member has as a child, each with the member that it counts under.
    fn find_orphans(&self, _family: &mut Family) -> io::Result<Vec<(Relative, Option<usize>)>> {
        #[cfg(windows)]
        let mut orphans = super::orphans::of_terminated(self, _family)?;
        #[cfg(unix)]
        let mut orphans = super::sessions::orphans(self)?;
        if let Some(find_strays) = &self.target.strays {
            orphans.extend(find_strays()?.into_iter().map(|stray| (stray, None)));
        }
        Ok(orphans)
    }

    /// Whether the process's parent is a member that has listed it, or whose children are left alone.
    fn is_accounted_for(&self, (process, status): &Relative) -> bool {
        let Some(parent) = status.and_then(|status| self.find(status.parent?)) else {
            return false;
        };
        // On Windows an orphan still names the parent that ended before we could identify it.
        let is_listed = cfg!(unix) && self.list[parent].children.contains(&process.pid());
        is_listed || (self.is_closed(parent) && !self.list[parent].is_unrelated_keeper())
    }

    /// Lists the children of each member from `at` on, and theirs. Returns the number of members.
    fn walk_from(
        &mut self,
        mut at: usize,
        family: &mut Family,
        mut stops: Option<&mut Stops>,
    ) -> io::Result<usize> {
        while at < self.list.len() {
            if self.list[at].life != Life::Ended && !self.is_closed(at) {
                self.list[at].children.clear();
                self.list[at].young_children = 0;
                self.add_children(at, family)?;
                let has_stopped = self.stop_if_forking(at, stops.as_deref_mut())?;
                if has_stopped {
                    *family = Family::default();
                }
            }
            at += 1;
        }
        Ok(at)
    }

    /// Lists a member again just before it is signalled, until it has no new children or has turned
    /// out to fork fast. `family` serves for members that the walk found asleep and childless.
    pub fn catch_up_with(
        &mut self,
        at: usize,
        family: &mut Family,
        stops: Option<&mut Stops>,
    ) -> io::Result<()> {
        let member = &self.list[at];
        let was_idle = member.children.is_empty() && !member.status.is_some_and(|it| it.busy);
        if was_idle {
            let new = self.add_children(at, family)?;
            if new == 0 {
                return Ok(());
            }
        }
        for _ in 0..FAST_FORKER {
            // Children that are new since the last listing are young, even if they have ended by now.
            let new = self.add_children(at, &mut Family::default())?;
            let member = &mut self.list[at];
            member.young_children = member.young_children.max(new);
            if new == 0 || member.is_forking_fast() {
                break;
            }
        }
        self.stop_if_forking(at, stops)?;
        Ok(())
    }

    /// Returns whether it has stopped the member, and listed its children again.
    fn stop_if_forking(&mut self, at: usize, stops: Option<&mut Stops>) -> io::Result<bool> {
        let Some(stops) = stops else { return Ok(false) };
        let member = &self.list[at];
        if member.role != Role::Plain || !member.is_forking_fast() || member.is_stopped() {
            return Ok(false);
        }
        let has_stopped = stops.stop(&member.process)?;
        if has_stopped {
            self.add_children(at, &mut Family::default())?;
        }
        Ok(has_stopped)
    }

    /// Admits those of a member's children that this walk has not met. Returns how many were listed.
    fn add_children(&mut self, at: usize, family: &mut Family) -> io::Result<usize> {
        let (listed, mut children) = self.list_new_children(at, family)?;
        children.sort_by_key(|(child, _)| kinship::birth_order(&child.marker));
        let now = sys::start_clock();
        let starts = children.iter().map(|(child, _)| child.marker.identity.start);
        let member = &mut self.list[at];
        member.young_children += starts.filter(|start| kinship::is_young(*start, now)).count();
        member.children.extend(&listed);
        for child in children {
            self.admit(child, Some(at))?;
        }
        Ok(listed.len())
    }

    /// The PIDs that are new among the member's children, and those of them that are alive.
    fn list_new_children(
        &mut self,
        at: usize,
        family: &mut Family,
    ) -> io::Result<(Vec<Pid>, Vec<Relative>)> {
        let member = &self.list[at];
        let mut listed = Vec::new();
        let note_if_new = |pid: &Pid| {
            let is_new = !member.children.contains(pid);
            if is_new {
                listed.push(*pid);
            }
            is_new
        };
        let note_unverified = |pid, error| {
            if self.target.filter == Filter::Everything && pid != Pid::current() {
                self.unverified.push(pid);
            }
            unless_refused::<()>(Err(error)).map(drop)
        };
        let children = member.process.children(family, note_if_new, note_unverified);
        // A refusal must not save the rest of the tree. But if not even the root's children can be
        // listed, a report would hide that nothing below it was ended.
        if children.is_err()
            && member.is_root
            && self.target.strays.is_none()
            && (member.role == Role::Bystander || member.may_be_signalled())
        {
            return children.map(|children| (listed, children));
        }
        Ok((listed, unless_refused(children)?.unwrap_or_default()))
    }
}
