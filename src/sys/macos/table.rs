//! What the process table says.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{ErrorKind, Result};
use std::os::unix::ffi::OsStrExt;

use libproc::libproc::proc_pid::pidinfo;
use libproc::libproc::task_info::TaskInfo;
use libproc::processes::{ProcFilter, pids_by_type};
use nix::errno::Errno;

use super::kernel;
use crate::model::facts::{Parent, Sighting, Status};
use crate::model::pid::Pid;
use crate::sys::parse::{kinfo, procargs};
use crate::sys::posix::groups::session_of;
use crate::sys::{Doubt, unless_refused};

/// The part of `status` that one `sysctl` gives: all but `session` and `busy`.
pub(super) fn entry(pid: Pid) -> Result<Sighting<Status>> {
    kinfo::sighting(pid, &kernel::one_process(pid)?)
}

pub fn status(pid: Pid) -> Result<Sighting<Status>> {
    // The table's own state is "runnable" for a sleeping process too.
    let busy = || pidinfo::<TaskInfo>(pid.get(), 0).is_ok_and(|task| task.pti_numrunning > 0);
    Ok(entry(pid)?.map(|status| Status { session: session_of(pid), busy: busy(), ..status }))
}

/// Not `getppid`, which names a debugger once one attaches.
pub fn parent() -> Result<Parent> {
    let own = entry(Pid::current())?.live();
    Ok(own.and_then(|own| own.parent).map_or(Parent::Outside, Parent::Is))
}

pub fn tracer() -> Result<Option<Pid>> {
    kinfo::tracer(&kernel::one_process(Pid::current())?)
}

pub fn has_run_exec() -> Result<bool> {
    kinfo::has_run_exec(&kernel::one_process(Pid::current())?)
}

pub fn has_stopped(pid: Pid) -> Result<bool> {
    kinfo::has_stopped(&kernel::one_process(pid)?)
}

pub fn ignores_hangup(pid: Pid) -> bool {
    kernel::one_process(pid).and_then(|reply| kinfo::ignores_hangup(&reply)).unwrap_or(false)
}

pub fn name(pid: Pid) -> Result<OsString> {
    Ok(OsStr::from_bytes(kinfo::name(&kernel::one_process(pid)?)?).into())
}

/// The kernel answers EINVAL for a refusal and for a process that has ended. Both become EPERM,
/// and the caller goes on to find out whether it has ended.
fn arguments(pid: Pid) -> Result<Vec<u8>> {
    kernel::arguments(pid).map_err(|error| match error.kind() {
        ErrorKind::InvalidInput => Errno::EPERM.into(),
        _ => error,
    })
}

pub fn cmdline(pid: Pid) -> Result<Vec<OsString>> {
    let (reply, damaged) = (arguments(pid)?, "the arguments were overwritten");
    let arguments = procargs::parse(&reply).ok_or_else(|| Doubt::Malformed.because(damaged))?;
    Ok(arguments.into_iter().map(|text| OsStr::from_bytes(text).into()).collect())
}

/// `None` also if the process is another user's, or its environment cannot be read. The kernel
/// leaves out the environment of Apple's restricted programs, such as `/bin/sh`.
pub fn variable(pid: Pid, name: &str) -> Result<Option<Vec<u8>>> {
    let read = || {
        let ours =
            kinfo::user(&kernel::one_process(pid)?)? == Some(rustix::process::getuid().as_raw());
        if ours { arguments(pid) } else { Ok(Vec::new()) }
    };
    match read() {
        Ok(reply) => Ok(procargs::variable(&reply, name.as_bytes()).map(Vec::from)),
        Err(error) if Doubt::of(&error) == Doubt::Shortage => Err(error),
        Err(_) => Ok(None),
    }
}

/// Zombies too.
pub fn all_pids() -> Result<Vec<Pid>> {
    // libproc takes an empty list for a failure if `errno` is still set from an earlier call.
    Errno::clear();
    Ok(pids_by_type(ProcFilter::All)?.into_iter().filter_map(Pid::new).collect())
}

/// For `Family`. Not libproc's list by parent, which misses a child that a debugger holds.
pub fn live_processes() -> Result<Vec<(Pid, Status)>> {
    if let Some(table) = unless_refused(kernel::all_processes())? {
        return kinfo::parse(&table);
    }
    // A sandbox may refuse the whole table and yet answer for each process.
    // That is slow enough for a fast forker to replace all its children, so the new ones follow
    // if a process has vanished.
    let (mut live, mut seen) = (Vec::new(), BTreeSet::new());
    for _ in 0..8 {
        let mut has_lost_one = false;
        for pid in all_pids()?.into_iter().filter(|pid| seen.insert(*pid)) {
            let sighting = unless_refused(entry(pid))?;
            has_lost_one |= matches!(sighting, Some(Sighting::Absent));
            live.extend(sighting.and_then(Sighting::live).map(|it| (pid, it)));
        }
        if !has_lost_one {
            break;
        }
    }
    Ok(live)
}
