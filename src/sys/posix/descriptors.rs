//! The descriptors that the supervisor inherits.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, fstat, stat};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, write};
use rustix::process::{Resource, getrlimit};

use super::{await_any, await_either};
use crate::model::pid::Pid;
use crate::sys::StreamKind;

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
    for fd in listed().unwrap_or_else(polled) {
        if is_unwanted(fd) {
            // SAFETY: it was inherited, and nothing in this process uses it again.
            unsafe { libc::close(fd) };
        }
    }
}

/// The open descriptors. On Linux `/dev/fd` is only a link, which AWS Lambda lacks.
fn listed() -> Option<Vec<RawFd>> {
    let folder = if cfg!(target_os = "macos") { "/dev/fd" } else { "/proc/self/fd" };
    let mut open = Vec::new();
    for entry in fs::read_dir(folder).ok()? {
        open.push(entry.ok()?.file_name().to_str()?.parse().ok()?);
    }
    Some(open)
}

/// Finds the open descriptors without a listing. One `poll` tries many numbers at once. It goes up to
/// the hard limit, since the soft one may have been lowered after a descriptor was opened.
fn polled() -> Vec<RawFd> {
    /// Linux's default ceiling. A limit may be far higher, or infinite.
    const MOST: u64 = 1 << 20;
    let limit = getrlimit(Resource::Nofile);
    let end = limit.maximum.unwrap_or(MOST).min(MOST) as RawFd;
    // `poll` takes no more entries than the soft limit.
    let batch = limit.current.unwrap_or(MOST).clamp(1, 1024) as RawFd;
    let mut open = Vec::new();
    for first in (0..end).step_by(batch as usize) {
        let numbers = first..first + batch;
        let mut asked =
            Vec::from_iter(numbers.map(|fd| libc::pollfd { fd, events: 0, revents: 0 }));
        // SAFETY: `asked` has that many entries. If the call fails, every number counts as open.
        unsafe { libc::poll(asked.as_mut_ptr(), asked.len() as _, 0) };
        open.extend(asked.iter().filter(|it| it.revents != libc::POLLNVAL).map(|it| it.fd));
    }
    open
}

/// How many descriptors this process may have open.
pub fn limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

pub fn release_stderr() {
    if let Ok(null) = null() {
        let _ = dup2_stderr(null);
    }
}

pub fn stdin_kind() -> StreamKind {
    kind_of(&io::stdin())
}

pub fn stderr_kind() -> StreamKind {
    kind_of(&io::stderr())
}

fn kind_of(stream: &(impl AsFd + IsTerminal)) -> StreamKind {
    match fstat(stream).map(|stat| stat.st_mode & libc::S_IFMT) {
        Ok(libc::S_IFIFO | libc::S_IFSOCK) => StreamKind::PipeOrSocket,
        Ok(libc::S_IFCHR) if stream.is_terminal() => StreamKind::Terminal,
        _ => StreamKind::Other,
    }
}

/// Whether that process has the same file as its stderr. Only Linux tells.
pub fn shares_stderr(pid: Pid) -> bool {
    if cfg!(target_os = "macos") {
        return false;
    }
    match (fstat(io::stderr()), stat(format!("/proc/{pid}/fd/2").as_str())) {
        (Ok(ours), Ok(theirs)) => (ours.st_dev, ours.st_ino) == (theirs.st_dev, theirs.st_ino),
        _ => false,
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
