//! The command line that starts the supervisor.

use std::env::consts::EXE_SUFFIX;
use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use super::convert::{self, Any};
use crate::identity::process_marker;
use crate::owner::Whom;
use crate::pid::Pid;
use crate::supervise::Plan;

/// The executable beside this module.
#[pyfunction]
pub fn _executable(py: Python<'_>) -> PyResult<OsString> {
    let module: PathBuf = py.import("hermes_procid._native")?.getattr("__file__")?.extract()?;
    let file = format!("{}{EXE_SUFFIX}", env!("CARGO_PKG_NAME"));
    Ok(std::path::absolute(module.with_file_name("bin").join(file))?.into())
}

/// An argv that runs `argv` under the native supervisor, to spawn or to exec.
///
/// Everything in `scope` is ended when the command exits or the owner is gone. By default the
/// owner is the process that makes this call.
#[pyfunction]
#[pyo3(signature = (argv, *, owner=None, parent_pid=None, grace=3.0, scope="tree"))]
pub fn supervised(
    argv: &Any<'_>,
    owner: Option<&Any<'_>>,
    parent_pid: Option<&Any<'_>>,
    grace: f64,
    scope: &str,
) -> PyResult<Vec<OsString>> {
    if argv.is_instance_of::<PyString>() || argv.is_instance_of::<PyBytes>() {
        return Err(PyTypeError::new_err("argv must be a list of arguments, not one string: no shell is used"));
    }
    let command: Vec<_> = argv.try_iter()?.map(|word| convert::os_string(&word?)).collect::<PyResult<_>>()?;
    if command.is_empty() {
        return Err(PyValueError::new_err("argv must name a command"));
    }
    let mut whom = convert::whom(owner, parent_pid)?;
    if whom == Whom::Parent(None) && parent_pid.is_none() {
        // Where we cannot be identified, the supervisor follows its parent.
        whom = argv.py().detach(|| process_marker(Pid::current())).map_or(whom, Whom::Owner);
    }
    let scope = scope.parse().map_err(PyValueError::new_err)?;
    let plan = Plan { command, whom, grace: convert::grace(grace)?, scope };
    Ok([_executable(argv.py())?].into_iter().chain(plan.arguments()).collect())
}
