//! A process's parent and children, each verified to be that.

use std::collections::BTreeSet;
use std::io;

use super::Process;
use crate::model::facts::Status;
use crate::model::kinship;
use crate::model::pid::Pid;
use crate::process::identity::{self, Detail, observe};
use crate::sys::{Family, unless_refused};

/// A live process that holds no descriptor, and its entry in the process table unless that is hidden.
pub type Relative = (Process, Option<Status>);

impl Process {
    /// Whoever has the PID now.
    pub fn relative(pid: Pid) -> io::Result<Option<Relative>> {
        let Some(seen) = observe(pid, Detail::Full)?.live() else { return Ok(None) };
        let marker = identity::marker_of(pid, seen.identity)?;
        Ok(Some((Self::new(marker, None), seen.status)))
    }

    pub fn parent(&self) -> io::Result<Option<Self>> {
        let mut claimed = self.status()?.and_then(|status| status.parent);
        // The parent may end while it is looked up, and this process then gets another.
        while let Some(pid) = claimed {
            let found = Self::relative(pid);
            claimed = self.status()?.and_then(|status| status.parent);
            if claimed == Some(pid) {
                let parent = found?.map(|(parent, _)| parent);
                return Ok(
                    parent.filter(|parent| kinship::may_descend(&self.marker, &parent.marker))
                );
            }
        }
        Ok(None)
    }

    /// The PIDs of the caller and of its ancestors, as far up as the system shows.
    pub fn own_line() -> io::Result<BTreeSet<Pid>> {
        let mut line = BTreeSet::from([Pid::current()]);
        let mut next = unless_refused(Self::relative(Pid::current()))?.flatten().map(|it| it.0);
        while let Some(process) = next {
            let parent = unless_refused(process.parent())?.flatten();
            next = parent.filter(|parent| line.insert(parent.pid()));
        }
        Ok(line)
    }

    /// Those of its children whose PID is `wanted`. `unverified` decides about a child that cannot be
    /// identified: its error ends the listing.
    pub fn children(
        &self,
        family: &mut Family,
        wanted: impl FnMut(&Pid) -> bool,
        mut unverified: impl FnMut(Pid, io::Error) -> io::Result<()>,
    ) -> io::Result<Vec<Relative>> {
        let Some(pid) = self.local_pid()? else { return Ok(Vec::new()) };
        let listed =
            family.children(pid).map(|pids| Vec::from_iter(pids.into_iter().filter(wanted)));
        // An empty list needs no verifying, since it is right for a process that has ended too.
        if listed.as_ref().is_ok_and(Vec::is_empty) {
            return Ok(Vec::new());
        }
        let children = self.read(|parent| {
            let mut children = Vec::new();
            for pid in listed? {
                let (child, status) = match Self::relative(pid) {
                    Ok(Some(found)) => found,
                    Ok(None) => continue,
                    Err(error) => {
                        unverified(pid, error)?;
                        continue;
                    }
                };
                // The PID may have passed to a stranger since it was listed.
                let ours = match status {
                    Some(status) => status.parent == Some(parent),
                    None => Family::default().children(parent)?.contains(&pid),
                };
                if ours && kinship::may_descend(&child.marker, &self.marker) {
                    children.push((child, status));
                }
            }
            Ok(children)
        })?;
        Ok(children.unwrap_or_default())
    }

    /// Parents come before their children.
    pub fn descendants(&self, recursive: bool) -> io::Result<Vec<Self>> {
        let mut family = Family::default();
        let mut list = |parent: &Self| {
            let children = parent.children(&mut family, |_| true, |_, error| Err(error))?;
            io::Result::Ok(children.into_iter().map(|(child, _)| child).collect::<Vec<_>>())
        };
        let mut found = list(self)?;
        let mut seen: BTreeSet<_> = found.iter().map(Self::pid).collect();
        let mut next = 0;
        while recursive && let Some(parent) = found.get(next) {
            let children = list(parent)?;
            // An orphan that a subreaper in the tree adopts meanwhile is met twice.
            found.extend(children.into_iter().filter(|child| seen.insert(child.pid())));
            next += 1;
        }
        Ok(found)
    }
}
