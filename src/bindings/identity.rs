//! Start times, markers and verdicts.

use std::path::PathBuf;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use super::convert::{self, Any, value};
use crate::model::pid::Pid;
use crate::model::verdict::{self, State};
use crate::process::identity;

/// Alive, gone or unknown, and the reason.
#[pyclass(frozen, module = "hermes_procid")]
pub struct Verdict(pub verdict::Verdict);

#[pymethods]
impl Verdict {
    #[getter]
    fn alive(&self) -> bool {
        self.0.state() == State::Alive
    }

    #[getter]
    fn gone(&self) -> bool {
        self.0.state() == State::Gone
    }

    #[getter]
    fn unknown(&self) -> bool {
        self.0.state() == State::Unknown
    }

    #[getter]
    fn reason(&self) -> &'static str {
        self.0.reason.name()
    }

    fn __bool__(&self) -> PyResult<bool> {
        Err(PyTypeError::new_err("a Verdict has three states: test .alive, .gone or .unknown"))
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<Verdict {}: {}>", self.0.state().name(), self.reason())
    }
}

/// The kernel's own start value for `pid`, which no change of the clock moves.
#[pyfunction]
pub fn stable_start_time(pid: &Any<'_>) -> PyResult<u64> {
    let (py, pid) = (pid.py(), convert::pid(pid)?);
    Ok(py.detach(|| identity::stable_start_time(pid))?)
}

#[pyfunction]
pub fn _process_marker(
    py: Python<'_>,
    pid: Option<&Any<'_>>,
    witness: Option<PathBuf>,
) -> PyResult<String> {
    let pid = pid.map_or_else(|| Ok(Pid::current()), convert::pid)?;
    let marker = match witness {
        None => py.detach(|| identity::process_marker(pid)),
        Some(path) if pid == Pid::current() => py.detach(|| identity::witnessed_marker(&path)),
        Some(_) => {
            return Err(PyValueError::new_err(format!(
                "Only process {pid} itself can hold its witness."
            )));
        }
    };
    Ok(marker?.to_string())
}

#[pyfunction]
pub fn _check(pid: &Any<'_>, marker: &Any<'_>, witness: Option<PathBuf>) -> Verdict {
    let (py, pid, marker) = (pid.py(), value(pid), value(marker));
    Verdict(py.detach(|| identity::check(&pid, &marker, witness.as_deref())))
}

/// True only on proof of life: act on this. It is False on doubt too, so do not prune on False.
#[pyfunction]
pub fn is_same_process(pid: &Any<'_>, marker: &Any<'_>) -> bool {
    _check(pid, marker, None).alive()
}
