//! Watches, and the mailboxes from which Python threads take their callbacks.

use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::convert::{self, Any, value};
use crate::process::owner::{Lookup, OwnerSpec};
use crate::watch::{self, Action};

/// Follows a process until it is gone or `cancel` is called, even if this object is dropped.
#[pyclass(frozen, weakref, module = "hermes_procid")]
pub struct Watch(Arc<watch::Watch>);

#[pymethods]
impl Watch {
    /// True until it fires or is cancelled. False in a forked child.
    #[getter]
    fn active(&self) -> bool {
        self.0.is_active()
    }

    /// True once the watch has seen that the process is gone.
    #[getter]
    fn fired(&self) -> bool {
        self.0.has_fired()
    }

    fn _wait(&self, py: Python<'_>, timeout: Option<&Any<'_>>) -> PyResult<bool> {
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

    /// Posts the message of a watch that could not be started, so that its reader stops waiting.
    fn withdraw(&self, token: u64) {
        self.0.post(token, false);
    }

    fn take(&self, py: Python<'_>) -> (u64, bool) {
        py.detach(|| self.0.take())
    }
}

/// The mailbox to which a watch posts its one message, and the token that identifies it there.
pub type Address = (Py<Mailbox>, u64);

pub fn mailbox_at((mailbox, token): Address) -> (Arc<watch::Mailbox>, u64) {
    (mailbox.get().0.clone(), token)
}

pub fn start(py: Python<'_>, lookup: Lookup, action: Action) -> PyResult<Watch> {
    Ok(Watch(py.detach(|| watch::Watch::start(lookup, action))?))
}

/// Returns the watch and, if it is inactive, why.
#[pyfunction]
pub fn _watch_owner(
    address: Option<Address>,
    owner: &Any<'_>,
    parent_pid: &Any<'_>,
    grace: Option<&Any<'_>>,
    exit_code: i32,
    tree: bool,
) -> PyResult<(Watch, Option<String>)> {
    let py = owner.py();
    let owner = OwnerSpec::new(&value(owner), &value(parent_pid)).map_err(PyValueError::new_err)?;
    let grace = grace.map(|grace| convert::seconds("grace", grace)).transpose()?;
    let action = Action::for_owner(address.map(mailbox_at), grace, exit_code, tree);
    let lookup = py.detach(|| owner.look_up());
    let unseen = if let Lookup::Unseen(why) = &lookup { Some(why.clone()) } else { None };
    Ok((start(py, lookup, action)?, unseen))
}
