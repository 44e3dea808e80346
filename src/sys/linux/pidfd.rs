//! A descriptor that means one process for good.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::process::{PidfdFlags, pidfd_open};

use super::descriptor::Descriptor;
use crate::model::pid::Pid;
use crate::sys::{PerProcess, unless_refused};

const PIDFS_MAGIC: u32 = 0x5049_4446;
const GET_PID_NAMESPACE: u32 = 0xFF05;

/// Before version 12, Android kills a process that makes a system call unknown to its C library,
/// such as `pidfd_open`. That also hits a glibc build under proot, so it is checked at run time.
pub fn on_android() -> bool {
    static FOUND: PerProcess<bool> = PerProcess::new();
    cfg!(target_os = "android") || *FOUND.get_or(|| Path::new("/system/bin/app_process").exists())
}

/// `pidfd_send_signal`, through a pidfd or an open `/proc/PID`. `None` if the call is not allowed.
pub fn send_signal(target: BorrowedFd<'_>, signal: i32) -> Option<nix::Result<()>> {
    let send = |fd: i32| {
        // SAFETY: the only pointer is null. rustix takes neither signal 0 nor real-time signals.
        Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, signal, 0usize, 0) })
    };
    if on_android() {
        return None;
    }
    let sent = send(target.as_raw_fd()).map(drop);
    // EPERM may come from the kernel (no permission) or from a seccomp filter (no such call). For an
    // invalid descriptor the kernel answers EBADF, whereas a filter gives the same error again.
    (sent.is_ok() || send(-1) == Err(Errno::EBADF)).then_some(sent)
}

pub struct Pidfd(pub Descriptor);

impl Pidfd {
    pub fn open(pid: Pid) -> io::Result<Self> {
        match rustix::process::Pid::from_raw(pid.get()) {
            Some(pid) if !on_android() => Ok(Self(pidfd_open(pid, PidfdFlags::empty())?.into())),
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// The pidfd's inode number, where that identifies the process: before pidfs (Linux 6.9) all
    /// pidfds share one inode, and on a 32-bit kernel the numbers wrap.
    pub fn unique(&self) -> io::Result<Option<u64>> {
        static ON_PIDFS: PerProcess<bool> = PerProcess::new();
        let on_pidfs = || rustix::fs::fstatfs(self).is_ok_and(|fs| fs.f_type as u32 == PIDFS_MAGIC);
        if cfg!(target_pointer_width = "64") && *ON_PIDFS.get_or(on_pidfs) {
            return unless_refused(inode_of(self));
        }
        Ok(None)
    }

    pub fn has_ended(&self) -> io::Result<bool> {
        // Asked twice: while another thread calls exec, the main thread looks dead for an instant.
        Ok(self.is_readable()? && self.is_readable()?)
    }

    fn is_readable(&self) -> io::Result<bool> {
        let mut asked = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
        loop {
            match poll(&mut asked, PollTimeout::ZERO) {
                Err(Errno::EINTR) => {}
                Ok(_) if asked[0].revents() == Some(PollFlags::POLLNVAL) => Err(Errno::EBADF)?,
                ready => return Ok(ready? > 0),
            }
        }
    }

    /// The inode of its PID namespace, without `/proc`. Since Linux 6.11.
    pub fn namespace(&self) -> io::Result<u64> {
        // SAFETY: the request takes no memory, and returns a new descriptor that we then own.
        let namespace = unsafe {
            let fd = libc::ioctl(self.as_fd().as_raw_fd(), GET_PID_NAMESPACE as _, 0usize);
            OwnedFd::from_raw_fd(Errno::result(fd)?)
        };
        inode_of(namespace)
    }
}

#[allow(clippy::useless_conversion, reason = "it has 32 bits on some targets")]
fn inode_of(fd: impl AsFd) -> io::Result<u64> {
    Ok(nix::sys::stat::fstat(fd)?.st_ino.into())
}

impl AsFd for Pidfd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
