//! Start times, markers and verdicts.

use std::io;
use std::path::PathBuf;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use super::convert::{self, Any, value};
use crate::model::pid::Pid;
use crate::model::verdict::{self, Reason, State};
use crate::process::identity;

/// Alive, gone or unknown, and the reason.
#[pyclass(frozen, module = "hermes_procid")]
pub struct Verdict(pub verdict::Verdict);

type VerdictParts = (Option<i32>, String, Option<String>);

#[pymethods]
impl Verdict {
    /// True only on proof that the process is still there.
    #[getter]
    fn alive(&self) -> bool {
        self.0.state() == State::Alive
    }

    /// True only on proof that the process has ended.
    #[getter]
    fn gone(&self) -> bool {
        self.0.state() == State::Gone
    }

    /// True if neither could be proved.
    #[getter]
    fn unknown(&self) -> bool {
        self.0.state() == State::Unknown
    }

    /// One of the words "alive", "gone" and "unknown".
    #[getter]
    fn state(&self) -> &'static str {
        self.0.state().name()
    }

    /// Why, in one word, such as "match", "reused" or "other_namespace".
    #[getter]
    fn reason(&self) -> &'static str {
        self.0.reason.name()
    }

    fn __bool__(&self) -> PyResult<bool> {
        Err(PyTypeError::new_err("a Verdict has three states: test .alive, .gone or .unknown"))
    }

    fn __eq__(&self, other: &Self) -> bool {
        (self.0.pid, self.0.reason) == (other.0.pid, other.0.reason)
    }

    fn __hash__(&self) -> isize {
        (self.0.pid.map_or(0, Pid::get) as isize) << 4 | self.0.reason as isize
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Any<'py>, VerdictParts)> {
        let verdict::Verdict { pid, reason, cause } = &this.get().0;
        let parts =
            (pid.map(Pid::get), reason.name().into(), cause.as_ref().map(ToString::to_string));
        Ok((this.get_type().getattr("_restore")?, parts))
    }

    /// For pickle, so its name and arguments are a stored format.
    #[staticmethod]
    fn _restore(pid: Option<i32>, reason: &str, cause: Option<String>) -> PyResult<Self> {
        let unknown = || {
            PyValueError::new_err(format!("{} is no reason for a verdict", convert::quoted(reason)))
        };
        let (reason, cause) =
            (Reason::named(reason).ok_or_else(unknown)?, cause.map(io::Error::other));
        Ok(Self(verdict::Verdict { pid: pid.and_then(Pid::new), reason, cause }))
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<Verdict {}: {}>", self.0.state().name(), self.reason())
    }
}

#[pyfunction]
pub fn _stable_start_time(pid: &Any<'_>) -> PyResult<u64> {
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

#[pyfunction]
pub fn _check_alone(marker: &Any<'_>, witness: Option<PathBuf>) -> Verdict {
    let (py, marker) = (marker.py(), value(marker));
    Verdict(py.detach(|| identity::check_alone(&marker, witness.as_deref())))
}

/// `_check(...).alive`, without making a `Verdict` object.
#[pyfunction]
pub fn _is_same_process(pid: &Any<'_>, marker: &Any<'_>) -> bool {
    _check(pid, marker, None).alive()
}
