//! What a keeper has said to a Python client.
//!
//! A reply is read and recorded within one native call. So no exception from a signal handler can
//! lose it, and threads need no lock in Python.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::Value;

use super::convert::Any;
use crate::sys::{Stream, lock};

/// For each kind of reply: how many have come, and the content of the latest.
#[pyclass(frozen, name = "_ReplyLog", module = "hermes_procid._native")]
#[derive(Default)]
pub struct ReplyLog(Mutex<BTreeMap<String, (u64, Arc<Value>)>>);

#[pymethods]
impl ReplyLog {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn count(&self, kind: &str) -> u64 {
        lock(&self.0).get(kind).map_or(0, |(count, _)| *count)
    }

    /// `None` if there has been no such reply.
    fn latest<'py>(&self, py: Python<'py>, kind: &str) -> PyResult<Any<'py>> {
        // Making an object may run a finalizer that calls us, so the lock is released first.
        let content = lock(&self.0).get(kind).map(|(_, content)| content.clone());
        to_python(py, content.as_deref().unwrap_or(&Value::Null))
    }
}

impl ReplyLog {
    /// Records what has come on `stream`. Returns "nothing", "replies" or "eof".
    pub fn receive(&self, stream: &Stream, unfinished_line: &Mutex<Vec<u8>>) -> &'static str {
        let mut unfinished_line = lock(unfinished_line);
        let mut buffer = [0; 1 << 14];
        let mut news = "nothing";
        loop {
            match stream.receive(&mut buffer) {
                Ok(count @ 1..) => self.record(&mut unfinished_line, &buffer[..count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return news,
                _ => return "eof",
            }
            news = "replies";
        }
    }

    /// Records the lines that `received` completes. `unfinished` holds the start of the next line.
    fn record(&self, unfinished: &mut Vec<u8>, received: &[u8]) {
        for part in received.split_inclusive(|byte| *byte == b'\n') {
            unfinished.extend(part);
            if part.ends_with(b"\n") {
                self.record_line(unfinished);
                unfinished.clear();
            }
        }
    }

    /// A line that is no reply is skipped.
    fn record_line(&self, line: &[u8]) {
        let reply = match serde_json::from_slice(line) {
            Ok(Value::String(kind)) => Some((kind, Value::Null)),
            Ok(Value::Object(fields)) => fields.into_iter().next(),
            _ => None,
        };
        if let Some((kind, content)) = reply {
            let mut log = lock(&self.0);
            let (count, latest) = log.entry(kind).or_default();
            *count += 1;
            *latest = content.into();
        }
    }
}

/// As `json.loads` would give it. Importing that module would slow a program's first command.
fn to_python<'py>(py: Python<'py>, value: &Value) -> PyResult<Any<'py>> {
    match value {
        Value::Null => py.None().into_bound_py_any(py),
        Value::Bool(flag) => flag.into_bound_py_any(py),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => whole.into_bound_py_any(py),
            None => number.as_f64().into_bound_py_any(py),
        },
        Value::String(text) => text.into_bound_py_any(py),
        Value::Array(items) => {
            let items = items.iter().map(|item| to_python(py, item));
            items.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Value::Object(fields) => {
            let object = PyDict::new(py);
            for (name, field) in fields {
                object.set_item(name, to_python(py, field)?)?;
            }
            Ok(object.into_any())
        }
    }
}
