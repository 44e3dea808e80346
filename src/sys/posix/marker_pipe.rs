//! A pipe that a supervisor's descendants inherit, by which it knows them. The kernel shows a
//! process's pipes even where it hides the environment, as macOS does for Apple's own programs.

use std::io::Result;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use nix::fcntl::{FcntlArg, fcntl};

use crate::model::pid::Pid;
use crate::sys::{self, Doubt};

/// Out of the way of a script's redirections, and below the usual limit of 256 descriptors.
const LOWEST_NUMBER: RawFd = 200;

pub struct MarkerPipe {
    /// The descriptor that descendants have it under.
    number: RawFd,
    handle: u64,
    /// Once our pipe is freed, a stranger's may get the same handle.
    kept: OwnedFd,
}

impl MarkerPipe {
    /// Opens a reading end that has no writer, and that all which this process starts will inherit.
    /// `None` if a sandbox hides pipes, or no descriptor is to be had.
    pub fn open() -> Option<Self> {
        let kept = OwnedFd::from(std::io::pipe().ok()?.0);
        let handle = sys::pipe_handle(Pid::current(), kept.as_raw_fd()).ok()?;
        let copy = |lowest| fcntl(&kept, FcntlArg::F_DUPFD(lowest));
        let number = copy(LOWEST_NUMBER).or_else(|_| copy(10)).ok()?;
        Some(Self { number, handle, kept })
    }

    /// The number that descendants must have it under, and a descriptor to give them.
    pub fn descriptor(&self) -> (RawFd, BorrowedFd<'_>) {
        (self.number, self.kept.as_fd())
    }

    /// False also for another user's process, whose descriptors are hidden.
    pub fn is_held_by(&self, pid: Pid) -> Result<bool> {
        match sys::pipe_handle(pid, self.number) {
            Err(error) if Doubt::of(&error) == Doubt::Shortage => Err(error),
            handle => Ok(handle.is_ok_and(|handle| handle == self.handle)),
        }
    }
}
