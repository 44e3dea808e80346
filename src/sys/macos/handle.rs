//! One process for good. macOS has no descriptor for a process, so each use verifies its identity.

use std::io::Result;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};

use super::kernel::{self, Among};
use super::{Poller, table};
use crate::model::facts::Sighting;
use crate::model::pid::Pid;
use crate::sys::Doubt;

#[derive(Debug)]
pub struct Handle {
    pub(super) pid: Pid,
    proof: Proof,
}

/// What tells the process from the others that have had its PID.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Proof {
    Unique(u64),
    /// For a sandbox that refuses `proc_pidinfo`.
    Start(u64),
}

impl Handle {
    pub fn open(pid: Pid) -> Result<Sighting<Self>> {
        let proof = match kernel::numbers(pid, Among::ZombiesToo) {
            Ok(numbers) => numbers.map(|numbers| Proof::Unique(numbers.unique)),
            Err(error) if Doubt::of(&error) == Doubt::Shortage => return Err(error),
            Err(_) => start(pid)?.map(Proof::Start),
        };
        Ok(proof.map_or(Sighting::Absent, |proof| Sighting::Live(Self { pid, proof })))
    }

    /// It holds no descriptor, so there is nothing to keep or to lose.
    pub fn keep(self) -> Self {
        self
    }

    pub fn is_lost(&self) -> bool {
        false
    }

    /// A new kqueue, which is readable once the process has ended.
    pub fn exit_source(&self) -> Option<Poller> {
        Poller::new().ok().filter(|poller| poller.add(self, 0).is_some())
    }

    pub fn unique(&self) -> Result<Option<u64>> {
        Ok(match self.proof {
            Proof::Unique(number) => Some(number),
            Proof::Start(_) => None,
        })
    }

    pub fn has_ended(&self) -> Result<bool> {
        match self.proof {
            Proof::Unique(unique) => Ok(self.version(unique)?.is_none()),
            Proof::Start(ours) => Ok(start(self.pid)? != Some(ours)),
        }
    }

    /// The version of its PID, which each exec changes. `None` if the process has ended.
    fn version(&self, unique: u64) -> Result<Option<u32>> {
        let mut numbers = kernel::numbers(self.pid, Among::Running)?;
        // The kernel files an exiting process with the zombies while it still holds its locks and
        // ports. Only the process table tells the two apart.
        if numbers.is_none() && table::entry(self.pid)?.live().is_some() {
            numbers = kernel::numbers(self.pid, Among::ZombiesToo)?;
        }
        Ok(numbers.filter(|numbers| numbers.unique == unique).map(|numbers| numbers.version))
    }

    pub fn signal(&self, number: i32) -> Result<bool> {
        let signal = (number != 0).then(|| Signal::try_from(number)).transpose()?;
        if let (Proof::Unique(unique), Some(signal)) = (self.proof, signal)
            && let Some(delivered) = self.signal_by_token(unique, signal)?
        {
            return Ok(delivered);
        }
        // To hit a stranger, the PID must be freed and handed out again between these two calls.
        if self.has_ended()? {
            return Ok(false);
        }
        match kill(nix::unistd::Pid::from_raw(self.pid.get()), signal) {
            Err(Errno::ESRCH) => Ok(false),
            sent => Ok(sent.map(|()| true)?),
        }
    }

    /// Signals without a race. `None` if the system lacks or refuses that call.
    fn signal_by_token(&self, unique: u64, signal: Signal) -> Result<Option<bool>> {
        let mut not_found = None;
        while let Some(version) = self.version(unique)? {
            // It has not called exec, so it is exiting, and the caller must still wait for its end.
            if not_found == Some(version) {
                return Ok(Some(true));
            }
            match kernel::signal_by_audit_token(self.pid, version, signal) {
                Err(Errno::ESRCH) => not_found = Some(version),
                sent => return Ok(sent.ok().map(|()| true)),
            }
        }
        Ok(Some(false))
    }
}

/// `None` if the process has ended.
fn start(pid: Pid) -> Result<Option<u64>> {
    let missing = || Doubt::Malformed.because("no start is recorded");
    table::entry(pid)?.live().map(|status| status.start.ok_or_else(missing)).transpose()
}
