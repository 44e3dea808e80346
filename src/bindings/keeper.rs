//! What the Python package needs to be a keeper's client on POSIX.

use std::os::fd::IntoRawFd;

use pyo3::prelude::*;

use super::convert::{self, Any};
use super::process::parse;
use crate::process::{Process, channel, reaper};

/// The descriptor of a new connection to the keeper that has this marker, if it can be reached.
#[pyfunction]
pub fn _connect(py: Python<'_>, marker: &str) -> PyResult<Option<i32>> {
    let keeper = Process::new(parse(marker)?, None);
    Ok(py.detach(|| channel::connect(&keeper))?.map(IntoRawFd::into_raw_fd))
}

#[pyfunction]
pub fn _reap_later(child: &Any<'_>) -> PyResult<()> {
    let (py, child) = (child.py(), convert::pid(child)?);
    Ok(py.detach(|| reaper::reap_later(child))?)
}

#[pyfunction]
pub fn _reap_ended(py: Python<'_>) {
    py.detach(reaper::reap_ended);
}
