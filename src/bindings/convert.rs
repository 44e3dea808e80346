//! From Python's values to ours.

use std::io;
use std::time::Duration;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray, PyBytes, PyInt, PyString};

use crate::model::pid::Pid;
use crate::model::record::{LONGEST_TEXT, Value};
use crate::process::owner::OwnerSpec;
use crate::process::wait::{self, Deadline, InterruptCheck};

pub type Any<'py> = Bound<'py, PyAny>;

/// Never fails: what cannot be read is `Other`.
pub fn value<'a>(object: &'a Any<'_>) -> Value<'a> {
    let short = || object.len().is_ok_and(|length| length <= LONGEST_TEXT);
    if let Ok(text) = object.cast::<PyString>() {
        return if short() { Value::Text(text.to_string_lossy()) } else { Value::Other };
    }
    if object.is_none() {
        return Value::Missing;
    }
    if object.is_instance_of::<PyBool>() {
        return Value::Number(f64::NAN);
    }
    if object.is_instance_of::<PyInt>() {
        return Value::Number(object.extract::<i64>().map_or(f64::INFINITY, |whole| whole as f64));
    }
    if object.is_instance_of::<PyBytes>() || object.is_instance_of::<PyByteArray>() {
        let bytes = short().then(|| object.extract::<Vec<u8>>().ok()).flatten();
        return bytes.map_or(Value::Other, |bytes| {
            Value::Text(String::from_utf8_lossy(&bytes).into_owned().into())
        });
    }
    object.extract().map_or(Value::Other, Value::Number)
}

/// For the calls that raise on a bad PID.
pub fn pid(object: &Any<'_>) -> PyResult<Pid> {
    let value = value(object);
    value.pid().ok_or_else(|| {
        let shown = object.repr().map_or("of that size".into(), |repr| repr.to_string());
        let message = format!("No process can have the PID {shown:.80}: it must be a whole number from 1 to 2147483647.");
        match value {
            Value::Missing | Value::Other => PyTypeError::new_err(message),
            _ => PyValueError::new_err(message),
        }
    })
}

pub fn owner_spec(owner: Option<&Any<'_>>, parent_pid: Option<&Any<'_>>) -> PyResult<OwnerSpec> {
    let [owner, parent_pid] = [owner, parent_pid].map(|given| given.map_or(Value::Missing, value));
    OwnerSpec::new(&owner, &parent_pid).map_err(PyValueError::new_err)
}

pub fn seconds(name: &str, seconds: f64) -> PyResult<Duration> {
    let message = || format!("{name} must be a number of seconds, 0 or more, not {seconds}");
    wait::seconds(seconds).ok_or_else(|| PyValueError::new_err(message()))
}

/// A time left that has gone below zero is no error.
pub fn deadline(timeout: Option<f64>) -> PyResult<Deadline> {
    match timeout {
        None => Ok(Deadline::NEVER),
        Some(seconds) if seconds.is_nan() => Err(PyValueError::new_err("timeout must not be NaN")),
        Some(seconds) => Ok(Deadline::after(wait::seconds(seconds).unwrap_or_default())),
    }
}

/// Only that thread may set a handler, so only there is a bad one refused for being bad.
/// `threading` would say it more plainly, but is written in Python.
fn on_main_thread(py: Python<'_>) -> PyResult<bool> {
    const SIGINT: i32 = 2;
    let refused = py.import("_signal")?.call_method1("signal", (SIGINT, py.None()));
    Ok(refused.is_err_and(|error| error.is_instance_of::<PyTypeError>(py)))
}

/// Runs `work` without the GIL. Its pauses run Python's signal handlers, whose exception ends it.
pub fn interruptible<T: Send>(
    py: Python<'_>,
    work: impl Send + FnOnce(InterruptCheck<'_>) -> io::Result<T>,
) -> PyResult<io::Result<T>> {
    // Other threads run no handlers, and would crash if they attached as the interpreter exits.
    let handles_signals = on_main_thread(py)?;
    let mut raised = None;
    let result = py.detach(|| {
        work(&mut || {
            if handles_signals {
                raised = Python::try_attach(|py| py.check_signals().err()).flatten();
            }
            raised.as_ref().map_or(Ok(()), |_| Err(io::ErrorKind::Interrupted.into()))
        })
    });
    raised.map_or(Ok(result), Err)
}
