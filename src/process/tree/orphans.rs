//! Windows only: the children that a member was still creating when we terminated it.
//!
//! Creating a process takes milliseconds there, so the last listing often misses one. But it keeps
//! its dead parent's PID, which can mean no other process while we hold a handle on that parent.

use std::io;
use std::thread;
use std::time::Duration;

use super::members::Members;
use crate::model::kinship;
use crate::model::pid::Pid;
use crate::process::wait::Deadline;
use crate::process::{Process, Relative};
use crate::sys::{Family, unless_refused};

/// The live children of the members that we have terminated, unless they are members already.
pub fn of_terminated(
    members: &Members<'_>,
    family: &mut Family,
) -> io::Result<Vec<(Relative, Option<usize>)>> {
    let mut orphans = Vec::new();
    let parents = members.list.iter().map(|member| &member.process);
    for parent in parents.filter(|parent| parent.handle().is_some()) {
        for pid in family.children(parent.pid())? {
            let Some(found) = identify(pid)? else { continue };
            let (child, status) = &found;
            if status.is_some_and(|status| status.parent == Some(parent.pid()))
                && kinship::may_descend(&child.marker, &parent.marker)
                && members.place_of(&found).is_none()
            {
                orphans.push((found, None));
            }
        }
    }
    Ok(orphans)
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
