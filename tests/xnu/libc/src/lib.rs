//! A model of xnu, the kernel of macOS, that runs on real Linux processes.
//!
//! This crate, ../nix and ../libproc stand in for the crates of those names. Each passes on what
//! the two kernels share, and replaces the calls in which they differ. The comment on a replacement
//! names the function that it follows, in github.com/apple-oss-distributions/xnu.
//!
//! | Variable | Effect on the process that has it |
//! |---|---|
//! | `XNU_WITHOUT` | The calls that it names are refused: see `is_refused`. |
//! | `XNU_PARENTS` | The folder in which ../preload notes each process's parent. |
//! | `XNU_CLOCK_STEP` | A PID: the clock was set back an hour just before that one was handed out. |
#![allow(clippy::missing_safety_doc, reason = "each call has the conditions of the real one")]

mod fileport;
mod kinfo;
mod proc_info;
mod process;
mod signals;
mod sockets;
mod sysctl;
mod usage;

pub use kinfo::KinfoProc;
pub use linux::*;
pub use proc_info::{dlsym, proc_pidfdinfo, proc_pidinfo};
pub use process::{Parent, Process, gettimeofday, pidfd};
pub use signals::{PENDING_BEFORE_KQUEUE, SENT_TO_SELF, bit, linux_set};
pub use signals::{SIGEMT, kill, sigpending, sigprocmask, sigset_t, waitid};
pub use sockets::{LOCAL_PEERPID, SOL_LOCAL, getpeereid, getsockopt, sendmsg};
pub use sysctl::{CTL_KERN, KERN_PROC, KERN_PROC_ALL, KERN_PROC_PGRP, KERN_PROC_PID};
pub use sysctl::{KERN_PROCARGS2, gethostuuid, sysctl, sysctlbyname};
pub use usage::{RUSAGE_INFO_V4, mach_timebase_info, proc_pid_rusage, rusage_info_v4, wait4};

/// A Seatbelt profile can refuse `kern.proc.all`, `proc_listpids` and `proc_pidinfo`. macOS lacks
/// `proc_signal_with_audittoken` before 14.2, and `p_orig_ppidversion` before 15.4.
pub fn is_refused(call: &str) -> bool {
    std::env::var("XNU_WITHOUT").is_ok_and(|calls| calls.split(',').any(|each| each == call))
}

/// The error is an `errno`.
type Result<T> = std::result::Result<T, c_int>;

fn errno_of(error: std::io::Error) -> c_int {
    error.raw_os_error().unwrap_or(EIO)
}

/// Sets `errno` and gives `failure` if there is an error, as a C function does.
fn returned(result: Result<c_int>, failure: c_int) -> c_int {
    result.inspect_err(|errno| unsafe { *__errno_location() = *errno }).unwrap_or(failure)
}
