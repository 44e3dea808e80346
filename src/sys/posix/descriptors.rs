//! The descriptors that the supervisor inherits.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, fstat};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, write};

use super::{await_any, await_either};

/// `None` if the descriptor is not open.
fn closes_on_exec(fd: RawFd) -> Option<bool> {
    // SAFETY: the call takes no pointer, and changes nothing.
    let flags = unsafe { libc::fcntl(fd, libc::F_GETFD) };
    (flags >= 0).then_some(flags & libc::FD_CLOEXEC != 0)
}

fn null() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

/// Fills each closed standard stream with `/dev/null`, or a file of ours would get its number and
/// receive our messages. Unless it is `inheritable`, a command still finds that stream closed.
pub fn fill_closed_streams(inheritable: bool) {
    let flags = if inheritable { OFlag::O_RDWR } else { OFlag::O_RDWR | OFlag::O_CLOEXEC };
    for _ in (0..3).filter(|fd| closes_on_exec(*fd).is_none()) {
        let _kept_open = open("/dev/null", flags, Mode::empty()).map(OwnedFd::into_raw_fd);
    }
}

/// Takes over a descriptor that the caller passed for us, and not for the command.
pub fn take(fd: RawFd) -> io::Result<File> {
    if fd < 3 || closes_on_exec(fd) != Some(false) {
        return Err(Errno::EBADF.into());
    }
    // SAFETY: it is open, and was inherited, so nothing else in this process owns it.
    unsafe {
        libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
        Ok(File::from_raw_fd(fd))
    }
}

/// Lets go of every inherited descriptor but stderr, so that the other end of a pipe sees EOF when
/// the command closes it. Those of our own are known by being close-on-exec.
pub fn release_inherited() {
    let _ = null().and_then(|null| Ok(dup2_stdin(&null).and(dup2_stdout(&null))?));
    close_where(|fd| fd > 2 && closes_on_exec(fd) == Some(false));
}

/// For a forked child that uses nothing else of its parent's, and never returns.
pub fn close_all_but(kept: &impl AsRawFd) {
    close_where(|fd| fd != kept.as_raw_fd());
}

fn close_where(is_unwanted: impl Fn(RawFd) -> bool) {
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.parse().ok();
    let open = match fs::read_dir("/dev/fd") {
        Ok(listing) => Vec::from_iter(listing.flatten().filter_map(number)),
        Err(_) => Vec::from_iter(0..1024),
    };
    for fd in open.into_iter().filter(|fd| is_unwanted(*fd)) {
        // SAFETY: it was inherited, and nothing in this process uses it again.
        unsafe { libc::close(fd) };
    }
}

/// Lets go of stderr if it is a pipe or a socket, whose reader may be waiting for its EOF.
pub fn release_piped_stderr() {
    let kind = fstat(io::stderr()).map(|stat| stat.st_mode & libc::S_IFMT);
    if matches!(kind, Ok(libc::S_IFIFO | libc::S_IFSOCK)) {
        let _ = null().map(dup2_stderr);
    }
}

/// Makes `pipe` this process's stdout and stderr.
pub fn write_only_to(pipe: impl AsFd) -> io::Result<()> {
    Ok(dup2_stdout(&pipe).and(dup2_stderr(&pipe))?)
}

/// Writes as much as stderr takes without blocking, and returns how much that was. Stderr is shared
/// with other processes, so it cannot be made non-blocking. But once it has room, it has room for
/// `PIPE_BUF` bytes.
pub fn write_stderr(bytes: &[u8]) -> io::Result<usize> {
    let (stderr, mut written) = (io::stderr(), 0);
    while written < bytes.len()
        && await_either(&[], &[stderr.as_fd()], Some(Duration::ZERO)).is_some()
    {
        written += write(&stderr, &bytes[written..bytes.len().min(written + libc::PIPE_BUF)])?;
    }
    Ok(written)
}

/// Reads what a pipe holds, without blocking. `None` at its EOF.
pub fn read_available(mut pipe: impl AsFd + Read, buffer: &mut [u8]) -> Option<usize> {
    match await_any(&[pipe.as_fd()], Some(Duration::ZERO)).map(|_| pipe.read(buffer)) {
        Some(Ok(0)) => None,
        Some(Err(error)) if error.kind() != io::ErrorKind::WouldBlock => None,
        read => Some(read.and_then(Result::ok).unwrap_or(0)),
    }
}
