//! `Process` and `TreeReport`.

use std::ffi::OsString;
use std::io;
use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::convert::{self, Any};
use super::errors::invalid_pid;
use super::watch::{self, Address, Watch};
use crate::model::pid::Pid;
use crate::process;
use crate::process::error::Error;
use crate::process::identity::Detail;
use crate::process::owner::{Lookup, Subject};
use crate::process::tree::{self, Report, Target};
use crate::sys::lock;

/// Whoever has `pid` now. The object never means another process, even after its PID is reused.
#[pyclass(frozen, weakref, module = "hermes_procid")]
pub struct Process {
    /// Never pinned: the identity outlasts `close`.
    identity: process::Process,
    /// Locked only with the GIL held, so never across a fork.
    open: Mutex<Option<Arc<process::Process>>>,
}

impl From<process::Process> for Process {
    fn from(process: process::Process) -> Self {
        Self { identity: process.unpinned(), open: Mutex::new(Some(process.into())) }
    }
}

fn valid_pid(pid: &Any<'_>) -> PyResult<Pid> {
    convert::pid(pid).map_err(|error| invalid_pid(pid.py(), error.value(pid.py()).to_string()))
}

impl Process {
    fn get(&self) -> PyResult<Arc<process::Process>> {
        let closed =
            || PyValueError::new_err(format!("The Process object for {} is closed.", self.pid()));
        lock(&self.open).clone().ok_or_else(closed)
    }

    /// Pins it if this is its first use. A failure to do so is doubt.
    fn pinned(&self, py: Python<'_>) -> PyResult<Arc<process::Process>> {
        let process = self.get()?;
        if !process.is_pinned() {
            self.or_doubt(py.detach(|| process.handle().map(drop)))?;
        }
        Ok(process)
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
    #[new]
    fn new(pid: &Any<'_>) -> PyResult<Self> {
        let (py, pid) = (pid.py(), valid_pid(pid)?);
        Ok(py.detach(|| process::Process::open(pid, Detail::Full))?.into())
    }

    /// The process that `marker` was taken from, only if `check` gives the reason `match`.
    #[staticmethod]
    fn from_marker(pid: &Any<'_>, marker: &Any<'_>) -> PyResult<Self> {
        let (py, pid, record) = (pid.py(), valid_pid(pid)?, convert::value(marker).record());
        Ok(py.detach(|| process::Process::from_record(pid, record, Detail::Full))?.into())
    }

    #[getter]
    fn pid(&self) -> i32 {
        self.identity.pid().get()
    }

    #[getter]
    fn marker(&self) -> String {
        self.identity.marker.to_string()
    }

    /// False once it has ended, also as a zombie. Doubt raises `UnverifiedProcessError`.
    fn is_alive(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(!self.or_doubt(self.pinned(py)?.has_ended())?)
    }

    /// Wait at most `timeout` seconds, and return whether it has ended. It is not reaped.
    #[pyo3(signature = (timeout=None))]
    fn wait_gone(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        let (process, deadline) = (self.pinned(py)?, convert::deadline(timeout)?);
        self.or_doubt(convert::interruptible(py, |interrupt| {
            process.wait_gone(deadline, interrupt)
        })?)
    }

    fn _watch(&self, py: Python<'_>, address: Address) -> PyResult<Watch> {
        watch::start(py, Lookup::Found(Subject::Pinned(self.pinned(py)?)), Some(address), None)
    }

    /// It shares the descriptor, and stays open if this one is closed.
    fn _copy(&self) -> PyResult<Self> {
        Ok(Self { identity: self.identity.unpinned(), open: Mutex::new(Some(self.get()?)) })
    }

    /// Send `sig` to this process and never to another. False if it had ended.
    fn send_signal(&self, py: Python<'_>, sig: i32) -> PyResult<bool> {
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

    /// End it and all its descendants: TERM, up to `grace` seconds, and then KILL.
    #[pyo3(signature = (grace=3.0))]
    fn terminate_tree(&self, py: Python<'_>, grace: f64) -> PyResult<TreeReport> {
        let (process, grace) = (self.get()?, convert::seconds("grace", grace)?);
        let report = convert::interruptible(py, |interrupt| {
            tree::terminate(&Target::tree(&process), grace, interrupt)
        })?;
        self.or_raise(report).map(TreeReport)
    }

    /// Its live children or, with `recursive`, all its live descendants, parents first.
    #[pyo3(signature = (recursive=false))]
    fn children(&self, py: Python<'_>, recursive: bool) -> PyResult<Vec<Self>> {
        let process = self.get()?;
        let found = self.or_raise(py.detach(|| process.descendants(recursive)))?;
        Ok(found.into_iter().map(Self::from).collect())
    }

    /// Its live parent. None if it has none in this PID namespace, or has ended itself.
    fn parent(&self, py: Python<'_>) -> PyResult<Option<Self>> {
        let process = self.get()?;
        Ok(self.or_raise(py.detach(|| process.parent()))?.map(Self::from))
    }

    /// Its arguments, as `os.fsdecode` gives them.
    fn cmdline(&self, py: Python<'_>) -> PyResult<Vec<OsString>> {
        let process = self.get()?;
        Ok(py.detach(|| process.cmdline())?)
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

/// What `terminate_tree` did: three disjoint lists of PIDs.
#[pyclass(frozen, module = "hermes_procid")]
pub struct TreeReport(Report);

fn numbers(pids: &[Pid]) -> Vec<i32> {
    pids.iter().map(|pid| pid.get()).collect()
}

#[pymethods]
impl TreeReport {
    /// Those that ended within the grace.
    #[getter]
    fn terminated(&self) -> Vec<i32> {
        numbers(&self.0.terminated)
    }

    /// Those that ended after KILL.
    #[getter]
    fn killed(&self) -> Vec<i32> {
        numbers(&self.0.killed)
    }

    /// Those that could not be ended.
    #[getter]
    fn survivors(&self) -> Vec<i32> {
        numbers(&self.0.survivors)
    }

    fn __repr__(&self) -> String {
        let (terminated, killed, survivors) = (self.terminated(), self.killed(), self.survivors());
        format!("TreeReport(terminated={terminated:?}, killed={killed:?}, survivors={survivors:?})")
    }
}
