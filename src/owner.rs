//! Whom a watch or a supervisor follows.

use std::sync::Arc;

use crate::error::Error;
use crate::identity::{Detail, process_marker};
use crate::marker::Marker;
use crate::pid::Pid;
use crate::process::Process;
use crate::record::{Record, Value};
use crate::sys::{self, Handle};
use crate::tree::select;
use crate::verdict;

/// As the caller asked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Whom {
    Owner(Marker),
    /// The PID that our parent should have, if the caller knows it.
    Parent(Option<Pid>),
    /// The caller of `supervised()`, where its marker cannot be verified. It can be followed only
    /// if it is our parent.
    Caller(Pid),
}

/// As it is followed.
#[derive(Clone)]
pub enum Subject {
    Pinned(Arc<Process>),
    /// A parent that cannot be pinned: it is gone once we have another.
    Parent(Pid),
}

pub enum Lookup {
    Found(Subject),
    Gone,
    /// Why it cannot be followed.
    Unseen(String),
}

impl Whom {
    /// The error says what is wrong with the arguments.
    pub fn new(owner: &Value<'_>, parent_pid: &Value<'_>) -> Result<Self, &'static str> {
        match (owner.is_empty(), parent_pid) {
            (true, Value::Missing) => Ok(Self::Parent(None)),
            (false, Value::Missing) => owner.marker().map(Self::Owner).ok_or(
                "the owner must be a whole marker from process_marker(), not a PID or a start time",
            ),
            (false, _) => Err("give the owner or the parent's PID, not both"),
            // What `getppid` gives where the parent is outside the PID namespace.
            (true, pid) if pid.number() == Some(0.0) && matches!(sys::parent_pid(), Ok(None)) => {
                Ok(Self::Parent(None))
            }
            (true, pid) => match pid.pid() {
                Some(pid) => Ok(Self::Parent(Some(pid))),
                None => Err("the parent's PID must be a whole number from 1 to 2147483647"),
            },
        }
    }

    /// This process, as a supervisor that it starts can follow it.
    pub fn this_process() -> Self {
        let pid = Pid::current();
        let verifiable =
            |marker: &Marker| verdict::elsewhere(&marker.system, &marker.system).is_none();
        process_marker(pid).ok().filter(verifiable).map_or(Self::Caller(pid), Self::Owner)
    }

    pub fn look_up(self) -> Lookup {
        match self {
            Self::Owner(marker) => {
                match Process::from_record(marker.pid, Record::Marker(marker), Detail::Unique) {
                    Ok(process) => Lookup::Found(Subject::Pinned(process.into())),
                    Err(Error::Gone(_)) => Lookup::Gone,
                    Err(doubt) => Lookup::Unseen(doubt.to_string()),
                }
            }
            Self::Parent(expected) => look_up_parent(expected),
            Self::Caller(pid) if sys::parent_pid().is_ok_and(|parent| parent == Some(pid)) => {
                look_up_parent(Some(pid))
            }
            Self::Caller(pid) => Lookup::Unseen(format!(
                "Process {pid} cannot be identified on this system, and is not the parent."
            )),
        }
    }
}

fn look_up_parent(expected: Option<Pid>) -> Lookup {
    let parent = match sys::parent_pid() {
        Ok(Some(parent)) => expected.unwrap_or(parent),
        Ok(None) => {
            return Lookup::Unseen("The parent is outside this PID namespace (ppid 0).".into());
        }
        Err(error) => return Lookup::Unseen(format!("The parent's PID cannot be read: {error}.")),
    };
    let pinned = Process::open(parent, Detail::Unique);
    // Windows never updates a parent's PID, which may by now be dead, or a younger process's.
    let stale = cfg!(windows)
        && match (&pinned, Process::open(Pid::current(), Detail::Unique)) {
            (Ok(parent), Ok(this)) => !select::may_descend(&this.marker, &parent.marker),
            _ => matches!(pinned, Err(Error::Gone(_))),
        };
    match pinned {
        _ if stale && expected.is_none() => Lookup::Unseen("The parent had already ended.".into()),
        // Asked after the pinning, so that it was the parent that had the PID.
        _ if stale || Subject::Parent(parent).is_gone() => Lookup::Gone,
        Ok(process) => Lookup::Found(Subject::Pinned(process.into())),
        Err(Error::Gone(_)) => Lookup::Gone,
        Err(doubt) if cfg!(windows) => Lookup::Unseen(doubt.to_string()),
        Err(_) => Lookup::Found(Subject::Parent(parent)),
    }
}

impl Subject {
    /// False on doubt.
    pub fn is_gone(&self) -> bool {
        match self {
            Self::Pinned(process) => process.has_ended().unwrap_or(false),
            Self::Parent(pid) => sys::parent_pid().is_ok_and(|parent| parent != Some(*pid)),
        }
    }

    /// What a `Poller` can wait on.
    pub fn handle(&self) -> Option<&Handle> {
        match self {
            Self::Pinned(process) => process.handle().ok()?,
            Self::Parent(_) => None,
        }
    }
}
