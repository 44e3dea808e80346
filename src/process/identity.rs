//! Makes markers and checks them. It observes a PID through `sys`, and `model` decides the verdict.

use std::io;
use std::path::Path;

use crate::model::facts::{Identity, LockState, Sighting, Status};
use crate::model::marker::Marker;
use crate::model::number::Start;
use crate::model::pid::Pid;
use crate::model::record::{Record, Value};
use crate::model::verdict::{self, Reason, Verdict};
use crate::process::error::Error;
use crate::sys::{self, Doubt, Handle};

/// What was read about a process. It was still alive afterwards, so all of it is about that process.
pub struct Observed {
    pub handle: Handle,
    pub identity: Identity,
    /// `None` if it was not asked for, or is hidden.
    pub status: Option<Status>,
}

/// How much of an identity to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Skip reading the process table when the unique number is enough to identify the process.
    Unique,
    /// Read the start time too. A marker that is stored or passed on needs it.
    Full,
}

/// Pins whoever has the PID, reads about it, and then verifies that it is still there.
pub fn observe(pid: Pid, detail: Detail) -> io::Result<Sighting<Observed>> {
    let handle = match Handle::open(pid)? {
        Sighting::Live(handle) => handle,
        Sighting::Thread => return Ok(Sighting::Thread),
        Sighting::Absent => return Ok(Sighting::Absent),
    };
    let unique = handle.unique()?;
    let wanted = detail == Detail::Full || unique.is_none();
    let read = if wanted { sys::status(pid).map(Sighting::live) } else { Ok(None) };
    let start = read.as_ref().ok().and_then(|status| status.as_ref()?.start);
    if let (None, Some(start)) = (unique, start) {
        // Without a unique number, a process that got this PID within the same clock tick would
        // look the same. So wait until the tick is over.
        sys::outlast_start(start);
    }
    if handle.has_ended()? {
        return Ok(Sighting::Absent);
    }
    let status = match read {
        // Where the process table refuses us (`hidepid`), the unique number alone will do. Any
        // other failure may pass, so it is an error and not a reason for a weaker marker.
        Err(error) if unique.is_none() || Doubt::of(&error) != Doubt::Refusal => return Err(error),
        read => read.unwrap_or(None),
    };
    if start.or(unique).is_none() {
        return Err(no_start());
    }
    Ok(Sighting::Live(Observed { handle, identity: Identity { start, unique }, status }))
}

fn no_start() -> io::Error {
    Doubt::Refusal.because("its start cannot be read")
}

fn start(pid: Pid) -> io::Result<Sighting<Start>> {
    Ok(match sys::status(pid)? {
        Sighting::Live(status) => {
            let nanos = status.start.ok_or_else(no_start)?;
            Sighting::Live(Start { os: sys::OS, nanos, offset: sys::clock_offset()? })
        }
        Sighting::Thread => Sighting::Thread,
        Sighting::Absent => Sighting::Absent,
    })
}

pub fn stable_start_time(pid: Pid) -> Result<u64, Error> {
    let start = start(pid).map_err(Error::system(pid))?.live();
    Ok(start.ok_or_else(|| Error::exited(pid))?.whole())
}

pub fn marker_of(pid: Pid, identity: Identity) -> io::Result<Marker> {
    Ok(Marker { pid, system: sys::system()?, identity, witness: None })
}

pub fn process_marker(pid: Pid) -> Result<Marker, Error> {
    let seen = observe(pid, Detail::Full).map_err(Error::system(pid))?.live();
    marker_of(pid, seen.ok_or_else(|| Error::exited(pid))?.identity).map_err(Error::system(pid))
}

/// The marker of our own child, for a caller who is about to pin it. Unlike `process_marker` this
/// never waits out a clock tick, which before Linux 6.9 would delay each command by up to 10 ms.
pub fn child_marker(child: Pid) -> io::Result<Marker> {
    let unique = Handle::open(child)?.live().map(|handle| handle.unique()).transpose()?.flatten();
    let status = sys::unless_refused(sys::status(child))?.and_then(Sighting::live);
    marker_of(child, Identity { start: status.and_then(|status| status.start), unique })
}

