//! What the Python package needs to be a keeper's client on Windows.

use std::fs::File;
use std::io::{self, Write};
use std::os::windows::io::AsHandle;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use pyo3::prelude::*;

use super::process::parse;
use super::replies::ReplyLog;
use crate::process::{Process, keepers};
use crate::sys::{self, Bell, Lookout, Recipient, Stream};

/// One end of a keeper's channel. It is closed when the last reference goes.
#[pyclass(frozen, name = "_Pipe", module = "hermes_procid._native")]
pub struct Pipe {
    stream: Stream,
    hung_up: Bell,
    unfinished_line: Mutex<Vec<u8>>,
}

impl Pipe {
    fn new(stream: Stream) -> io::Result<Self> {
        Ok(Self { stream, hung_up: Bell::lasting()?, unfinished_line: Mutex::default() })
    }
}

#[pymethods]
impl Pipe {
    /// For the keeper that is given this number as `--channel`.
    #[staticmethod]
    fn serve(number: i32) -> io::Result<Self> {
        Self::new(Stream::for_keeper(number)?)
    }

    /// `None` if the keeper that has this marker cannot be reached.
    #[staticmethod]
    fn connect(py: Python<'_>, marker: &str) -> PyResult<Option<Self>> {
        let keeper = Process::new(parse(marker)?, None);
        Ok(py.detach(|| keepers::connect(&keeper))?.map(Self::new).transpose()?)
    }

    /// After `serve`: whether the keeper has connected, or does so within that time.
    fn await_keeper(&self, py: Python<'_>, seconds: f64) -> io::Result<bool> {
        py.detach(|| self.stream.await_client(Duration::from_secs_f64(seconds)))
    }

    /// A keeper that has gone needs no request, so that is no error.
    fn send(&self, line: &[u8]) {
        let _ = self.stream.send(line);
    }

    /// Records the replies that have come. Returns "nothing", "replies" or "eof".
    fn receive(&self, log: &ReplyLog) -> &'static str {
        log.receive(&self.stream, &self.unfinished_line)
    }

    /// Ends every wait for it, now and later.
    fn hang_up(&self) {
        self.hung_up.ring();
    }
}

/// Waits for news on `channel`, or for one of the pipes that have those handles to be readable.
/// Returns whether each of them is.
#[pyfunction]
pub fn _await_pipes(
    py: Python<'_>,
    channel: Option<&Pipe>,
    handles: Vec<usize>,
    seconds: f64,
) -> io::Result<Vec<bool>> {
    let pipes = handles.into_iter().map(sys::copy_handle).collect::<io::Result<Vec<_>>>()?;
    py.detach(|| {
        if seconds > 0.0 && !pipes.iter().any(sys::is_readable) {
            let lookouts = pipes.iter().map(Lookout::start).collect::<io::Result<Vec<_>>>()?;
            let read = channel.map(|channel| channel.stream.readiness()).transpose()?;
            let mut sources = Vec::from_iter(lookouts.iter().map(AsHandle::as_handle));
            sources.extend(read.iter().map(AsHandle::as_handle));
            sources.extend(channel.map(|channel| channel.hung_up.as_handle()));
            sys::await_any(&sources, Some(Duration::from_secs_f64(seconds)));
        }
        Ok(pipes.iter().map(sys::is_readable).collect())
    })
}

/// Has a thread write `bytes` through a copy of the handle, which it then closes.
#[pyfunction]
pub fn _write_later(handle: usize, bytes: &[u8]) -> io::Result<()> {
    let (mut pipe, bytes) = (File::from(sys::copy_handle(handle)?), bytes.to_vec());
    thread::Builder::new().spawn(move || pipe.write_all(&bytes)).map(drop)
}

/// Puts a copy of the handle into the keeper that has this marker, and returns its number there.
#[pyfunction]
pub fn _give_handle(marker: &str, handle: usize) -> PyResult<Option<i32>> {
    let keeper = Process::new(parse(marker)?, None).read(Recipient::open)?.flatten();
    Ok(keeper.map(|keeper| keeper.give(&sys::copy_handle(handle)?)).transpose()?)
}
