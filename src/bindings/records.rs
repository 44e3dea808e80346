//! PID files and tags.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;

use super::convert::{self, Any};
use super::errors::{doubt, os_error};
use super::process::Process;
use crate::model::verdict::State;
use crate::process::pid_file::{self, Finding, HeldPidFile};
use crate::process::tags;
use crate::sys::lock;

/// The place for a PID file that this process holds. Python registers it while it is still empty,
/// so that an exception from a signal handler cannot come between taking the file and noting that.
#[pyclass(frozen, name = "_PidFileSlot", module = "hermes_procid._native")]
pub struct Slot(Mutex<Option<HeldPidFile>>);

#[pymethods]
impl Slot {
    #[new]
    fn new() -> Self {
        Self(Mutex::new(None))
    }

    fn acquire(&self, py: Python<'_>, path: PathBuf, timeout: Option<&Any<'_>>) -> PyResult<()> {
        let deadline = convert::deadline(timeout)?;
        let held = convert::interruptible(py, |check| {
            HeldPidFile::acquire_within(&path, deadline, check)
        })???;
        *lock(&self.0) = Some(held);
        Ok(())
    }

    /// False if it was empty.
    fn release(&self, py: Python<'_>) -> bool {
        let held = lock(&self.0).take();
        py.detach(|| held.map(HeldPidFile::release)).is_some()
    }
}

/// A slot that is not empty is freed only as the interpreter shuts down, or in a forked child.
impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(held) = lock(&self.0).take() {
            held.keep_until_exit();
        }
    }
}

#[pyfunction]
pub fn _pid_file_holder(py: Python<'_>, path: PathBuf) -> PyResult<Option<Process>> {
    let Finding { verdict, message, process } = py.detach(|| pid_file::holder(&path))?;
    match verdict.state() {
        State::Unknown => Err(doubt(py, message, verdict)),
        _ => Ok(process.map(Process::from)),
    }
}

#[pyfunction]
pub fn _tag_variable(tag: &[u8]) -> String {
    tags::variable_name(tag)
}

#[pyfunction]
pub fn _find_tagged(py: Python<'_>, variable: &str, orphaned: bool) -> PyResult<Vec<Process>> {
    let found = py.detach(|| tags::find(variable, orphaned));
    let found = found
        .map_err(|error| os_error(&error, format!("Processes cannot be searched: {error}")))?;
    Ok(found.into_iter().map(Process::from).collect())
}
