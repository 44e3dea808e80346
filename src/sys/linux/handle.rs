//! One process for good: by pidfd, or where that is refused, by its PID and start.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;

use super::pidfd::{self, Pidfd};
use super::{proc, status};
use crate::model::facts::{Sighting, Status};
use crate::model::pid::Pid;
use crate::sys::Doubt;

pub struct Handle {
    pid: Pid,
    anchor: Anchor,
}

enum Anchor {
    Pidfd(Pidfd),
    Start(u64),
}

fn start(status: Status) -> io::Result<u64> {
    status
        .start
        .ok_or_else(|| Doubt::Refusal.because("it has neither a pidfd nor a readable start"))
}

impl Handle {
    pub fn open(pid: Pid) -> io::Result<Sighting<Self>> {
        let anchor = match Pidfd::open(pid) {
            Ok(pidfd) => Anchor::Pidfd(pidfd),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(Sighting::Absent),
            Err(error) if Doubt::of(&error) == Doubt::Shortage => return Err(error),
            // The error does not say whether the PID is a thread's, the kernel is too old, or a
            // seccomp filter refused. `/proc` does.
            Err(_) => match status(pid)? {
                Sighting::Absent => return Ok(Sighting::Absent),
                Sighting::Thread => return Ok(Sighting::Thread),
                Sighting::Live(status) => Anchor::Start(start(status)?),
            },
        };
        Ok(Sighting::Live(Self { pid, anchor }))
    }

    pub fn keep(self) -> Self {
        match self.anchor {
            Anchor::Pidfd(pidfd) => Self { anchor: Anchor::Pidfd(Pidfd(pidfd.0.keep())), ..self },
            Anchor::Start(_) => self,
        }
    }

    pub fn is_lost(&self) -> bool {
        self.pidfd().is_some_and(|pidfd| pidfd.0.is_lost())
    }

    pub fn exit_source(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd().map(AsFd::as_fd)
    }

    fn pidfd(&self) -> Option<&Pidfd> {
        match &self.anchor {
            Anchor::Pidfd(pidfd) => Some(pidfd),
            Anchor::Start(_) => None,
        }
    }

    pub fn unique(&self) -> io::Result<Option<u64>> {
        self.pidfd().map_or(Ok(None), Pidfd::unique)
    }

    pub fn has_ended(&self) -> io::Result<bool> {
        match &self.anchor {
            Anchor::Pidfd(pidfd) => pidfd.has_ended(),
            Anchor::Start(ours) => {
                Ok(status(self.pid)?.live().map(start).transpose()? != Some(*ours))
            }
        }
    }

    pub fn signal(&self, signal: i32) -> io::Result<bool> {
        // An open `/proc/PID` can stand in for a pidfd. It means whoever had the PID when it was
        // opened, so open it first and verify afterwards.
        let folder = match self.anchor {
            Anchor::Pidfd(_) => None,
            Anchor::Start(_) => proc::optional(proc::open(&format!("/proc/{}", self.pid)))?,
        };
        if self.has_ended()? {
            return Ok(false);
        }
        let target = self.pidfd().map(AsFd::as_fd).or(folder.as_ref().map(AsFd::as_fd));
        let sent =
            target.and_then(|target| pidfd::send_signal(target, signal)).unwrap_or_else(|| {
                // SAFETY: no memory is passed. nix takes no real-time signals.
                Errno::result(unsafe { libc::kill(self.pid.get(), signal) }).map(drop)
            });
        match sent {
            Err(Errno::ESRCH) => Ok(false),
            sent => Ok(sent.map(|()| true)?),
        }
    }
}
