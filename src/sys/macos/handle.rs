//! macOS has no descriptor for a process, so a handle is an identity that each use verifies.

use std::io::{Error, ErrorKind, Result};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};

use super::{kernel, status};
use crate::model::facts::Sighting;
use crate::model::pid::Pid;

#[derive(Debug)]
pub struct Handle {
    pub(super) pid: Pid,
    proof: Proof,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Proof {
    Unique(u64),
    /// For a sandbox that refuses `proc_pidinfo`.
    Start(u64),
}

impl Handle {
    pub fn open(pid: Pid) -> Result<Sighting<Self>> {
        let proof = by_unique(pid).or_else(|_| by_start(pid))?;
        Ok(proof.map(|proof| Self { pid, proof }))
    }

    pub fn unique(&self) -> Result<Option<u64>> {
        Ok(match self.proof {
            Proof::Unique(number) => Some(number),
            Proof::Start(_) => None,
        })
    }

    pub fn has_ended(&self) -> Result<bool> {
        let now = match self.proof {
            Proof::Unique(_) => by_unique(self.pid),
            Proof::Start(_) => by_start(self.pid),
        };
        Ok(now? != Sighting::Live(self.proof))
    }

    /// To hit a stranger, the PID must be freed and handed out again between the two calls.
    pub fn signal(&self, number: i32) -> Result<bool> {
        let signal = (number != 0).then(|| Signal::try_from(number)).transpose()?;
        if self.has_ended()? {
            return Ok(false);
        }
        match kill(nix::unistd::Pid::from_raw(self.pid.get()), signal) {
            Ok(()) => Ok(true),
            Err(Errno::ESRCH) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

fn by_unique(pid: Pid) -> Result<Sighting<Proof>> {
    match kernel::unique_id(pid) {
        Ok(number) => Ok(Sighting::Live(Proof::Unique(number))),
        Err(Errno::ESRCH) => Ok(Sighting::Absent),
        Err(error) => Err(error.into()),
    }
}

fn by_start(pid: Pid) -> Result<Sighting<Proof>> {
    match status(pid)?.live().map(|status| status.start) {
        Some(Some(start)) => Ok(Sighting::Live(Proof::Start(start))),
        Some(None) => Err(Error::new(ErrorKind::InvalidData, "no start is recorded")),
        None => Ok(Sighting::Absent),
    }
}
