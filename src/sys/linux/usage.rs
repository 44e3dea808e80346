//! The processor time and the memory that a process uses.
#![allow(unsafe_code)]

use std::io;
use std::time::Duration;

use procfs::FromRead;
use procfs::process::Stat;

use super::proc::{self, io_error};
use crate::model::pid::Pid;
use crate::sys::posix::children::usage_in;

/// The file of the whole process, which adds up its threads.
pub(super) fn whole_stat(pid: Pid) -> io::Result<Stat> {
    Stat::from_read(proc::open(&format!("/proc/{pid}/stat"))?).map_err(io_error)
}

/// The processor time and the peak memory in bytes of our unreaped child and those that it has reaped.
pub fn zombie_usage(pid: Pid) -> (Duration, u64) {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: all zeros is a valid value of both structures. The C library's `waitid` lacks the last
    // argument.
    unsafe {
        let (mut info, mut usage) = std::mem::zeroed::<(libc::siginfo_t, libc::rusage)>();
        libc::syscall(
            libc::SYS_waitid,
            libc::P_PID,
            pid.get(),
            &raw mut info,
            flags,
            &raw mut usage,
        );
        usage_in(&usage)
    }
}
