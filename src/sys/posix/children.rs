//! Forking, reaping and signalling the supervisor's children. The library itself never reaps.
#![allow(unsafe_code)]

use std::io;
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{self, ForkResult};

use super::signals;
use crate::model::outcome::Ending;
use crate::model::pid::Pid;

/// Which of our children.
#[derive(Clone, Copy)]
pub enum Among {
    All,
    Only(Pid),
    Group(Pid),
}

/// What has happened to a child.
#[derive(Clone, Copy)]
pub enum Change {
    Ended(Ending),
    Stopped(i32),
    Continued,
}

/// Returns the child's PID in the parent. Only for the executable, which has one thread.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, no lock is held across the fork.
    Ok(match unsafe { unistd::fork() }? {
        ForkResult::Parent { child } => Pid::new(child.as_raw()),
        ForkResult::Child => None,
    })
}

/// Runs `child` in a new process that shares our memory, and waits until that has called exec or
/// exited. This saves a tenth of the supervisor's start-up. `child` must not allocate or drop
/// anything, and what it returns is the exit status.
#[cfg(not(target_os = "macos"))]
pub fn vfork(stack_size: usize, child: &dyn Fn() -> i32) -> io::Result<Pid> {
    extern "C" fn enter(child: *mut libc::c_void) -> i32 {
        // SAFETY: it points to the argument of `vfork`, whose caller is suspended.
        unsafe { (*child.cast::<&dyn Fn() -> i32>())() }
    }
    // `u128` gives a stack its alignment. nix's `clone` would need the stack filled in first.
    let mut stack = Vec::<u128>::with_capacity(stack_size / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own, and this process's only thread waits meanwhile.
    let pid = unsafe { libc::clone(enter, top, flags, (&raw const child).cast_mut().cast()) };
    Pid::new(pid).ok_or_else(io::Error::last_os_error)
}

/// macOS has no `clone`, so there the child gets a copy of our memory, and we do not wait.
#[cfg(target_os = "macos")]
pub fn vfork(_stack_size: usize, child: &dyn Fn() -> i32) -> io::Result<Pid> {
    Ok(fork()?.unwrap_or_else(|| super::exit_now(child())))
}

/// nix has no `waitid` for macOS, and that of rustix does not say which child it found.
///
/// macOS reports a stopped child whatever `flags` say, and without `WNOWAIT` only once.
fn wait(among: Among, flags: libc::c_int) -> io::Result<Option<(Pid, Change)>> {
    let (kind, id) = match among {
        Among::All => (libc::P_ALL, 0),
        Among::Only(pid) => (libc::P_PID, pid.get()),
        Among::Group(group) => (libc::P_PGID, group.get()),
    };
    // SAFETY: all zeros is a valid `siginfo_t`, in which `waitid` sets the fields that are read.
    let (pid, status, code) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(kind, id as libc::id_t, &mut info, flags))?;
        (info.si_pid(), info.si_status(), info.si_code)
    };
    let change = match code {
        // macOS gives more bits here than the 8 that `waitpid`, and so `subprocess`, gives.
        libc::CLD_EXITED => Change::Ended(Ending::Exited(status & 0xFF)),
        libc::CLD_KILLED | libc::CLD_DUMPED => Change::Ended(Ending::Signalled(status)),
        libc::CLD_STOPPED => Change::Stopped(status),
        libc::CLD_CONTINUED => Change::Continued,
        _ => return Ok(None),
    };
    // For a child that was continued, macOS gives 0 or another PID.
    let pid = if let Among::Only(child) = among { child.get() } else { pid };
    Ok(Pid::new(pid).map(|pid| (pid, change)))
}

const PEEK: libc::c_int = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;

/// Fails if a sandbox refuses the call by which we learn that a child has ended.
#[cfg(not(target_os = "macos"))]
pub fn check_waiting() -> io::Result<()> {
    match wait(Among::All, PEEK) {
        Err(error) if error.raw_os_error() != Some(libc::ECHILD) => Err(error),
        _ => Ok(()),
    }
}

/// One of those children that has ended, and how. It stays a zombie, which keeps its PID and its
/// group's number from being reused.
pub fn ended(among: Among) -> Option<(Pid, Ending)> {
    match wait(among, PEEK).ok()?? {
        (pid, Change::Ended(ending)) => Some((pid, ending)),
        _ => None,
    }
}

/// Reaps the child if it has ended. Returns its processor time and its peak memory in bytes, with
/// those of the children that it has reaped.
pub fn reap(child: Pid) -> Option<(Duration, u64)> {
    // SAFETY: all zeros is a valid `rusage`, and the status may be null.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        let reaped = libc::wait4(child.get(), std::ptr::null_mut(), libc::WNOHANG, &mut usage);
        (reaped > 0).then(|| usage_in(&usage))
    }
}

pub fn usage_in(usage: &libc::rusage) -> (Duration, u64) {
    let time = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
    let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
    (time(usage.ru_utime) + time(usage.ru_stime), usage.ru_maxrss as u64 * unit)
}

/// Waits for the child to end, and reaps it.
pub fn await_and_reap(child: Pid) {
    // SAFETY: the status may be null.
    unsafe { libc::waitpid(child.get(), std::ptr::null_mut(), 0) };
}

/// Whether the child has stopped or continued since the last call.
pub fn stop_or_continue(child: Pid) -> Option<Change> {
    let flags = libc::WSTOPPED | libc::WCONTINUED | libc::WNOHANG;
    Some(wait(Among::Only(child), flags).ok()??.1)
}

/// Zombies count.
pub fn exists(among: Among) -> bool {
    wait(among, PEEK).is_ok()
}

/// Signals the child, or the group, only while an unreaped child of ours proves that its number has
/// not been reused. Returns whether the signal was sent.
pub fn signal(among: Among, signal: i32) -> bool {
    match among {
        Among::Only(pid) => exists(among) && signals::send(pid.get(), signal),
        Among::Group(group) => exists(among) && signals::send_to_group(group, signal),
        Among::All => false,
    }
}
