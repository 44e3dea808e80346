//! From our errors to Python's exceptions.

use std::io;

use pyo3::exceptions::{PyOSError, PyProcessLookupError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyType};

use super::identity::Verdict;
use crate::model::pid::Pid;
use crate::model::verdict;
use crate::process::error::Error;
use crate::process::pid_file::PidFileError;

pyo3::create_exception!(
    hermes_procid,
    UnverifiedProcessError,
    PyOSError,
    "The process may or may not be the one that was meant. `verdict` says why."
);

pyo3::create_exception!(
    hermes_procid,
    AlreadyRunningError,
    PyOSError,
    "Another process holds the PID file. `pid` is its PID, or None if that is not known here."
);

/// The same in every C library that Python is built on.
const ESRCH: i32 = 3;
const EACCES: i32 = 13;
const EEXIST: i32 = 17;

/// `OSError` picks its subclass by the number.
pub fn os_error(source: &io::Error, message: String) -> PyErr {
    match (source.raw_os_error(), source.kind()) {
        (Some(code), _) if cfg!(windows) => PyOSError::new_err((0, message, None::<()>, code)),
        (Some(code), _) => PyOSError::new_err((code, message)),
        (None, io::ErrorKind::PermissionDenied) => PyOSError::new_err((EACCES, message)),
        (None, _) => PyOSError::new_err(message),
    }
}

/// An `UnverifiedProcessError`.
pub fn doubt(py: Python<'_>, message: String, verdict: verdict::Verdict) -> PyErr {
    let kind = py.get_type::<UnverifiedProcessError>();
    unverified(&kind, message, verdict).unwrap_or_else(|failure| failure)
}

fn unverified(
    kind: &Bound<'_, PyType>,
    message: String,
    verdict: verdict::Verdict,
) -> PyResult<PyErr> {
    let code = verdict.cause.as_ref().and_then(io::Error::raw_os_error).filter(|_| cfg!(unix));
    let error = match code {
        Some(code) => kind.call1((code, message))?,
        None => kind.call1((message,))?,
    };
    error.setattr("verdict", Verdict(verdict))?;
    Ok(PyErr::from_value(error))
}

/// For an impossible PID. That is a `ValueError` in every other call, and for a `Process` it is also
/// a verdict short of `match`.
pub fn invalid_pid_error(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static BOTH: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let make = || {
        let bases = (py.get_type::<UnverifiedProcessError>(), py.get_type::<PyValueError>());
        let members = PyDict::new(py);
        members.set_item("__module__", "hermes_procid._native")?;
        members.set_item("__doc__", "No process can have the PID that was given to `Process`.")?;
        PyResult::Ok(py.get_type::<PyType>().call1(("InvalidPidError", bases, members))?.extract()?)
    };
    Ok(BOTH.get_or_try_init(py, make)?.bind(py))
}

pub fn invalid_pid(py: Python<'_>, message: String) -> PyErr {
    let error =
        invalid_pid_error(py).and_then(|it| unverified(it, message, verdict::Verdict::INVALID_PID));
    error.unwrap_or_else(|failure| failure)
}

impl From<PidFileError> for PyErr {
    fn from(error: PidFileError) -> Self {
        let message = error.to_string();
        match error {
            PidFileError::Process(error) => error.into(),
            PidFileError::File { source, .. } => os_error(&source, message),
            PidFileError::Taken { pid, .. } => Python::attach(|py| {
                let error = AlreadyRunningError::new_err((EEXIST, message));
                error.value(py).setattr("pid", pid.map(Pid::get)).err().unwrap_or(error)
            }),
        }
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Gone(_) => PyProcessLookupError::new_err((ESRCH, message)),
            Error::System { source, .. } => os_error(&source, message),
            Error::Unverified(verdict) => Python::attach(|py| doubt(py, message, verdict)),
        }
    }
}
