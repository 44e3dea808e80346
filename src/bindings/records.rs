//! PID files and tags.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;

use super::errors::os_error;
use super::process::Process;
use crate::process::pid_file::{self, HeldPidFile};
use crate::process::tags;
use crate::sys::lock;

/// A PID file that this process holds. Python keeps it until it is released.
#[pyclass(frozen, name = "_HeldPidFile", module = "hermes_procid._native")]
pub struct Held(Mutex<Option<HeldPidFile>>);

#[pymethods]
impl Held {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        Ok(Self(Mutex::new(Some(py.detach(|| HeldPidFile::acquire(&path))?))))
    }

    fn release(&self, py: Python<'_>) {
        let held = lock(&self.0).take();
        py.detach(|| held.map(HeldPidFile::release));
    }
}

/// The lock lasts until exit, even if the interpreter frees this object as it shuts down.
impl Drop for Held {
    fn drop(&mut self) {
        std::mem::forget(lock(&self.0).take());
    }
}

#[pyfunction]
pub fn _pid_file_holder(py: Python<'_>, path: PathBuf) -> PyResult<Option<Process>> {
    Ok(py.detach(|| pid_file::holder(&path))?.map(Process::from))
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
