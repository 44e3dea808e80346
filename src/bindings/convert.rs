//! From Python's values to ours. Only the built-in types themselves are read, since a subclass or
//! any other object could run Python code. `plain` in _process.py converts those first.

use std::io;
use std::time::Duration;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PyString};

use crate::model::pid::Pid;
use crate::model::record::{self, LONGEST_TEXT, Value, shortened};
use crate::process::wait::{Deadline, InterruptCheck};
use crate::sys;

pub type Any<'py> = Bound<'py, PyAny>;

/// Never fails: what cannot be read is `Other`.
pub fn value<'a>(object: &'a Any<'_>) -> Value<'a> {
    let short = || object.len().is_ok_and(|length| length <= LONGEST_TEXT);
    if let Ok(text) = object.cast_exact::<PyString>() {
        if short() { Value::Text(text.to_string_lossy()) } else { Value::Other }
    } else if object.is_exact_instance_of::<PyInt>() {
        Value::Number(object.extract::<i64>().map_or(f64::INFINITY, |whole| whole as f64))
    } else if let Ok(number) = object.cast_exact::<PyFloat>() {
        Value::Number(number.value())
    } else if let Ok(bytes) = object.cast_exact::<PyBytes>() {
        if short() { Value::Text(String::from_utf8_lossy(bytes.as_bytes())) } else { Value::Other }
    } else if object.is_instance_of::<PyBool>() {
        Value::Number(f64::NAN)
    } else if object.is_none() {
        Value::Missing
    } else {
        Value::Other
    }
}

/// The most characters of a value that a message repeats.
const LONGEST_ECHO: usize = 80;

/// Text, for a message.
pub fn quoted(text: &str) -> String {
    shortened(format_args!("{text:?}"), LONGEST_ECHO)
}

/// For a message. Any other object is named by its type, as its `repr` may be written in Python.
fn shown(object: &Any<'_>) -> String {
    let text = match value(object) {
        Value::Other => object.get_type().name().map(|name| format!("<{name}>")),
        _ => object.repr().map(|repr| shortened(repr, LONGEST_ECHO)),
    };
    text.unwrap_or_else(|_| "of that size".into())
}

/// A `TypeError` if `object` is of a type that never has the meaning, and else a `ValueError`.
fn refuse(object: &Any<'_>, message: String) -> PyErr {
    match value(object) {
        Value::Missing | Value::Other => PyTypeError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// For the calls that raise on a bad PID.
pub fn pid(object: &Any<'_>) -> PyResult<Pid> {
    value(object).pid().ok_or_else(|| refuse(object, no_such_pid(object)))
}

pub fn no_such_pid(object: &Any<'_>) -> String {
    let rule = "it must be a whole number from 1 to 2147483647";
    format!("No process can have the PID {}: {rule}.", shown(object))
}

pub fn signal(name: &str, object: &Any<'_>) -> PyResult<i32> {
    let message = || format!("{name} must be {}, not {}", sys::SIGNAL_CHOICE, shown(object));
    sys::signal_number(&value(object)).ok_or_else(|| refuse(object, message()))
}

/// An `int`, a `bool` or a `float`.
fn number(name: &str, object: &Any<'_>) -> PyResult<f64> {
    match value(object) {
        Value::Number(_) => object.extract(),
        _ => Err(PyTypeError::new_err(format!("{name} must be a number, not {}", shown(object)))),
    }
}

pub fn seconds(name: &str, object: &Any<'_>) -> PyResult<Duration> {
    let message =
        || format!("{name} must be a number of seconds, 0 or more, not {}", shown(object));
    record::seconds(number(name, object)?).ok_or_else(|| PyValueError::new_err(message()))
}

/// A timeout below zero is no error, since callers compute it as the time that is left.
pub fn deadline(timeout: Option<&Any<'_>>) -> PyResult<Deadline> {
    match timeout.map(|timeout| number("timeout", timeout)).transpose()? {
        None => Ok(Deadline::NEVER),
        Some(seconds) if seconds.is_nan() => Err(PyValueError::new_err("timeout must not be NaN")),
        Some(seconds) => Ok(Deadline::after(record::seconds(seconds).unwrap_or_default())),
    }
}

/// `signal.signal`, looked up at import: while the interpreter exits, nothing can be imported.
pub fn set_handler(py: Python<'_>) -> PyResult<&Any<'_>> {
    static FUNCTION: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    FUNCTION.import(py, "_signal", "signal")
}

/// `signal.signal(SIGINT, None)` raises `ValueError` on any other thread. Only on the main thread
/// does it get as far as the handler, and raise `TypeError` for `None`. Either way it changes
/// nothing. `threading.main_thread` would be plainer, but is written in Python.
fn on_main_thread(py: Python<'_>) -> PyResult<bool> {
    const SIGINT: i32 = 2;
    let refused = set_handler(py)?.call1((SIGINT, py.None()));
    Ok(refused.is_err_and(|error| error.is_instance_of::<PyTypeError>(py)))
}

/// Runs `work` without the GIL. Its interrupt checks run Python's signal handlers, and an exception
/// from one of those ends it.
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
