//! The transport between a keeper and its clients: a Unix socket on which nothing blocks.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Mutex;
use std::time::Duration;

use nix::errno::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{geteuid, getuid};

use super::await_any;
use crate::model::pid::Pid;
use crate::sys::{self, Doubt, lock};

pub struct Listener(UnixListener);

impl Listener {
    /// Its address is named for this process.
    pub fn open() -> io::Result<Self> {
        let listener = Self(UnixListener::bind_addr(&sys::channel_address(Pid::current())?)?);
        listener.0.set_nonblocking(true).map(|()| listener)
    }

    /// The next client that may signal this process. Any other is turned away. macOS does not give
    /// the PID of one that has made its request and hung up.
    pub fn accept(&self) -> io::Result<Option<(Stream, Option<Pid>)>> {
        loop {
            let socket = match self.0.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                accepted => accepted?.0,
            };
            if let Ok((pid, user)) = sys::peer_of(&socket)
                && [0, getuid().as_raw(), geteuid().as_raw()].contains(&user)
            {
                return Ok(Some((Stream::new(socket)?, pid)));
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = self.0.local_addr().map(|address| address.as_pathname().map(fs::remove_file));
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub struct Stream {
    socket: UnixStream,
    /// The descriptors that have come with what was received.
    passed: Mutex<Vec<File>>,
}

impl Stream {
    pub fn new(socket: impl Into<OwnedFd>) -> io::Result<Self> {
        let socket = UnixStream::from(socket.into());
        socket.set_nonblocking(true).map(|()| Self { socket, passed: Mutex::default() })
    }

    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = UnixStream::pair()?;
        Ok((Self::new(one)?, Self::new(other)?))
    }

    /// `None` unless the process that has that PID listens. Anyone can take its address.
    pub fn connect(pid: Pid) -> io::Result<Option<Self>> {
        match sys::channel_address(pid).and_then(|address| UnixStream::connect_addr(&address)) {
            Err(error) if Doubt::of(&error) == Doubt::Shortage => Err(error),
            Ok(socket) if sys::peer_of(&socket).is_ok_and(|(peer, _)| peer == Some(pid)) => {
                Self::new(socket).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// It allocates nothing, and raises no SIGPIPE.
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        let (socket, buffer) = (self.socket.as_raw_fd(), bytes.as_ptr().cast());
        // SAFETY: `buffer` has that many bytes. rustix lacks the flag on macOS.
        let sent = unsafe { libc::send(socket, buffer, bytes.len(), libc::MSG_NOSIGNAL) };
        Ok(Errno::result(sent)? as usize)
    }

    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let (mut control, parts) =
            (RecvAncillaryBuffer::new(&mut space), &mut [IoSliceMut::new(buffer)]);
        let length = recvmsg(&self.socket, parts, &mut control, RecvFlags::empty())?.bytes;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(files) = message {
                lock(&self.passed).extend(files.map(File::from));
            }
        }
        Ok(length)
    }

    pub fn take_passed(&self) -> Vec<File> {
        std::mem::take(&mut lock(&self.passed))
    }

    /// It may return early.
    pub fn await_readable(&self, timeout: Option<Duration>) {
        await_any(&[self.as_fd()], timeout);
    }
}

/// Sends a short message, and `files` with it. It may raise SIGPIPE.
pub fn send_with(socket: impl AsFd, bytes: &[u8], files: &[BorrowedFd<'_>]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    Ok(sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::empty())?)
}

impl IntoRawFd for Stream {
    fn into_raw_fd(self) -> RawFd {
        self.socket.into_raw_fd()
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
