//! bsd/kern/kern_resource.c
#![allow(non_camel_case_types)]

use std::ptr::null_mut;

use linux::{EINVAL, EPERM, c_int, c_void, rusage};

use crate::{Process, is_refused, returned};

pub const RUSAGE_INFO_V4: c_int = 4;

/// `hw.tbfrequency` of Apple's own processors: the ticks in a second.
pub const TICK_RATE: u64 = 24_000_000;

pub struct mach_timebase_info {
    pub numer: u32,
    pub denom: u32,
}

pub struct rusage_info_v4 {
    pub ri_user_time: u64,
    pub ri_system_time: u64,
    pub ri_child_user_time: u64,
    pub ri_child_system_time: u64,
    pub ri_phys_footprint: u64,
    pub ri_lifetime_max_phys_footprint: u64,
}

/// The model is always under Rosetta, which claims that a tick is a nanosecond. The kernel's own
/// counters stay in its ticks.
pub unsafe fn mach_timebase_info(tick: *mut mach_timebase_info) -> c_int {
    unsafe { tick.write(mach_timebase_info { numer: 1, denom: 1 }) };
    0
}

/// `proc_pid_rusage`, which finds a zombie too. The times are in ticks.
pub unsafe fn proc_pid_rusage(pid: c_int, flavour: c_int, buffer: *mut *mut c_void) -> c_int {
    let fill = || {
        let process = Process::find_any(pid)?;
        if is_refused("proc_pidinfo") || !process.is_same_user()? {
            return Err(EPERM);
        } else if flavour != RUSAGE_INFO_V4 {
            return Err(EINVAL);
        }
        let [ri_user_time, ri_system_time, ri_child_user_time, ri_child_system_time] =
            process.times.map(|it| it * TICK_RATE / 100);
        let usage = rusage_info_v4 {
            ri_user_time,
            ri_system_time,
            ri_child_user_time,
            ri_child_system_time,
            ri_phys_footprint: footprint(pid),
            ri_lifetime_max_phys_footprint: peak_of_zombie(&process),
        };
        unsafe { buffer.cast::<rusage_info_v4>().write(usage) };
        Ok(0)
    };
    returned(fill(), -1)
}

/// A footprint is the process's own. Linux's nearest figure is its share of anonymous pages.
fn footprint(pid: c_int) -> u64 {
    let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
    let field = rollup.lines().find_map(|line| line.strip_prefix("Pss_Anon:"));
    field.and_then(|it| it.split_whitespace().next()?.parse::<u64>().ok()).unwrap_or(0) * 1024
}

/// The zombie's own peak, if it has noted that. Otherwise Linux's figure must do, which it tells only
/// the parent, and which counts the zombie's reaped children in.
fn peak_of_zombie(process: &Process) -> u64 {
    if let Some(exit) = process.noted_exit() {
        return exit.peak;
    }
    let pid = process.pid;
    let (call, peek) = (linux::SYS_waitid, linux::WEXITED | linux::WNOHANG | linux::WNOWAIT);
    unsafe {
        let mut usage: rusage = std::mem::zeroed();
        linux::syscall(call, linux::P_PID, pid, null_mut::<c_void>(), peek, &raw mut usage);
        usage.ru_maxrss as u64 * 1024
    }
}

/// `wait4_nocancel`, in kern_exit.c. `proc_exit` has put `ru_maxrss` in bytes.
pub unsafe fn wait4(pid: c_int, status: *mut c_int, flags: c_int, usage: *mut rusage) -> c_int {
    unsafe {
        let reaped = linux::wait4(pid, status, flags, usage);
        (*usage).ru_maxrss *= 1024;
        reaped
    }
}
