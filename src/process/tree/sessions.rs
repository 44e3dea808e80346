//! POSIX only: the orphans in a session whose leader is a root, which `killpg` would find too.

use std::io;

use super::roster::Roster;
use crate::model::facts::Status;
use crate::model::pid::Pid;
use crate::process::{Process, Relative};
use crate::sys::posix::groups::session_of;
use crate::sys::{self, unless_refused};

impl Roster<'_> {
    /// The orphans in the roots' sessions that are no members yet, each with its session's leader.
    pub(super) fn session_orphans(&self) -> io::Result<Vec<(Relative, usize)>> {
        let session = |status: Option<Status>| status?.session;
        let leaders = self.members.iter().enumerate().filter(|(_, member)| {
            member.is_root && session(member.status) == Some(member.process.pid())
        });
        let leaders = Vec::from_iter(leaders.map(|(at, member)| (member.process.pid(), at)));
        // A supervisor finds its orphans by other means.
        if leaders.is_empty() || self.target.adopts || self.target.strays.is_some() {
            return Ok(Vec::new());
        }
        let mut orphans = Vec::new();
        for pid in unless_refused(sys::all_pids())?.unwrap_or_default() {
            let id = session_of(pid).filter(|_| !self.has_pending(pid));
            let Some(&(id, leader)) = leaders.iter().find(|it| Some(it.0) == id) else { continue };
            let Some(found) = unless_refused(Process::relative(pid))?.flatten() else { continue };
            let parents = found.1.and_then(|status| session_of(status.parent?));
            if session(found.1) == Some(id)
                && parents != Some(id)
                && self.still_has_session(id)
                && !self.is_below_spared(&found.0)?
            {
                orphans.push((found, leader));
            }
        }
        Ok(orphans)
    }

    /// A session's id can pass to a stranger once the session is empty. A member that is still in it
    /// proves that this has not happened.
    fn still_has_session(&self, id: Pid) -> bool {
        let is_in = |process: &Process| process.read(|pid| Ok(session_of(pid) == Some(id)));
        let mut members = self.members.iter().filter(|member| !member.ended);
        members.any(|member| matches!(is_in(&member.process), Ok(Some(true))))
    }

    /// A supervisor that is spared has adopted its orphans, which are spared with it.
    fn is_below_spared(&self, process: &Process) -> io::Result<bool> {
        let mut next = Some(process.unpinned()).filter(|_| !self.target.spared.is_empty());
        while let Some(process) = next.take_if(|it| !self.target.spared.contains(it)) {
            next = unless_refused(process.parent())?.flatten();
        }
        Ok(next.is_some())
    }
}
