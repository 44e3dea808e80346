//! `Process`. Its methods that take the caller's values are completed in _process.py.

use std::ffi::OsString;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::convert::{self, Any, value};
use super::errors::invalid_pid;
use super::report::TreeReport;
use super::watch::{self, Address, Watch};
use crate::model::marker::Marker;
use crate::model::pid::Pid;
use crate::process;
use crate::process::error::Error;
use crate::process::identity::{self, Detail};
use crate::process::owner::{Lookup, Subject};
use crate::process::tree::{self, Target};
use crate::sys::lock;
use crate::watch::Action;

/// Whoever has `pid` now. It never means another process, even after its PID is reused.
#[pyclass(frozen, weakref, module = "hermes_procid")]
pub struct Process {
    /// Holds no descriptor, so it outlasts `close`.
    identity: process::Process,
    /// `None` once it is closed. Locked only by a thread that is attached, so never across a fork.
    open: Mutex<Option<Arc<process::Process>>>,
}

impl From<process::Process> for Process {
    fn from(process: process::Process) -> Self {
        Self { identity: process.unpinned(), open: Mutex::new(Some(process.into())) }
    }
}

/// Lets another thread cut short the grace of a `_terminate_trees` that is under way.
#[pyclass(frozen, name = "_Hurry", module = "hermes_procid._native")]
pub struct Hurry(AtomicBool);

#[pymethods]
impl Hurry {
    #[new]
    fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn valid_pid(pid: &Any<'_>) -> PyResult<Pid> {
    value(pid).pid().ok_or_else(|| invalid_pid(pid.py(), convert::no_such_pid(pid)))
}

pub fn parse(marker: &str) -> PyResult<Marker> {
    let shown = convert::quoted(marker);
    marker.parse().map_err(|error| PyValueError::new_err(format!("{shown} is {error}")))
}

impl Process {
    fn get(&self) -> PyResult<Arc<process::Process>> {
        let closed =
            || PyValueError::new_err(format!("The Process object for {} is closed.", self.pid()));
        lock(&self.open).clone().ok_or_else(closed)
    }

    /// Opens its descriptor on first use, and again if other code has closed it.
    fn pinned(&self, py: Python<'_>) -> PyResult<Arc<process::Process>> {
        let process = self.get()?;
        if process.handle().is_some() {
            return Ok(process);
        }
        let pinned = Arc::new(self.or_doubt(py.detach(|| process.pinned()))?);
        lock(&self.open).iter_mut().for_each(|open| *open = pinned.clone());
        Ok(pinned)
    }

    fn or_doubt<T>(&self, result: io::Result<T>) -> PyResult<T> {
        Ok(result.map_err(Error::doubt(self.identity.pid()))?)
    }

    fn or_raise<T>(&self, result: io::Result<T>) -> PyResult<T> {
        Ok(result.map_err(Error::system(self.identity.pid()))?)
    }
}

#[pymethods]
impl Process {
    #[staticmethod]
    fn _open(pid: &Any<'_>) -> PyResult<Self> {
        let (py, pid) = (pid.py(), valid_pid(pid)?);
        Ok(py.detach(|| process::Process::open(pid, Detail::Full))?.into())
    }

    #[staticmethod]
    fn _from_record(pid: &Any<'_>, marker: &Any<'_>) -> PyResult<Self> {
        let (py, pid, record) = (pid.py(), valid_pid(pid)?, value(marker).record());
        Ok(py.detach(|| process::Process::from_record(pid, record, Detail::Full))?.into())
    }

    #[staticmethod]
    fn _from_marker_alone(marker: &Any<'_>) -> PyResult<Self> {
        let pid = identity::pid_in(&value(marker)).map_err(Error::from)?;
        Self::_from_record(pid.get().into_pyobject(marker.py())?.as_any(), marker)
    }

    /// For a marker that our own supervisor has reported. It is verified on first use.
    #[staticmethod]
    fn _reported(marker: &str) -> PyResult<Self> {
        Ok(process::Process::new(parse(marker)?, None).into())
    }

    /// For pickle, so its name and argument are a stored format.
    #[staticmethod]
    fn _restore(marker: &str) -> PyResult<Self> {
        Ok(process::Process::received(parse(marker)?).into())
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Any<'py>, (String,))> {
        Ok((this.get_type().getattr("_restore")?, (this.get().marker(),)))
    }

    /// Its PID, which another process may have once this one has ended.
    #[getter]
    fn pid(&self) -> i32 {
        self.identity.pid().get()
    }

    /// Its identity, as `process_marker` gives it.
    #[getter]
    fn marker(&self) -> String {
        self.identity.marker.to_string()
    }

