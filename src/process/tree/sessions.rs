//! POSIX only: the orphans in a session whose leader is a root, which `killpg` would find too.

use std::io;

use super::member::Life;
use super::members::Members;
use crate::model::pid::Pid;
use crate::process::{Process, Relative};
use crate::sys::posix::groups::session_of;
use crate::sys::{self, unless_refused};

/// The orphans in the roots' sessions that are no members yet, each with its session's leader.
pub fn orphans(members: &Members<'_>) -> io::Result<Vec<(Relative, Option<usize>)>> {
    let leaders = session_leaders(members);
    // A keeper finds its orphans by other means.
    if leaders.is_empty() || members.target.adopts || members.target.strays.is_some() {
        return Ok(Vec::new());
    }
    let mut orphans = Vec::new();
    for pid in unless_refused(sys::all_pids())?.unwrap_or_default() {
        if members.has_pending(pid) {
            continue;
        }
        let Some(session) = session_of(pid) else { continue };
        let Some((_, leader)) = leaders.iter().find(|(id, _)| *id == session) else { continue };
        let Some(found) = unless_refused(Process::relative(pid))?.flatten() else { continue };
        let Some(status) = found.1 else { continue };
        let is_orphan = status.parent.and_then(session_of) != Some(session);
        if status.session == Some(session)
            && is_orphan
            && still_has_session(members, session)
            && !is_below_any(&found.0, &members.target.spared)?
        {
            orphans.push((found, Some(*leader)));
        }
    }
    Ok(orphans)
}

/// Each root that leads a session: its PID, which is the session's id, and its place.
fn session_leaders(members: &Members<'_>) -> Vec<(Pid, usize)> {
    let mut leaders = Vec::new();
    for (at, member) in members.list.iter().enumerate() {
        let session = member.status.and_then(|status| status.session);
        if member.is_root && session == Some(member.pid()) && !members.is_closed(at) {
            leaders.push((member.pid(), at));
        }
    }
    leaders
}

/// A session's id can pass to a stranger once the session is empty. A member that is still in it
/// proves that this has not happened.
fn still_has_session(members: &Members<'_>, id: Pid) -> bool {
    let is_in = |process: &Process| process.read(|pid| Ok(session_of(pid) == Some(id)));
    let mut living = members.list.iter().filter(|member| member.life != Life::Ended);
    living.any(|member| matches!(is_in(&member.process), Ok(Some(true))))
}

/// A supervisor that is spared has adopted its orphans, which are spared with it.
fn is_below_any(process: &Process, ancestors: &[Process]) -> io::Result<bool> {
    if ancestors.is_empty() {
        return Ok(false);
    }
    let mut next = Some(process.unpinned());
    while let Some(process) = next {
        if ancestors.contains(&process) {
            return Ok(true);
        }
        next = unless_refused(process.parent())?.flatten();
    }
    Ok(false)
}
