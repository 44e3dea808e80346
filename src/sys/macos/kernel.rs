//! The raw calls. libproc's `kproc_info_raw` and `pidinfo` give their errors as text, so that "no
//! such process" cannot be told from a refusal, and it has neither flavour 17 nor `KERN_PROCARGS2`.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::io::{Error, ErrorKind, Result};
use std::mem::offset_of;
use std::ptr::null_mut;

use libc::{CTL_KERN, KERN_PROC, KERN_PROC_ALL, KERN_PROC_PGRP, KERN_PROC_PID, KERN_PROCARGS2};
use libproc::libproc::kinfo::KinfoProc;
use nix::errno::Errno;
use nix::sys::signal::Signal;

use crate::model::pid::Pid;
use crate::sys::PerProcess;
use crate::sys::parse::kinfo;

const _: () = {
    assert!(kinfo::SIZE == size_of::<KinfoProc>());
    assert!(kinfo::P_START_SEC == offset_of!(KinfoProc, kp_proc.p_un.tv_sec));
    assert!(kinfo::P_START_USEC == offset_of!(KinfoProc, kp_proc.p_un.tv_usec));
    assert!(kinfo::P_FLAG == offset_of!(KinfoProc, kp_proc.p_flag));
    assert!(kinfo::P_STAT == offset_of!(KinfoProc, kp_proc.p_stat));
    assert!(kinfo::P_PID == offset_of!(KinfoProc, kp_proc.p_pid));
    assert!(kinfo::P_OPPID == offset_of!(KinfoProc, kp_proc.p_oppid));
    assert!(kinfo::P_SIGIGNORE == offset_of!(KinfoProc, kp_proc.p_sigignore));
    assert!(kinfo::P_COMM == offset_of!(KinfoProc, kp_proc.p_comm));
    assert!(kinfo::P_RUID == offset_of!(KinfoProc, kp_eproc.e_pcred.p_ruid));
    assert!(kinfo::E_PPID == offset_of!(KinfoProc, kp_eproc.e_ppid));
    assert!(kinfo::E_PGID == offset_of!(KinfoProc, kp_eproc.e_pgid));
    assert!(size_of::<Numbers>() == 56);
};

/// A `kinfo_proc` record, or nothing. Unlike `PROC_PIDTBSDINFO`, this answers for another user's process.
pub fn one_process(pid: Pid) -> Result<Vec<u8>> {
    sysctl([CTL_KERN, KERN_PROC, KERN_PROC_PID, pid.get()], kinfo::SIZE)
}

pub fn all_processes() -> Result<Vec<u8>> {
    records([CTL_KERN, KERN_PROC, KERN_PROC_ALL], 1024)
}

/// Sandboxes that refuse `all_processes` commonly allow this.
pub fn group_members(group: Pid) -> Result<Vec<u8>> {
    records([CTL_KERN, KERN_PROC, KERN_PROC_PGRP, group.get()], 16)
}

/// Starts with room for `count` records, and doubles it while the kernel answers ENOMEM.
fn records<const N: usize>(name: [c_int; N], count: usize) -> Result<Vec<u8>> {
    // PIDs end at 99,999, so beyond that ENOMEM is a true shortage.
    match sysctl(name, count * kinfo::SIZE) {
        Err(error) if error.kind() == ErrorKind::OutOfMemory && count < 100_000 => {
            records(name, count * 2)
        }
        reply => reply,
    }
}

/// The arguments and the environment. EINVAL means denied, missing and zombie alike.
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

/// `struct proc_uniqidentifierinfo`, which is private but fixed at 56 bytes.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Numbers {
    _executable: [u8; 16],
    /// `p_uniqueid`. Each new process gets a higher one, and keeps it across exec.
    pub unique: u64,
    /// `p_puniqueid`: the parent's `unique` at the fork, or at the last exec.
    pub parent: u64,
    /// `p_idversion`, which is new at each fork and each exec.
    pub version: u32,
    /// `p_orig_ppidversion`: the parent's `version` at the fork, for good. 0 before macOS 15.4.
    pub parent_version: u32,
    _reserved: [u32; 4],
}

