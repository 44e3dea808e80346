//! Listing the keeper's descendants.

use super::Descendants;
use crate::model::facts::Os;
use crate::model::kinship::{Filter, birth_order};
use crate::model::lifecycle::Selection;
use crate::model::pid::Pid;
use crate::model::supervisor::Scope;
use crate::process::identity::child_marker;
use crate::process::tree::{self, Target};
use crate::process::{Process, Relative, keepers};
use crate::supervise::keeper_core::ProcessView;
use crate::supervise::posix::cleanup::is_cleanups;
use crate::sys::posix::children::{self, Among};
use crate::sys::posix::groups;
use crate::sys::{self, Doubt};
use std::io;

impl<'a> Descendants<'a> {
    pub fn filter(&self, selection: Selection) -> Filter {
        let session = self.session;
        match (selection, self.setup.plan.scope) {
            (Selection::Attached, _) => {
                Filter::Attached { session, by_hangup: !sys::is_under_nohup() }
            }
            (Selection::Cleanup, _) if self.has_kept => {
                Filter::Group(self.cleanup().and_then(groups::group_of).or(groups::own_group()))
            }
            (Selection::Scope, Scope::Group) => Filter::Group(Some(self.command)),
            (Selection::Scope, Scope::Session) => Filter::Session(session),
            _ => Filter::Everything,
        }
    }

    pub fn target(&self, filter: Filter) -> io::Result<Target<'a>> {
        if self.root.get().is_none() {
            let this = Process::new(child_marker(Pid::current())?, None);
            let _ = self.root.set(Some(this));
        }
        let roots = self.root.get().into_iter().flatten().collect();
        let mut target = Target { filter, adopts: self.adopts, ..Target::trees(roots, &[], None) };
        if let Some(strays) = &self.setup.strays {
            let command = self.command;
            target.strays = Some(Box::new(move || strays.find(command)));
        }
        Ok(target)
    }

    /// Without a subreaper, a daemon that the `cleanup` has started is told from what is kept by the
    /// `cleanup`'s variable.
    pub fn cleanup_target(&self, filter: Filter) -> io::Result<Target<'a>> {
        let (Some(strays), true) = (&self.setup.strays, self.has_kept) else {
            return self.target(filter);
        };
        let command = self.command;
        let find = move || {
            let mut found = strays.find(command)?;
            found.retain(|(process, status)| filter.contains(*status) || is_cleanups(process));
            Ok(found)
        };
        Ok(Target { strays: Some(Box::new(find)), ..Target::trees(Vec::new(), &[], None) })
    }

    pub fn list(&self, filter: Filter) -> io::Result<Vec<Relative>> {
        if self.has_any { tree::list(self.target(filter)?) } else { Ok(Vec::new()) }
    }

    /// Whether those are just this subreaper's descendants. A CHLD then comes when the last ends.
    pub fn is_every_descendant(&self, selection: Selection) -> bool {
        self.adopts && self.filter(selection) == Filter::Everything
    }

    /// A process whose exit comes no later than the end of the last of those processes.
    pub fn sentinel_of(&self, selection: Selection) -> Option<&Process> {
        if self.filter(selection) == Filter::Everything { self.sentinel.as_ref() } else { None }
    }

    /// Looks whether one of those is alive, and notes a new sentinel.
    pub fn look_for_living(&mut self, selection: Selection) -> bool {
        if !self.has_any || self.is_every_descendant(selection) {
            return self.has_any;
        }
        if self.sentinel_of(selection).is_some_and(|it| matches!(it.has_ended(), Ok(false))) {
            return true;
        }
        self.sentinel = None;
        let Ok(living) = self.list(self.filter(selection)) else { return self.adopts };
        let Some((first, _)) = living.first() else {
            return selection != Selection::Attached && self.group_has_unlisted_member();
        };
        if self.setup.strays.is_some() {
            self.sentinel = first.pinned().ok();
        }
        true
    }

    /// Finds a process that forks and exits too fast for any listing. Only macOS can tell, since
    /// Linux counts the command's zombie.
    pub fn group_has_unlisted_member(&self) -> bool {
        // xnu lists a group before it looks its members up, so one look can miss such a process.
        let has_member = || (0..3).any(|_| children::signal(Among::Group(self.command), 0));
        sys::OS == Os::MacOs && has_member() && self.owns_its_group()
    }

    /// Whether the process group that the command leads may be signalled as a whole. The caller can
    /// put another command into it, as a pipeline does, unless the command leads its session too.
    pub fn owns_its_group(&self) -> bool {
        if self.session == Some(self.command) {
            return true;
        }
        // Without a process table, the group is all that we know the descendants by.
        let is_refusal = |error: io::Error| Doubt::of(&error) == Doubt::Refusal;
        if self.adopts {
            return sys::status(Pid::current()).is_err_and(is_refusal);
        }
        self.group_has_stranger().map_or_else(is_refusal, |has_stranger| !has_stranger)
    }

    /// A stranger is a member of the group that is alive before and after a listing, and is not in it.
    pub(super) fn group_has_stranger(&self) -> io::Result<bool> {
        let mut group = Vec::new();
        for pid in sys::all_pids()? {
            if groups::group_of(pid) == Some(self.command) {
                group.extend(Process::relative(pid)?);
            }
        }
        let ours = self.list(Filter::Everything)?;
        for (member, _) in group {
            if !ours.iter().any(|(process, _)| *process == member) && !member.has_ended()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn oldest_leftover(&self) -> Option<Process> {
        let mut living = self.living(Selection::Scope);
        living.retain(|found| matches!(keepers::is_keeper(found), Ok(false)));
        living.into_iter().map(|(process, _)| process).min_by_key(|it| birth_order(&it.marker))
    }
}
