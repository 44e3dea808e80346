//! A Python client's end of a keeper's channel, on POSIX.
//!
//! The locks here are taken only by a thread that is attached to the interpreter, and are held
//! across no Python code. So no fork and no signal handler meets one that is held.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::Duration;

use pyo3::prelude::*;

use super::process::parse;
use super::replies::ReplyLog;
use crate::process::{Process, keepers};
use crate::sys::posix::await_any;
use crate::sys::{self, Stream, lock};

/// It is closed when the last reference goes, so a thread that waits on it keeps its number valid.
#[pyclass(frozen, name = "_Socket", module = "hermes_procid._native")]
pub struct Socket {
    /// `None` only while it is dropped.
    stream: Option<Stream>,
    /// The device and inode, by which we notice that other code has closed the descriptor.
    identity: (i128, u64),
    /// The other end of a pair, until the keeper has been spawned with it.
    keepers_end: Mutex<Option<OwnedFd>>,
    unfinished_line: Mutex<Vec<u8>>,
    /// For `is_idle`: the pinned command, and the fork count of the process that pinned it.
    followed: Mutex<Option<(Process, u64)>>,
}

impl Socket {
    fn new(stream: Stream, keepers_end: Option<OwnedFd>) -> io::Result<Self> {
        Ok(Self {
            identity: identity_of(&stream)?,
            stream: Some(stream),
            keepers_end: keepers_end.into(),
            unfinished_line: Mutex::default(),
            followed: Mutex::default(),
        })
    }

    /// `None` if other code has closed the descriptor, as a daemon does.
    fn own_stream(&self) -> Option<&Stream> {
        let stream = self.stream.as_ref()?;
        let is_ours = identity_of(stream).is_ok_and(|identity| identity == self.identity);
        is_ours.then_some(stream)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.own_stream().is_none() {
            let _anothers_number = self.stream.take().map(IntoRawFd::into_raw_fd);
        }
    }
}

/// The type of a device number differs between systems.
fn identity_of(stream: &Stream) -> io::Result<(i128, u64)> {
    let (device, inode) = stream.identity()?;
    Ok((device.into(), inode))
}

/// A child's own streams would replace the descriptors 0, 1 and 2.
fn above_stdio(socket: UnixStream) -> io::Result<OwnedFd> {
    let socket = OwnedFd::from(socket);
    if socket.as_raw_fd() > 2 { Ok(socket) } else { socket.try_clone() }
}

#[pymethods]
impl Socket {
    /// For a keeper that is about to be spawned with `keepers_fd`.
    #[staticmethod]
    fn pair() -> io::Result<Self> {
        let (ours, keepers) = UnixStream::pair()?;
        Self::new(Stream::new(above_stdio(ours)?)?, Some(above_stdio(keepers)?))
    }

    /// `None` if the keeper that has this marker cannot be reached.
    #[staticmethod]
    fn connect(py: Python<'_>, marker: &str) -> PyResult<Option<Self>> {
        let keeper = Process::new(parse(marker)?, None);
        let stream = py.detach(|| keepers::connect(&keeper))?;
        Ok(stream.map(|stream| Self::new(stream, None)).transpose()?)
    }

    fn fileno(&self) -> RawFd {
        self.stream.as_ref().map_or(-1, |stream| stream.as_fd().as_raw_fd())
    }

    fn keepers_fd(&self) -> RawFd {
        lock(&self.keepers_end).as_ref().map_or(-1, AsRawFd::as_raw_fd)
    }

    fn close_keepers_end(&self) {
        lock(&self.keepers_end).take();
    }

    /// Returns how many bytes were taken. A keeper that has gone needs no request, so all are then.
    fn send(&self, line: &[u8], fds: Vec<RawFd>) -> io::Result<usize> {
        use ErrorKind::{BrokenPipe, ConnectionReset, NotConnected, WouldBlock};
        let Some(stream) = self.own_stream() else { return Ok(line.len()) };
        stream.send_passing(line, &fds).or_else(|error| match error.kind() {
            WouldBlock => Ok(0),
            // macOS gives ENOTCONN if the other end closes during the call.
            BrokenPipe | ConnectionReset | NotConnected => Ok(line.len()),
            _ => Err(error),
        })
    }

    /// Records the replies that have come. Returns "nothing", "replies", "eof" or "lost".
    fn receive(&self, log: &ReplyLog) -> &'static str {
        let Some(stream) = self.own_stream() else { return "lost" };
        let news = log.receive(stream, &self.unfinished_line);
        if news != "nothing" {
            self.unfollow();
        }
        news
    }

    /// Pins the command that has this marker for `is_idle`, until the next reply.
    fn follow(&self, command: &str) -> PyResult<()> {
        let pinned = Process::new(parse(command)?, None).pinned().ok();
        *lock(&self.followed) = pinned.map(|command| (command, sys::fork_count()));
        Ok(())
    }

    fn unfollow(&self) {
        lock(&self.followed).take();
    }

    /// True only if the command that is followed still runs, and the keeper has sent nothing.
    fn is_idle(&self) -> bool {
        let followed = lock(&self.followed);
        let (Some((command, fork_count)), Some(stream)) = (&*followed, &self.stream) else {
            return false;
        };
        let Some(exit) = command.handle().and_then(|handle| handle.exit_source()) else {
            return false;
        };
        let ready = await_any(&[stream.as_fd(), exit.as_fd()], Some(Duration::ZERO));
        ready.is_none() && *fork_count == sys::fork_count()
    }

    /// Wakes the other threads that wait on it.
    fn hang_up(&self) {
        self.unfollow();
        if let Some(stream) = self.own_stream() {
            stream.shut_down();
        }
    }
}
