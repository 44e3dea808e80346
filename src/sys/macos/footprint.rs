//! A process's memory, for `max_memory`: its footprint, as Activity Monitor shows it.

use std::io::Result;
use std::time::Duration;

use super::usage::{processor_time as time_in, usage};
use crate::model::memory::Footprint;
use crate::model::pid::Pid;

/// Fails where a sandbox refuses the call.
pub fn probe() -> Result<()> {
    resident(Pid::current()).map(drop)
}

pub fn resident(pid: Pid) -> Result<u64> {
    Ok(usage(pid)?.ri_phys_footprint)
}

pub fn processor_time(pid: Pid) -> Result<Duration> {
    Ok(time_in(&usage(pid)?))
}

/// The kernel does not divide pages among processes: a footprint is that process's own.
pub fn measure(pid: Pid) -> Result<Footprint> {
    resident(pid).map(Footprint::unshared)
}
