//! Makes markers and checks them: looks at a PID, and puts what it sees to the rules.

use std::io;
use std::path::Path;

use crate::error::Error;
use crate::facts::{Identity, Sighting, Status, Testimony};
use crate::marker::Marker;
use crate::number::Start;
use crate::pid::Pid;
use crate::record::{Record, Value};
use crate::sys::{self, Handle};
use crate::verdict::{self, Reason, Verdict};

/// One process, which was alive after all of this was read.
pub struct Observed {
    pub handle: Handle,
    pub identity: Identity,
    /// `None` if it was not asked for, or is hidden.
    pub status: Option<Status>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Nothing more, if there is a unique number.
    Unique,
    /// The start too, as a marker that leaves this process needs.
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
        // Or the next holder of the PID could start in the same tick, and look the same.
        sys::outlast_start(start);
    }
    if handle.has_ended()? {
        return Ok(Sighting::Absent);
    }
    let status = match read {
        // A unique number makes up for a hidden entry. A shortage is no reason for a weaker answer.
        Err(error) if unique.is_none() || !is_refusal(&error) => return Err(error),
        read => read.unwrap_or(None),
    };
    if start.or(unique).is_none() {
        return Err(no_start());
    }
    Ok(Sighting::Live(Observed { handle, identity: Identity { start, unique }, status }))
}

/// The system will not say or do that, and would not on another try.
pub fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Other)
}

fn no_start() -> io::Error {
    io::Error::other("its start cannot be read")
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
        let testimony = match (witness, &marker.witness) {
            (Some(path), Some(witness)) if reason != Reason::Unreadable => {
                sys::ask_witness(path, witness)?
            }
            _ => Testimony::Silent,
        };
        return Ok((verdict::proven(marker, &here, testimony).unwrap_or(reason), None));
    }
    let same_boot = verdict::same_boot(&marker.system, &here);
    let detail = if same_boot && marker.identity.unique.is_some() { detail } else { Detail::Full };
    judge(observe(marker.pid, detail)?, |seen| {
        let reason = verdict::compare(here.os, same_boot, marker.identity, seen.identity);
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
