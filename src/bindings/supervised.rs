//! The options that start the supervisor.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::convert::{self, Any};
use crate::process::owner::OwnerSpec;
use crate::supervise::Scope;

#[pyfunction]
pub fn _supervisor_options(
    py: Python<'_>,
    owner: Option<&Any<'_>>,
    parent_pid: Option<&Any<'_>>,
    grace: f64,
    scope: &str,
    linger: f64,
) -> PyResult<Vec<String>> {
    let mut owner_spec = convert::owner_spec(owner, parent_pid)?;
    if owner_spec == OwnerSpec::Parent(None) && parent_pid.is_none() {
        owner_spec = py.detach(OwnerSpec::this_process);
    }
    convert::seconds("grace", grace)?;
    convert::seconds("linger", linger)?;
    scope.parse::<Scope>().map_err(PyValueError::new_err)?;
    let mut options = match owner_spec {
        OwnerSpec::Owner(marker) => vec!["--owner".into(), marker.to_string()],
        OwnerSpec::Parent(Some(pid)) => vec!["--parent-pid".into(), pid.to_string()],
        OwnerSpec::Caller(pid) => vec!["--caller".into(), pid.to_string()],
        OwnerSpec::Parent(None) => Vec::new(),
    };
    options.extend(["--grace".into(), grace.to_string(), "--scope".into(), scope.into()]);
    options.extend(["--linger".into(), linger.to_string()]);
    Ok(options)
}
