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
use crate::sys::doubt::needed;
use crate::sys::{self, Doubt, lock, unless_refused};

pub struct Listener(UnixListener);

impl Listener {
    /// Its address is named for this process.
    pub fn open() -> io::Result<Self> {
        #[cfg(not(target_os = "macos"))]
        check_accept()?;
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

/// A sandbox may allow a listener and refuse `accept`, and a client would then wait for ever. The
/// kernel answers EBADF for this descriptor, whereas a filter gives its own error.
#[cfg(not(target_os = "macos"))]
fn check_accept() -> io::Result<()> {
    use std::ptr::null_mut;

    // SAFETY: the pointers may be null. `UnixListener::accept` makes this call, with this flag.
    match Errno::result(unsafe { libc::accept4(-1, null_mut(), null_mut(), libc::SOCK_CLOEXEC) }) {
        Ok(_) | Err(Errno::EBADF) => Ok(()),
        Err(refusal) => Err(refusal.into()),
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
        socket.set_nonblocking(true).map_err(needed("ioctl(FIONBIO)"))?;
        Ok(Self { socket, passed: Mutex::default() })
    }

    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = UnixStream::pair().map_err(needed("socketpair"))?;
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

    /// It allocates nothing, and raises no SIGPIPE. Sandboxes that forbid the network refuse `send`
    /// more often than `sendmsg`, so that comes first.
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        let (socket, buffer) = (self.socket.as_raw_fd(), bytes.as_ptr().cast_mut().cast());
        let mut part = libc::iovec { iov_base: buffer, iov_len: bytes.len() };
        // SAFETY: all zeros is a valid `msghdr`, and `buffer` has that many bytes, which are only read.
        let sent = unsafe {
            let mut message: libc::msghdr = std::mem::zeroed();
            message.msg_iov = &raw mut part;
            message.msg_iovlen = 1;
            match Errno::result(libc::sendmsg(socket, &message, libc::MSG_NOSIGNAL)) {
                Err(errno) if Doubt::of(&errno.into()) == Doubt::Refusal => {
                    Errno::result(libc::send(socket, buffer, bytes.len(), libc::MSG_NOSIGNAL))
                }
                sent => sent,
            }
        };
        Ok(sent? as usize)
    }

    /// Like `send`, and copies of up to four descriptors go with the bytes.
    pub fn send_passing(&self, bytes: &[u8], files: &[RawFd]) -> io::Result<usize> {
        if files.is_empty() {
            return self.send(bytes);
        }
        // SAFETY: the kernel only copies them, and refuses a number that is not open.
        let files = Vec::from_iter(files.iter().map(|fd| unsafe { BorrowedFd::borrow_raw(*fd) }));
        send_with(&self.socket, bytes, &files)
    }

    /// The device and inode, which change if other code closes the descriptor and reuses its number.
    #[allow(clippy::useless_conversion, reason = "an inode has 32 bits on some targets")]
    pub fn identity(&self) -> io::Result<(libc::dev_t, u64)> {
        let stat = nix::sys::stat::fstat(&self.socket)?;
        Ok((stat.st_dev, stat.st_ino.into()))
    }

    /// Wakes every thread that waits on it. A sandbox may refuse this, and they then wake later.
    pub fn shut_down(&self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }

    /// Where a sandbox refuses `recvmsg`, the bytes still arrive, but no descriptor does.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        match unless_refused(self.receive_with_files(buffer))? {
            Some(length) => Ok(length),
            None => Ok(nix::unistd::read(&self.socket, buffer)?),
        }
    }

    fn receive_with_files(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let (mut control, parts) =
            (RecvAncillaryBuffer::new(&mut space), &mut [IoSliceMut::new(buffer)]);
        let length = recvmsg(&self.socket, parts, &mut control, RecvFlags::empty())?.bytes;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(files) = message {
                for file in files {
                    // Or the `cleanup` would inherit it. macOS has no flag of `recvmsg` for this.
                    let _ = rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::CLOEXEC);
                    lock(&self.passed).push(file.into());
                }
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

/// Sends a short message, and `files` with it. It raises no SIGPIPE.
pub fn send_with(socket: impl AsFd, bytes: &[u8], files: &[BorrowedFd<'_>]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    // rustix has no name for this flag on macOS.
    let flags = SendFlags::from_bits_retain(libc::MSG_NOSIGNAL as _);
    Ok(sendmsg(socket, &[IoSlice::new(bytes)], &mut control, flags)?)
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
