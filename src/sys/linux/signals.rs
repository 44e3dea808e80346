//! The supervisor's signals, read from a signalfd. No handler is installed, so the dispositions
//! that the command inherits stay as the caller left them.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::signalfd::SignalFd;

use crate::model::pid::Pid;
use crate::sys::doubt::needed;
use crate::sys::posix::children;
use crate::sys::posix::signals::Arrival;

/// A signal mask in the kernel's layout.
#[derive(Clone, Copy)]
pub struct Mask(u64);

impl Mask {
    pub const EMPTY: Self = Self(0);
    pub const FULL: Self = Self(u64::MAX);

    pub fn without(self, signal: i32) -> Self {
        Self(self.0 & !(1 << (signal - 1)))
    }

    /// Makes it this thread's mask, and returns the one before. This is the raw system call,
    /// because the C library would leave out 32 and 33, which it reserves.
    pub fn install(self) -> Self {
        let mut before = 0_u64;
        // SAFETY: both pointers are to 8 bytes, the size that is passed.
        unsafe {
            let (new, old) = (&raw const self.0, &raw mut before);
            libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, new, old, 8_usize)
        };
        Self(before)
    }
}

/// Gives the signal its default action. A number that cannot be changed is refused harmlessly.
pub fn set_default_action(signal: i32) {
    // SAFETY: the default action is all zeros in the kernel's layout. This is the raw system call,
    // because glibc refuses to reset 32 and 33, which its own `posix_spawn` leaves ignored.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, [0_u64; 4].as_ptr(), 0_usize, 8_usize) };
}

/// A core size limit of 0 is not enough, since it does not apply to a `core_pattern` that is a pipe.
pub fn forbid_core_dump() {
    let _ = nix::sys::prctl::set_dumpable(false);
}

/// Has the kernel kill this process when its parent, which has one thread, ends.
pub fn die_with_parent() {
    let _ = nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL);
}

/// It sets the value that is there, and so changes nothing.
pub(super) fn can_die_with_parent() -> bool {
    use nix::sys::prctl::{get_pdeathsig, set_pdeathsig};
    set_pdeathsig(get_pdeathsig().unwrap_or(None)).is_ok()
}

/// Readable while a blocked signal is pending.
pub struct Signals(SignalFd);

impl Signals {
    /// It also fails where a CHLD would be of no use, since no child's status could be learned.
    pub fn listen() -> io::Result<Self> {
        children::check_waiting().map_err(needed("waitid"))?;
        let (all, flags) = (Mask::FULL, libc::SFD_NONBLOCK | libc::SFD_CLOEXEC);
        // SAFETY: the pointer is to 8 bytes.
        let fd =
            unsafe { libc::syscall(libc::SYS_signalfd4, -1, &raw const all.0, 8_usize, flags) };
        let fd = Errno::result(fd).map_err(io::Error::from).map_err(needed("signalfd"))?;
        // SAFETY: it is a new signalfd, which nothing else owns.
        Ok(Self(unsafe { SignalFd::from_owned_fd(OwnedFd::from_raw_fd(fd as i32)) }))
    }

    /// The next pending signal, less those that only report on our own children and pipes.
    pub fn next(&self) -> Option<Arrival> {
        loop {
            let info = self.0.read_signal().ok()??;
            let (signal, sender) = (info.ssi_signo as i32, Pid::new(info.ssi_pid));
            match signal {
                libc::SIGCHLD if info.ssi_code > 0 => {}
                libc::SIGPIPE if sender == Some(Pid::current()) => {}
                _ => return Some(Arrival { signal, sender }),
            }
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
