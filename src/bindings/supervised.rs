//! The options that start the supervisor.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::convert::{self, Any};
use crate::identity::process_marker;
use crate::owner::Whom;
use crate::pid::Pid;
use crate::supervise::Scope;

#[pyfunction]
pub fn _supervisor_options(
    py: Python<'_>,
    owner: Option<&Any<'_>>,
    parent_pid: Option<&Any<'_>>,
    grace: f64,
    scope: &str,
) -> PyResult<Vec<String>> {
    let mut whom = convert::whom(owner, parent_pid)?;
    if whom == Whom::Parent(None) && parent_pid.is_none() {
        // Where we cannot be identified, the supervisor follows its parent.
        whom = py.detach(|| process_marker(Pid::current())).map_or(whom, Whom::Owner);
    }
    convert::grace(grace)?;
    scope.parse::<Scope>().map_err(PyValueError::new_err)?;
    let mut options = match whom {
        Whom::Owner(marker) => vec!["--owner".into(), marker.to_string()],
        Whom::Parent(Some(pid)) => vec!["--parent-pid".into(), pid.to_string()],
        Whom::Parent(None) => Vec::new(),
    };
    options.extend(["--grace".into(), grace.to_string(), "--scope".into(), scope.into()]);
    Ok(options)
}
