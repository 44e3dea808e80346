//! One process of a tree that is being ended, and what it has been sent.
//!
//! A member holds no descriptor. Each step opens one, which verifies the member's identity.

use std::collections::BTreeSet;
use std::io;

use crate::model::facts::Status;
use crate::model::kinship::{FAST_FORKER, Stage};
use crate::model::pid::Pid;
use crate::process::{Process, Relative};
use crate::sys::{self, unless_refused};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Only walked through: the caller, and what is outside the target's filter.
    Bystander,
    /// We send it TERM, and KILL after the grace.
    Plain,
    /// A keeper that has not been asked about its supervisor yet.
    NewKeeper,
    /// The keeper of the supervisor that has this number. It is never signalled, and exits by itself.
    Keeper(usize),
    /// The front or the relay of the supervisor that has this number. Likewise.
    Wrapper(usize),
    /// It is below a keeper, which ends it.
    Delegated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Alive,
    Ended,
    /// It refuses KILL, or outlasts it.
    GivenUp,
}

pub struct Member {
    pub process: Process,
    pub name: String,
    pub is_root: bool,
    /// As of the last walk. `None` if it is hidden.
    pub status: Option<Status>,
    pub role: Role,
    pub stage: Stage,
    pub life: Life,
    /// The grace period in which it is asked to end.
    pub period: usize,
    /// Its request to end, in the place of TERM.
    pub stop_signal: Option<i32>,
    /// The grace period of its descendants. That is a later one if it has a stop signal.
    pub childrens_period: usize,
    /// The number of the supervisor that it is below.
    pub supervisor: Option<usize>,
    /// It is the parent of a root, and is not in the tree itself.
    pub is_outside: bool,
    /// Whether it is a keeper has been settled, so it is not tried again.
    pub is_examined: bool,
    /// Its children are not listed any more.
    pub is_closed: bool,
    /// The PIDs that were listed as its children at the last walk.
    pub children: BTreeSet<Pid>,
    /// How many of those were alive, and less than a second old.
    pub young_children: usize,
}

impl Member {
    pub fn new((process, status): Relative, period: usize, stage: Stage) -> Self {
        Self {
            process,
            name: String::new(),
            is_root: false,
            status,
            role: Role::Bystander,
            stage,
            life: Life::Alive,
            period,
            stop_signal: None,
            childrens_period: period,
            supervisor: None,
            is_outside: false,
            is_examined: false,
            is_closed: false,
            children: BTreeSet::new(),
            young_children: 0,
        }
    }

    pub fn pid(&self) -> Pid {
        self.process.pid()
    }

    /// Whether the call still waits for its end.
    pub fn is_pending(&self) -> bool {
        self.life == Life::Alive && !matches!(self.role, Role::Bystander | Role::Delegated)
    }

    /// It is the parent of a root, and has no part in ending that root's tree.
    pub fn is_unrelated_keeper(&self) -> bool {
        self.is_outside && self.role == Role::Bystander
    }

    pub fn is_stopped(&self) -> bool {
        self.status.is_some_and(|status| status.stopped)
    }

    pub fn is_forking_fast(&self) -> bool {
        self.young_children >= FAST_FORKER
    }

    /// Asks the kernel unless that is known. False if the kernel will not say.
    pub fn has_ended(&self) -> io::Result<bool> {
        Ok(self.life == Life::Ended || unless_refused(self.process.has_ended())? == Some(true))
    }

    /// Asks the kernel with signal 0, which is not delivered.
    pub fn may_be_signalled(&self) -> bool {
        !matches!(unless_refused(self.process.signal(0)), Ok(None))
    }

    /// Whether it was delivered. `None` if we may not signal it.
    pub fn signal(&mut self, signal: i32) -> io::Result<Option<bool>> {
        // On Windows a handle keeps the PID from reuse, so the member's orphans can be found by it.
        let ends_it = signal == sys::TERM || signal == sys::KILL;
        if cfg!(windows) && ends_it && self.process.handle().is_none() {
            let pinned = unless_refused(self.process.pinned())?;
            if let Some(pinned) = pinned {
                self.process = pinned;
            }
        }
        unless_refused(self.process.signal(signal))
    }

    /// The status is corrected here, since no walk reads it again once the member is an orphan.
    pub fn resume(&mut self) -> io::Result<()> {
        self.signal(sys::CONT)?;
        if let Some(status) = &mut self.status {
            status.stopped = false;
        }
        Ok(())
    }
}
