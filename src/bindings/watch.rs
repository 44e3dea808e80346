//! Watches, and the mailboxes from which Python threads take their callbacks.

use std::ffi::CString;
use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::{PyRuntimeWarning, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::convert::{self, Any};
use crate::owner::Lookup;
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
        Ok(convert::interruptible(py, |pause| self.0.wait(deadline, pause))??)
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

    fn take(&self, py: Python<'_>) -> (u64, bool) {
        py.detach(|| self.0.take())
    }
}

/// Imported on first use, since `threading` alone costs more than all the rest of our import.
pub fn callbacks(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import("hermes_procid._callbacks")
}

/// `courier` names the function in `_callbacks` that finds a thread for the callback.
pub fn start(
    py: Python<'_>,
    lookup: Lookup,
    callback: Option<(&Any<'_>, &str)>,
    exit: Option<(Duration, i32)>,
) -> PyResult<Watch> {
    let mut notify = None;
    if let Some((callback, courier)) = callback {
        if !callback.is_callable() {
            return Err(PyTypeError::new_err(format!("the callback must be callable, not {callback:?}")));
        }
        let (mailbox, token): (Py<Mailbox>, u64) = callbacks(py)?.call_method1(courier, (callback,))?.extract()?;
        notify = Some((mailbox.get().0.clone(), token));
    }
    Ok(Watch(py.detach(|| watch::Watch::start(lookup, Action { notify, exit }))?))
}

/// End this process, or call `callback` on a background thread, when its owner or parent is gone.
///
/// With a callback, the process is ended only if `grace` is given, that many seconds later.
#[pyfunction]
#[pyo3(signature = (callback=None, *, owner=None, parent_pid=None, grace=None, exit_code=0))]
pub fn getppid_watch(
    py: Python<'_>,
    callback: Option<&Any<'_>>,
    owner: Option<&Any<'_>>,
    parent_pid: Option<&Any<'_>>,
    grace: Option<f64>,
    exit_code: i32,
) -> PyResult<Watch> {
    let whom = convert::whom(owner, parent_pid)?;
    let grace = grace.map(convert::grace).transpose()?;
    let exit = grace.or(callback.is_none().then_some(Duration::ZERO)).map(|grace| (grace, exit_code));
    let lookup = py.detach(|| whom.look_up());
    if let Lookup::Unseen(why) = &lookup {
        let message = CString::new(format!("getppid_watch is inactive. {why}"))?;
        PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &message, 1)?;
    }
    start(py, lookup, callback.map(|callback| (callback, "on_own_thread")), exit)
}
