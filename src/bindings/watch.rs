//! Watches, and the mailboxes from which Python threads take their callbacks.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::convert::{self, Any};
use crate::process::owner::Lookup;
use crate::watch::{self, Action};

/// Follows a process until it is gone or `cancel` is called, whether or not this object is kept.
#[pyclass(frozen, weakref, module = "hermes_procid")]
pub struct Watch(Arc<watch::Watch>);

#[pymethods]
impl Watch {
    /// True until it fires or is cancelled. False in a forked child.
    #[getter]
    fn active(&self) -> bool {
        self.0.is_active()
    }

    #[getter]
    fn fired(&self) -> bool {
        self.0.has_fired()
    }

    /// Wait while it is active, for at most `timeout` seconds, and return `fired`.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        let deadline = convert::deadline(timeout)?;
        Ok(convert::interruptible(py, |interrupt| self.0.wait(deadline, interrupt))??)
    }

    /// Stop watching, and call off a forced exit that is pending.
    fn cancel(&self, py: Python<'_>) {
        py.detach(|| self.0.cancel());
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) {
        self.cancel(py);
    }

    fn __repr__(&self) -> String {
        let inactive = if self.fired() { "fired" } else { "inactive" };
        format!("<Watch {}>", if self.active() { "active" } else { inactive })
    }
}

#[pyclass(frozen, name = "_Mailbox", module = "hermes_procid._native")]
pub struct Mailbox(Arc<watch::Mailbox>);

#[pymethods]
impl Mailbox {
    #[new]
    fn new() -> Self {
        Self(Arc::default())
    }

    /// For a watch that could not be started.
    fn withdraw(&self, token: u64) {
        self.0.post(token, false);
    }

    fn take(&self, py: Python<'_>) -> (u64, bool) {
        py.detach(|| self.0.take())
    }
}

/// Where a watch posts its one letter.
pub type Address = (Py<Mailbox>, u64);

pub fn start(
    py: Python<'_>,
    lookup: Lookup,
    address: Option<Address>,
    exit: Option<(Duration, i32)>,
) -> PyResult<Watch> {
    let notify = address.map(|(mailbox, token)| (mailbox.get().0.clone(), token));
    Ok(Watch(py.detach(|| watch::Watch::start(lookup, Action { notify, exit }))?))
}

/// Returns the watch and, if it is inactive, why.
#[pyfunction]
pub fn _watch_owner(
    py: Python<'_>,
    address: Option<Address>,
    owner: Option<&Any<'_>>,
    parent_pid: Option<&Any<'_>>,
    grace: Option<f64>,
    exit_code: i32,
) -> PyResult<(Watch, Option<String>)> {
    let owner_spec = convert::owner_spec(owner, parent_pid)?;
    let grace = grace.map(|grace| convert::seconds("grace", grace)).transpose()?;
    let grace = grace.or(address.is_none().then_some(Duration::ZERO));
    let lookup = py.detach(|| owner_spec.look_up());
    let unseen = if let Lookup::Unseen(why) = &lookup { Some(why.clone()) } else { None };
    Ok((start(py, lookup, address, grace.map(|grace| (grace, exit_code)))?, unseen))
}
