//! The processor time and the memory that a process uses.
#![allow(unsafe_code)]

use std::io::Result;
use std::time::Duration;

use nix::errno::Errno;

use super::kernel;
use crate::model::pid::Pid;
use crate::sys::PerProcess;

/// The processor time of our unreaped child, with that of the children that it has reaped, and its
/// peak memory in bytes. The peak is the child's own: only reaping it would tell its children's.
pub fn zombie_usage(pid: Pid) -> (Duration, u64) {
    let usage = usage(pid).map(|it| (processor_time(&it), it.ri_lifetime_max_phys_footprint));
    usage.unwrap_or_default()
}

/// It answers for a zombie too, but not for another user's process.
pub(super) fn usage(pid: Pid) -> Result<libc::rusage_info_v4> {
    // SAFETY: all zeros is a valid `rusage_info_v4`, which is what the call writes for this flavour.
    unsafe {
        let mut usage: libc::rusage_info_v4 = std::mem::zeroed();
        let buffer = (&raw mut usage).cast();
        Errno::result(libc::proc_pid_rusage(pid.get(), libc::RUSAGE_INFO_V4, buffer))?;
        Ok(usage)
    }
}

pub(super) fn processor_time(usage: &libc::rusage_info_v4) -> Duration {
    let own = usage.ri_user_time + usage.ri_system_time;
    let ticks = own + usage.ri_child_user_time + usage.ri_child_system_time;
    let nanoseconds = u128::from(ticks) * 1_000_000_000 / u128::from(ticks_per_second());
    Duration::from_nanos(nanoseconds as u64)
}

/// Under Rosetta `mach_timebase_info` describes the emulated processor, while the kernel counts the
/// real one's ticks. So that call serves only where a sandbox refuses the `sysctl`.
#[allow(deprecated, reason = "libc points to a crate that we would need for this one call")]
fn ticks_per_second() -> u64 {
    static RATE: PerProcess<u64> = PerProcess::new();
    let by_time_base = || {
        let mut tick = libc::mach_timebase_info { numer: 1, denom: 1 };
        // SAFETY: the pointer is to a `mach_timebase_info`.
        unsafe { libc::mach_timebase_info(&mut tick) };
        1_000_000_000 * u64::from(tick.denom) / u64::from(tick.numer)
    };
    *RATE.get_or(|| kernel::tick_rate().unwrap_or_else(by_time_base))
}
