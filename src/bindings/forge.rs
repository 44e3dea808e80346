//! Markers taken apart and altered, for `hermes_procid.testing` and our own tests.

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::convert::{self, Any};
use crate::model::facts::{INITIAL_NAMESPACE, Os, TICK};
use crate::model::marker::{BadMarker, Marker};
use crate::model::record::Record;
use crate::process::identity;

/// A marker for the live `pid` on which `check` gives `reason`.
#[pyfunction]
pub fn _forge_marker(pid: &Any<'_>, reason: &str) -> PyResult<String> {
    let (py, pid) = (pid.py(), convert::pid(pid)?);
    let mut marker = py.detach(|| identity::process_marker(pid))?;
    let Marker { system, identity, .. } = &mut marker;
    let change = |part: &mut Option<u64>| *part = part.map(|number| number ^ 1);
    match reason {
        "reused" => {
            identity.start =
                identity.start.map(|start| start.checked_sub(TICK).unwrap_or(start + TICK));
            change(&mut identity.unique);
        }
        "rebooted" => {
            change(&mut system.boot);
            system.namespace = Some(INITIAL_NAMESPACE);
        }
        "other_namespace" => change(&mut system.namespace),
        "other_system" => system.os = if system.os == Os::Linux { Os::MacOs } else { Os::Linux },
        _ => {
            let message = format!(
                "the reason must be reused, rebooted, other_namespace or other_system, not {}",
                super::convert::quoted(reason)
            );
            return Err(PyValueError::new_err(message));
        }
    }
    let (found, _) = identity::find(pid, Record::Marker(marker), None, identity::Detail::Full)?;
    if found.name() != reason {
        let message = format!(
            "No marker can be {reason} on this system: run `hermes-procid doctor` to see what it lacks."
        );
        return Err(PyOSError::new_err(message));
    }
    Ok(marker.to_string())
}

#[pyfunction]
pub fn _marker_parts<'py>(marker: &Any<'py>) -> PyResult<Bound<'py, PyDict>> {
    let parts = PyDict::new(marker.py());
    let marker = convert::value(marker).marker();
    let Marker { pid, system, identity, witness } =
        marker.ok_or_else(|| PyValueError::new_err(BadMarker.to_string()))?;
    parts.set_item("pid", pid.get())?;
    parts.set_item("os", format!("{:?}", system.os).to_lowercase())?;
    parts.set_item("start", identity.start)?;
    parts.set_item("unique", identity.unique)?;
    parts.set_item("machine", system.machine)?;
    parts.set_item("boot", system.boot)?;
    parts.set_item("namespace", system.namespace)?;
    parts.set_item(
        "witness",
        witness.map(|witness| (witness.file, witness.offset, witness.local)),
    )?;
    Ok(parts)
}
