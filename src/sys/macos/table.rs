//! The process table.

use std::ffi::{OsStr, OsString};
use std::io::{Error, ErrorKind, Result};
use std::os::unix::ffi::OsStrExt;

use libproc::processes::{ProcFilter, pids_by_type};
use nix::errno::Errno;

use super::{Family, kernel};
use crate::model::facts::{Activity, Parent, Sighting, Status};
use crate::model::pid::Pid;
use crate::sys::parse::{kinfo, procargs};

pub fn status(pid: Pid) -> Result<Sighting<Status>> {
    kinfo::sighting(pid, &kernel::one_process(pid)?)
}

/// Not `getppid`, which names a debugger once one attaches.
pub fn parent() -> Result<Parent> {
    let own = status(Pid::current())?.live();
    Ok(own.and_then(|own| own.parent).map_or(Parent::Outside, Parent::Is))
}

pub fn activity(pid: Pid) -> Result<Activity> {
    kinfo::activity(&kernel::one_process(pid)?)
}

pub fn cmdline(pid: Pid) -> Result<Vec<OsString>> {
    let reply = kernel::arguments(pid).map_err(|error| match error.kind() {
        // The caller goes on to find out whether the process has ended.
        ErrorKind::InvalidInput => Errno::EPERM.into(),
        _ => error,
    })?;
    let damaged = || Error::new(ErrorKind::InvalidData, "the arguments were overwritten");
    let arguments = procargs::parse(&reply).ok_or_else(damaged)?.into_iter();
    Ok(arguments.map(|text| OsStr::from_bytes(text).into()).collect())
}

/// Not libproc's list by parent, which misses a child that a debugger holds.
pub fn live_processes() -> Result<Vec<(Pid, Status)>> {
    kinfo::parse(&kernel::all_processes()?)
}

impl Family {
    pub fn strays(group: Pid) -> Result<Vec<Pid>> {
        let pgrpid = group.get().unsigned_abs();
        // libproc takes an empty list for a failure if `errno` is still set from an earlier call.
        Errno::clear();
        let members = pids_by_type(ProcFilter::ByProgramGroup { pgrpid })?;
        Ok(members.into_iter().filter_map(Pid::new).collect())
    }
}
