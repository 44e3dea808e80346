//! bsd/kern/kern_sig.c, and `waitid` from kern_exit.c. The signals keep Linux's numbers.

use std::mem::zeroed;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use linux::{CLD_CONTINUED, CLD_EXITED, EPERM, c_int, id_t, idtype_t, pid_t, siginfo_t};

use crate::{Process, Result, returned};

#[allow(non_camel_case_types)]
pub type sigset_t = u32;

/// Linux has no EMT, so another signal that nothing raises takes its name.
pub const SIGEMT: c_int = linux::SIGSTKFLT;

/// What was pending when a kqueue began to watch for it. The kqueue has taken it from Linux.
pub static PENDING_BEFORE_KQUEUE: AtomicU32 = AtomicU32::new(0);
/// What this process has sent to itself with `kill`, and its kqueue has yet to report.
pub static SENT_TO_SELF: AtomicU32 = AtomicU32::new(0);

pub fn bit(signal: c_int) -> sigset_t {
    1 << (signal - 1)
}

pub fn linux_set(set: sigset_t) -> linux::sigset_t {
    let mut converted = unsafe { zeroed() };
    for signal in (1..32).filter(|signal| set & bit(*signal) != 0) {
        unsafe { linux::sigaddset(&mut converted, signal) };
    }
    converted
}

fn xnu_set(set: &linux::sigset_t) -> sigset_t {
    (1..32).filter(|signal| unsafe { linux::sigismember(set, *signal) } == 1).map(bit).sum()
}

/// `sigprocmask`, for which there are only 31 signals.
pub unsafe fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    unsafe {
        let mut before = zeroed();
        let result = linux::sigprocmask(how, &linux_set(*new), &mut before);
        *old = xnu_set(&before);
        result
    }
}

/// `sigpending`. A kqueue only counts signals, so they stay pending.
pub unsafe fn sigpending(set: *mut sigset_t) -> c_int {
    unsafe {
        let mut pending = zeroed();
        let result = linux::sigpending(&mut pending);
        *set = xnu_set(&pending) | PENDING_BEFORE_KQUEUE.load(SeqCst);
        result
    }
}

/// `psignal_internal` tells the kqueue of a signal to a process, even of one that is then delivered
/// or cancelled. `killpg1` skips zombies, and gives EPERM if the group has nothing else.
pub unsafe fn kill(target: pid_t, signal: c_int) -> c_int {
    if target == std::process::id() as pid_t && signal != 0 {
        SENT_TO_SELF.fetch_or(bit(signal), SeqCst);
    }
    let result = unsafe { linux::kill(target, signal) };
    if target < -1 && signal == 0 && result == 0 {
        return returned(has_live_member(-target).and_then(|it| it.then_some(0).ok_or(EPERM)), -1);
    }
    result
}

/// `pgrp_iterate` lists a group under its lock, whereas a scan of `/proc` misses a process that is
/// forked meanwhile. So the scan is repeated, within reason, while PIDs are being handed out.
fn has_live_member(group: pid_t) -> Result<bool> {
    let last_pid = || std::fs::read("/proc/sys/kernel/ns_last_pid").ok();
    for _ in 0..20 {
        let before = last_pid();
        if Process::all(Ok)?.iter().any(|process| process.group == group && !process.exiting) {
            return Ok(true);
        } else if last_pid() == before {
            break;
        }
    }
    Ok(false)
}

/// Inside the kernel `WSTOPPED` is 0177, which every option overlaps, so a stop is always reported.
///
/// For a continued child, `waitid_nocancel` gives `p_contproc` as the PID. `psignal_internal` leaves
/// that at 0 if the child catches or blocks CONT, and the model always does.
///
/// For a child that has exited it gives at least 24 bits of the code, where `wait4` gives 8.
pub unsafe fn waitid(kind: idtype_t, id: id_t, info: *mut siginfo_t, options: c_int) -> c_int {
    unsafe {
        let result = linux::waitid(kind, id, info, options | linux::WSTOPPED);
        if result == 0 && (*info).si_code == CLD_CONTINUED {
            *info = zeroed();
            (*info).si_code = CLD_CONTINUED;
        }
        if result == 0
            && (*info).si_code == CLD_EXITED
            && let Some(exit) =
                Process::find_any((*info).si_pid()).ok().and_then(|it| it.noted_exit())
        {
            // libc has no way to set `si_status`, which is the seventh word.
            info.cast::<c_int>().add(6).write(exit.code & 0x00FF_FFFF);
        }
        result
    }
}