/// This process's marker, for which it holds a lock in `witness` from now on.
pub fn witnessed_marker(witness: &Path) -> Result<Marker, Error> {
    let marker = process_marker(Pid::current())?;
    let witness = sys::hold_witness(witness).map_err(Error::system(marker.pid))?;
    Ok(Marker { witness, ..marker })
}

/// The reason for a verdict, and the process itself if that reason is `Match`.
pub type Finding = (Reason, Option<Observed>);

fn judge<T>(
    sighting: Sighting<T>,
    live: impl FnOnce(T) -> io::Result<Finding>,
) -> io::Result<Finding> {
    match sighting {
        Sighting::Absent => Ok((Reason::Exited, None)),
        Sighting::Thread => Ok((Reason::Reused, None)),
        Sighting::Live(found) => live(found),
    }
}

fn find_marked(marker: &Marker, witness: Option<&Path>, detail: Detail) -> io::Result<Finding> {
    let here = sys::system()?;
    if let Some(reason) = verdict::elsewhere(&marker.system, &here) {
        let lock_state = match (witness, &marker.witness) {
            (Some(path), Some(witness)) if reason != Reason::Unreadable => {
                sys::ask_witness(path, witness)?
            }
            _ => LockState::Unknown,
        };
        return Ok((verdict::proven(marker, &here, lock_state).unwrap_or(reason), None));
    }
    find_here(marker.pid, marker.identity, verdict::same_boot(&marker.system, &here), detail)
}

/// Compares `recorded` with the process that has `pid` in our PID namespace.
pub fn find_here(
    pid: Pid,
    recorded: Identity,
    same_boot: bool,
    detail: Detail,
) -> io::Result<Finding> {
    let detail = if same_boot && recorded.unique.is_some() { detail } else { Detail::Full };
    judge(observe(pid, detail)?, |seen| {
        let reason = verdict::compare(sys::OS, same_boot, recorded, seen.identity);
        Ok((reason, (reason == Reason::Match).then_some(seen)))
    })
}

pub fn find(
    pid: Pid,
    record: Record,
    witness: Option<&Path>,
    detail: Detail,
) -> io::Result<Finding> {
    match record {
        Record::Marker(marker) if marker.pid == pid => find_marked(&marker, witness, detail),
        Record::Marker(_) | Record::Bad => Ok((Reason::BadMarker, None)),
        Record::Number(value) => {
            judge(start(pid)?, |start| Ok((start.judge(value, sys::boot_time)?, None)))
        }
        Record::Nothing => {
            let absent = match Handle::open(pid)? {
                Sighting::Live(handle) => handle.has_ended()?,
                other => matches!(other, Sighting::Absent),
            };
            Ok((if absent { Reason::Exited } else { Reason::NoMarker }, None))
        }
    }
}

pub fn check(pid: &Value<'_>, marker: &Value<'_>, witness: Option<&Path>) -> Verdict {
    let Some(pid) = pid.pid() else { return Verdict::INVALID_PID };
    Verdict::new(pid, find(pid, marker.record(), witness, Detail::Unique).map(|found| found.0))
}

/// The PID that a marker holds, for a caller who gave the marker alone.
pub fn pid_in(marker: &Value<'_>) -> Result<Pid, Verdict> {
    let bad = Verdict { pid: None, reason: Reason::BadMarker, cause: None };
    marker.marker().map(|marker| marker.pid).ok_or(bad)
}

/// `check` for a marker that is given alone.
pub fn check_alone(marker: &Value<'_>, witness: Option<&Path>) -> Verdict {
    pid_in(marker)
        .map_or_else(|bad| bad, |pid| check(&Value::Number(pid.get().into()), marker, witness))
}
