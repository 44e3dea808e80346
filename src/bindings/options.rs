//! Checks the options of a supervisor, and turns them into words for its command line.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::convert::{self, Any, value};
use crate::model::size;
use crate::process::owner::OwnerSpec;
use crate::supervise::plan;

#[pyfunction]
pub fn _owner_options(owner: &Any<'_>, parent_pid: &Any<'_>) -> PyResult<Vec<String>> {
    let (py, owner, parent_pid) = (owner.py(), value(owner), value(parent_pid));
    let owner = py.detach(|| OwnerSpec::for_supervisor(&owner, &parent_pid));
    Ok(plan::owner_options(owner.map_err(PyValueError::new_err)?))
}

#[pyfunction]
pub fn _seconds_word(name: &str, seconds: &Any<'_>) -> PyResult<String> {
    Ok(convert::seconds(name, seconds)?.as_secs_f64().to_string())
}

#[pyfunction]
pub fn _signal_word(name: &str, signal: &Any<'_>) -> PyResult<String> {
    Ok(convert::signal(name, signal)?.to_string())
}

/// The number of bytes.
#[pyfunction]
pub fn _size(name: &str, text: &str) -> PyResult<u64> {
    size::parse(text).map_err(|rule| PyValueError::new_err(format!("{name} {rule}")))
}
