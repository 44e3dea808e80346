//! The owner: the process whose death a watch or a supervisor waits for.

use std::sync::Arc;

use crate::model::facts::Parent;
use crate::model::marker::Marker;
use crate::model::pid::Pid;
use crate::model::record::{Record, Value};
use crate::model::verdict;
use crate::process::Process;
use crate::process::error::Error;
use crate::process::identity::{Detail, process_marker};
use crate::sys::{self, Handle};

/// The owner as the caller named it, before it is looked up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnerSpec {
    Owner(Marker),
    /// The PID that our parent should have, if the caller knows it.
    Parent(Option<Pid>),
    /// The caller of `supervised()`, where its marker cannot be verified. It can be followed only
    /// if it is our parent.
    Caller(Pid),
    /// A daemon's command has no owner.
    Nobody,
}

/// A process that has been looked up, and can be followed.
pub enum Subject {
    Pinned(Arc<Process>),
    /// A parent that cannot be pinned: it is gone once we have another.
    Parent(Pid),
}

pub enum Lookup {
    Found(Subject),
    Gone,
    /// It may be alive, but cannot be followed. The text says why.
    Unseen(String),
}

impl OwnerSpec {
    /// The error says what is wrong with the arguments.
    pub fn new(owner: &Value<'_>, parent_pid: &Value<'_>) -> Result<Self, &'static str> {
        match (owner.is_empty(), parent_pid) {
            (true, Value::Missing) => Ok(Self::Parent(None)),
            (false, Value::Missing) => owner.marker().map(Self::Owner).ok_or(
                "the owner must be a whole marker from process_marker(), not a PID or a start time",
            ),
            (false, _) => Err("give the owner or the parent's PID, not both"),
            // A caller who passes on `getppid()` gives 0 if the parent is outside the PID namespace.
            (true, pid)
                if pid.number() == Some(0.0) && matches!(sys::parent(), Ok(Parent::Outside)) =>
            {
                Ok(Self::Parent(None))
            }
            (true, pid) => match pid.pid() {
                Some(pid) => Ok(Self::Parent(Some(pid))),
                None => Err("the parent's PID must be a whole number from 1 to 2147483647"),
            },
        }
    }

    /// Like `new`, for the caller of a supervisor: with neither value, the owner is this process.
    pub fn for_supervisor(owner: &Value<'_>, parent_pid: &Value<'_>) -> Result<Self, &'static str> {
        match owner.is_empty() && *parent_pid == Value::Missing {
            true => Ok(Self::this_process()),
            false => Self::new(owner, parent_pid),
        }
    }

    fn this_process() -> Self {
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
            Self::Nobody => Lookup::Unseen("It has no owner.".into()),
            Self::Parent(expected) => look_up_parent(expected),
            Self::Caller(pid) if sys::parent().is_ok_and(|parent| parent == Parent::Is(pid)) => {
                look_up_parent(Some(pid))
            }
            Self::Caller(pid) => Lookup::Unseen(format!(
                "Process {pid} cannot be identified on this system, and is not the parent."
            )),
        }
    }
}

/// On Windows a venv's launcher is not taken for the parent, unless the caller has named it.
fn current_parent(_named: Option<Pid>) -> std::io::Result<Parent> {
    #[cfg(windows)]
    return sys::parent_or_launcher(_named);
    #[cfg(unix)]
    sys::parent()
}

fn look_up_parent(expected: Option<Pid>) -> Lookup {
    let parent = match current_parent(expected) {
        Ok(Parent::Is(parent)) => expected.unwrap_or(parent),
        Ok(Parent::Ended) if expected.is_some() => return Lookup::Gone,
        Ok(Parent::Ended) => return Lookup::Unseen("The parent had already ended.".into()),
        Ok(Parent::Outside) => {
            return Lookup::Unseen("The parent is outside this PID namespace (ppid 0).".into());
        }
        Err(error) => return Lookup::Unseen(format!("The parent's PID cannot be read: {error}.")),
    };
    match Process::open(parent, Detail::Unique) {
        // If that PID is still our parent's after the pinning, it was the parent that we pinned.
        _ if Subject::Parent(parent).is_gone() => Lookup::Gone,
        Ok(process) => Lookup::Found(Subject::Pinned(process.into())),
        Err(Error::Gone(_)) => Lookup::Gone,
        Err(_) => Lookup::Found(Subject::Parent(parent)),
    }
}

impl Subject {
    pub fn pid(&self) -> Pid {
        match self {
            Self::Pinned(process) => process.pid(),
            Self::Parent(pid) => *pid,
        }
    }

    /// Whether there is proof that the process has ended. False on doubt.
    pub fn is_gone(&self) -> bool {
        match self {
            Self::Pinned(process) => process.has_ended().unwrap_or(false),
            Self::Parent(pid) => current_parent(Some(*pid)).is_ok_and(|it| it != Parent::Is(*pid)),
        }
    }

    /// What a `Poller` can wait on.
    pub fn handle(&self) -> Option<&Handle> {
        match self {
            Self::Pinned(process) => process.handle(),
            Self::Parent(_) => None,
        }
    }
}
