//! The process that a Python client has spawned on POSIX: a keeper, or a wrapper's front.

use std::sync::Mutex;

use pyo3::prelude::*;

use super::convert::{self, Any};
use crate::model::pid::Pid;
use crate::process::identity::child_marker;
use crate::process::reaper;
use crate::sys::posix::children::{self, Among};
use crate::sys::{self, lock};

/// Reaps a child and keeps its status in one step. In `subprocess`, an exception from a signal
/// handler can come between the two, or leave a lock held for ever.
#[pyclass(frozen, name = "_Child", module = "hermes_procid._native")]
pub struct Child {
    pid: Pid,
    /// Set once the PID is no longer ours to use.
    status: Mutex<Option<i64>>,
}

#[pymethods]
impl Child {
    #[new]
    fn new(pid: &Any<'_>) -> PyResult<Self> {
        Ok(Self { pid: convert::pid(pid)?, status: Mutex::default() })
    }

    /// As in `subprocess`, the status is 0 if other code has reaped the child.
    fn poll(&self) -> Option<i64> {
        // Another thread is in `wait`.
        let mut status = self.status.try_lock().ok()?;
        if status.is_some() {
            return *status;
        }
        if let Some((_, ending)) = children::ended(Among::Only(self.pid)) {
            children::reap(self.pid);
            *status = Some(ending.returncode());
        } else if !children::exists(Among::Only(self.pid)) {
            *status = Some(0);
        }
        *status
    }

    /// For a child that is exiting, and whose status is not needed. A signal may end it early.
    fn wait(&self, py: Python<'_>) {
        py.detach(|| {
            let mut status = lock(&self.status);
            if status.is_none() {
                children::await_and_reap(self.pid);
                *status = (!children::exists(Among::Only(self.pid))).then_some(0);
            }
        });
    }

    /// Continues it, in case someone has stopped it.
    fn wake(&self) {
        if let Ok(None) = self.status.try_lock().as_deref() {
            children::signal(Among::Only(self.pid), sys::CONT);
        }
    }
}

/// The marker of a child that has not been reaped. It may be a zombie.
#[pyfunction]
pub fn _child_marker(child: &Any<'_>) -> PyResult<String> {
    Ok(child_marker(convert::pid(child)?)?.to_string())
}

/// For a forked command: where the system can, it is killed when its parent dies.
#[pyfunction]
pub fn _die_with_parent() {
    sys::die_with_parent();
}

#[pyfunction]
pub fn _reap_later(child: &Any<'_>) -> PyResult<()> {
    let (py, child) = (child.py(), convert::pid(child)?);
    Ok(py.detach(|| reaper::reap_later(child))?)
}

#[pyfunction]
pub fn _has_left_over_memory(py: Python<'_>, keeper: &str) -> bool {
    let Ok(keeper) = keeper.parse() else { return false };
    py.detach(|| reaper::has_left_over_memory(&keeper))
}

#[pyfunction]
pub fn _reap_ended(py: Python<'_>) {
    py.detach(reaper::reap_ended);
}
