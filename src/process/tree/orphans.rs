//! Windows only: the children that a member was still creating when we terminated it.
//!
//! Creating a process takes milliseconds there, so the last listing often misses one. But it keeps
//! its dead parent's PID, which can mean no other process while we hold a handle on that parent.

use std::io;
use std::thread;
use std::time::Duration;

use super::roster::{Member, Roster};
use crate::model::kinship;
use crate::model::pid::Pid;
use crate::process::wait::Deadline;
use crate::process::{Process, Relative};
use crate::sys::{self, Family, unless_refused};

impl Member {
    /// Call it before each signal. A member that the signal will end is kept open from then on.
    pub(super) fn keep_pid(&mut self, signal: i32) -> io::Result<()> {
        if [sys::TERM, sys::KILL].contains(&signal)
            && self.process.handle().is_none()
            && let Some(pinned) = unless_refused(self.process.pinned())?
        {
            self.process = pinned;
        }
        Ok(())
    }
}

impl Roster<'_> {
    /// The live children of the members that we have terminated, unless they are members already.
    pub(super) fn orphans(&self, family: &mut Family) -> io::Result<Vec<Relative>> {
        let mut found = Vec::new();
        let parents = self.members.iter().map(|member| &member.process);
        for parent in parents.filter(|parent| parent.handle().is_some()) {
            for pid in family.children(parent.pid())? {
                found.extend(identify(pid)?.filter(|(child, status)| {
                    status.is_some_and(|status| status.parent == Some(parent.pid()))
                        && kinship::may_descend(&child.marker, &parent.marker)
                        && !self.members.iter().any(|member| member.process == *child)
                }));
            }
        }
        Ok(found)
    }
}

/// Waits if it must: Wine gives a process its creation time only once it has been loaded.
fn identify(pid: Pid) -> io::Result<Option<Relative>> {
    let limit = Deadline::after(Duration::from_secs(2));
    loop {
        match unless_refused(Process::relative(pid))? {
            None if !limit.has_passed() => thread::sleep(Duration::from_millis(2)),
            found => return Ok(found.flatten()),
        }
    }
}