/// Which processes `numbers` finds. One that has begun to exit counts as a zombie here.
#[derive(Clone, Copy)]
pub enum Among {
    Running = 0,
    ZombiesToo = 1,
}

/// `None` if there is no such process. It answers for another user's too.
pub fn numbers(pid: Pid, among: Among) -> Result<Option<Numbers>> {
    const PROC_PIDUNIQIDENTIFIERINFO: c_int = 17;
    let mut numbers = Numbers::default();
    let (buffer, size) = ((&raw mut numbers).cast(), size_of::<Numbers>() as c_int);
    // SAFETY: `buffer` has `size` writable bytes, and any bytes are valid there.
    let filled = unsafe {
        libc::proc_pidinfo(pid.get(), PROC_PIDUNIQIDENTIFIERINFO, among as u64, buffer, size)
    };
    match (filled, Errno::last()) {
        (1.., _) => Ok(Some(numbers)),
        (_, Errno::ESRCH) => Ok(None),
        (_, error) => Err(error.into()),
    }
}

/// What tells the pipe end at that descriptor from all other open ones. EBADF if it is no pipe.
pub fn pipe_handle(pid: Pid, descriptor: c_int) -> Result<u64> {
    const PROC_PIDFDPIPEINFO: c_int = 6;
    // `struct pipe_fdinfo`, which has `pipe_handle` at byte 160.
    let mut reply = [0_u64; 23];
    let (buffer, size) = (reply.as_mut_ptr().cast(), size_of_val(&reply) as c_int);
    // SAFETY: `buffer` has `size` writable bytes.
    match unsafe { libc::proc_pidfdinfo(pid.get(), descriptor, PROC_PIDFDPIPEINFO, buffer, size) } {
        1.. => Ok(reply[20]),
        _ => Err(Error::last_os_error()),
    }
}

/// ESRCH unless the PID still has that version. ENOSYS before macOS 14.2, which added the call.
pub fn signal_by_audit_token(pid: Pid, version: u32, signal: Signal) -> nix::Result<()> {
    type Call = unsafe extern "C" fn(token: *mut [u32; 8], signal: c_int) -> c_int;
    static CALL: PerProcess<Option<Call>> = PerProcess::new();
    // SAFETY: the name ends in a NUL, and the result is null or a function of that type.
    let call = CALL.get_or(|| unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, c"proc_signal_with_audittoken".as_ptr());
        std::mem::transmute::<*mut c_void, Option<Call>>(address)
    });
    // The kernel reads only these two words of the token.
    let mut token = [0, 0, 0, 0, 0, pid.get().unsigned_abs(), 0, version];
    // SAFETY: the pointer is to an `audit_token_t`.
    match unsafe { call.ok_or(Errno::ENOSYS)?(&mut token, signal as c_int) } {
        0 => Ok(()),
        number => Err(Errno::from_raw(number)),
    }
}

/// The time of day in nanoseconds, which is what the kernel records as a process's start.
pub fn start_clock() -> u64 {
    let mut now = libc::timeval { tv_sec: 0, tv_usec: 0 };
    // SAFETY: the first pointer is to a `timeval`, and the second may be null.
    unsafe { libc::gettimeofday(&mut now, null_mut()) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_usec as u64 * 1000
}

pub fn boot_session_uuid() -> Result<Vec<u8>> {
    sysctl_by_name(c"kern.bootsessionuuid")
}

/// How many of the kernel's ticks make a second.
pub fn tick_rate() -> Option<u64> {
    let reply = sysctl_by_name(c"hw.tbfrequency").ok()?;
    Some(u64::from_ne_bytes(reply.try_into().ok()?)).filter(|rate| *rate > 0)
}

fn sysctl_by_name(name: &CStr) -> Result<Vec<u8>> {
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