    /// False once it has ended, also as a zombie. Doubt raises `UnverifiedProcessError`.
    fn is_alive(&self, py: Python<'_>) -> PyResult<bool> {
        let quick = lock(&self.open).as_ref().and_then(|it| Some(it.handle()?.has_ended()));
        Ok(!self.or_doubt(quick.map_or_else(|| self.pinned(py).map(|it| it.has_ended()), Ok)?)?)
    }

    fn _wait_gone(&self, py: Python<'_>, timeout: Option<&Any<'_>>) -> PyResult<bool> {
        let (process, deadline) = (self.pinned(py)?, convert::deadline(timeout)?);
        self.or_doubt(convert::interruptible(py, |check| process.wait_gone(deadline, check))?)
    }

    fn _watch(&self, py: Python<'_>, address: Address) -> PyResult<Watch> {
        let action = Action { notify: Some(watch::mailbox_at(address)), exit: None };
        watch::start(py, Lookup::Found(Subject::Pinned(self.pinned(py)?)), action)
    }

    /// It shares the descriptor, and stays open if this one is closed.
    fn _share(&self) -> PyResult<Self> {
        Ok(Self { identity: self.identity.unpinned(), open: Mutex::new(Some(self.get()?)) })
    }

    fn _is_stopped(&self, py: Python<'_>) -> bool {
        py.detach(|| self.identity.is_stopped())
    }

    fn _send_signal(&self, py: Python<'_>, sig: &Any<'_>) -> PyResult<bool> {
        // A number may also be 0, which only asks whether a signal could be sent.
        let sig = sig.extract().or_else(|_| convert::signal("sig", sig))?;
        let process = self.pinned(py)?;
        let sent = py.detach(|| process.signal(sig));
        py.check_signals()?;
        match sent {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                Err(PyValueError::new_err(format!("{sig} is not a signal that can be sent here.")))
            }
            sent => self.or_raise(sent),
        }
    }

    #[staticmethod]
    #[pyo3(signature = (roots, grace, stop_signal, spare, hurry = None))]
    fn _terminate_trees(
        roots: Vec<Py<Self>>,
        grace: &Any<'_>,
        stop_signal: Option<&Any<'_>>,
        spare: Vec<Py<Self>>,
        hurry: Option<&Hurry>,
    ) -> PyResult<TreeReport> {
        let (py, grace) = (grace.py(), convert::seconds("grace", grace)?);
        let roots = roots.iter().map(|root| root.get().get()).collect::<PyResult<Vec<_>>>()?;
        let stop_signal = stop_signal.map(|it| convert::signal("stop_signal", it)).transpose()?;
        let spared = Vec::from_iter(spare.iter().map(|spared| spared.get().identity.unpinned()));
        let report = convert::interruptible(py, |check| {
            let trees =
                Target::trees(roots.iter().map(|root| &**root).collect(), &spared, Some(grace));
            tree::terminate(Target { stop_signal, hurry: hurry.map(|it| &it.0), ..trees }, check)
        })?;
        let first = roots.first().map_or_else(Pid::current, |root| root.pid());
        Ok(TreeReport(report.map_err(Error::system(first))?))
    }

    fn _children(&self, py: Python<'_>, recursive: bool) -> PyResult<Vec<Self>> {
        let process = self.get()?;
        let found = self.or_raise(py.detach(|| process.descendants(recursive)))?;
        Ok(found.into_iter().map(Self::from).collect())
    }

    /// Its live parent. None if it has none in this PID namespace, or has ended itself.
    fn parent(&self, py: Python<'_>) -> PyResult<Option<Self>> {
        let process = self.get()?;
        Ok(self.or_raise(py.detach(|| process.parent()))?.map(Self::from))
    }

    /// The program's name, for a log.
    fn name(&self, py: Python<'_>) -> PyResult<OsString> {
        let process = self.get()?;
        let name = self.or_raise(py.detach(|| process.name()))?;
        Ok(name.ok_or_else(|| Error::exited(process.pid()))?)
    }

    /// Its arguments, as `os.fsdecode` gives them.
    fn cmdline(&self, py: Python<'_>) -> PyResult<Vec<OsString>> {
        let process = self.get()?;
        let arguments = self.or_raise(py.detach(|| process.cmdline()))?;
        Ok(arguments.ok_or_else(|| Error::exited(process.pid()))?)
    }

    /// Free the descriptor. Methods then raise `ValueError`; watches go on.
    fn close(&self) {
        lock(&self.open).take();
    }

    fn __enter__(this: Py<Self>) -> PyResult<Py<Self>> {
        this.get().get()?;
        Ok(this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.close();
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.identity == other.identity
    }

    fn __hash__(&self) -> isize {
        self.pid() as isize
    }

    fn __repr__(&self) -> String {
        format!("<Process {}{}>", self.pid(), if self.get().is_ok() { "" } else { " closed" })
    }
}
