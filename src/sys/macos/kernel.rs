//! The raw calls. libproc's `kproc_info_raw` and `pidinfo` give their errors as text, so that "no
//! such process" cannot be told from a refusal, and it has neither flavour 17 nor `KERN_PROCARGS2`.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io::{Error, ErrorKind, Result};
use std::mem::offset_of;
use std::ptr::null_mut;

use libc::{CTL_KERN, KERN_PROC, KERN_PROC_ALL, KERN_PROC_PID, KERN_PROCARGS2};
use libproc::libproc::kinfo::KinfoProc;
use nix::errno::Errno;

use crate::model::pid::Pid;
use crate::sys::parse::kinfo;

const _: () = {
    assert!(kinfo::SIZE == size_of::<KinfoProc>());
    assert!(kinfo::P_START_SEC == offset_of!(KinfoProc, kp_proc.p_un.tv_sec));
    assert!(kinfo::P_START_USEC == offset_of!(KinfoProc, kp_proc.p_un.tv_usec));
    assert!(kinfo::P_FLAG == offset_of!(KinfoProc, kp_proc.p_flag));
    assert!(kinfo::P_STAT == offset_of!(KinfoProc, kp_proc.p_stat));
    assert!(kinfo::P_PID == offset_of!(KinfoProc, kp_proc.p_pid));
    assert!(kinfo::P_OPPID == offset_of!(KinfoProc, kp_proc.p_oppid));
    assert!(kinfo::E_PPID == offset_of!(KinfoProc, kp_eproc.e_ppid));
    assert!(kinfo::E_PGID == offset_of!(KinfoProc, kp_eproc.e_pgid));
};

/// Unlike `PROC_PIDTBSDINFO`, this answers for another user's process.
pub fn one_process(pid: Pid) -> Result<Vec<u8>> {
    sysctl([CTL_KERN, KERN_PROC, KERN_PROC_PID, pid.get()], kinfo::SIZE)
}

pub fn all_processes() -> Result<Vec<u8>> {
    let mut room = 1024 * kinfo::SIZE;
    loop {
        match sysctl([CTL_KERN, KERN_PROC, KERN_PROC_ALL], room) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => room *= 2,
            reply => return reply,
        }
    }
}

/// EINVAL means denied, missing and zombie alike.
pub fn arguments(pid: Pid) -> Result<Vec<u8>> {
    // The most that the kernel accepts. Asking for the size first would race with an exec.
    // SAFETY: the call takes no pointer.
    let room = Errno::result(unsafe { libc::sysconf(libc::_SC_ARG_MAX) })? as usize;
    let reply = sysctl([CTL_KERN, KERN_PROCARGS2, pid.get()], room)?;
    // What does not fit is cut from the front, without an error.
    if reply.len() == room {
        return Err(Errno::E2BIG.into());
    }
    Ok(reply)
}

/// `p_uniqueid`, which survives exec and needs no permission. ESRCH for an exiting process.
pub fn unique_id(pid: Pid) -> nix::Result<u64> {
    const PROC_PIDUNIQIDENTIFIERINFO: c_int = 17;
    // `struct proc_uniqidentifierinfo`, private but fixed at 56 bytes. A UUID precedes the number.
    let mut info = [0_u64; 7];
    let (buffer, size) = (info.as_mut_ptr().cast(), size_of_val(&info) as c_int);
    // SAFETY: `buffer` has `size` writable bytes.
    match unsafe { libc::proc_pidinfo(pid.get(), PROC_PIDUNIQIDENTIFIERINFO, 0, buffer, size) } {
        ..=0 => Err(Errno::last()),
        _ => Ok(info[2]),
    }
}

pub fn boot_session_uuid() -> Result<Vec<u8>> {
    let name = c"kern.bootsessionuuid";
    // SAFETY: `name` ends in a NUL, and `fill` gives `*length` writable bytes.
    fill(64, |buffer, length| unsafe {
        libc::sysctlbyname(name.as_ptr(), buffer, length, null_mut(), 0)
    })
}

pub fn host_uuid() -> Result<Vec<u8>> {
    // The kernel waits only early in the boot, and for ever if the limit is zero.
    let limit = libc::timespec { tv_sec: 1, tv_nsec: 0 };
    // SAFETY: a `uuid_t` is 16 bytes.
    fill(16, |buffer, _| unsafe { libc::gethostuuid(buffer.cast(), &limit) })
}

fn sysctl<const N: usize>(mut name: [c_int; N], room: usize) -> Result<Vec<u8>> {
    // SAFETY: `name` has N numbers, and `fill` gives `*length` writable bytes.
    fill(room, |buffer, length| unsafe {
        libc::sysctl(name.as_mut_ptr(), N as u32, buffer, length, null_mut(), 0)
    })
}

/// Gives `call` a buffer and its length, which it may lower.
fn fill(mut length: usize, call: impl FnOnce(*mut c_void, &mut usize) -> c_int) -> Result<Vec<u8>> {
    let mut buffer = vec![0_u8; length];
    if call(buffer.as_mut_ptr().cast(), &mut length) != 0 {
        return Err(Error::last_os_error());
    }
    buffer.truncate(length);
    Ok(buffer)
}
