//! The descriptors that the supervisor inherits.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::Mode;
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};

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
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.parse().ok();
    let open = match fs::read_dir("/dev/fd") {
        Ok(listing) => Vec::from_iter(listing.flatten().filter_map(number)),
        Err(_) => Vec::from_iter(0..1024),
    };
    for fd in open.into_iter().filter(|fd| *fd > 2 && closes_on_exec(*fd) == Some(false)) {
        // SAFETY: it was inherited, so nothing in this process owns it.
        unsafe { libc::close(fd) };
    }
}

/// Sends stdout to stderr, or both to `/dev/null` if stderr's reader has gone. That reader was
/// often the owner, and a write would end the writer with SIGPIPE before its work is done.
pub fn write_to_stderr_only() -> io::Result<()> {
    let stderr = io::stderr();
    let mut asked = [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)];
    poll(&mut asked, PollTimeout::ZERO)?;
    let broken = asked[0].revents().is_none_or(|events| !(events - PollFlags::POLLOUT).is_empty());
    if broken || closes_on_exec(stderr.as_raw_fd()) != Some(false) {
        dup2_stderr(null()?)?;
    }
    Ok(dup2_stdout(stderr)?)
}
