//! The supervisor's job object.
#![allow(unsafe_code)]

use std::io::{Error, Result};
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, IsProcessInJob, JOB_OBJECT_LIMIT_BREAKAWAY_OK,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectBasicProcessIdList, JobObjectExtendedLimitInformation, QueryInformationJobObject,
    SetInformationJobObject,
};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, PROCESS_QUERY_INFORMATION, PROCESS_QUERY_LIMITED_INFORMATION,
    PROCESS_SYNCHRONIZE, PROCESS_TERMINATE, TerminateProcess,
};

use super::{BREAK, TERM, console, raw};
use crate::model::pid::Pid;

/// A job that holds this process and all that it starts. Its one handle is closed only by our end,
/// however that comes, and the kernel then ends every member.
pub struct Job {
    handle: HANDLE,
    may_break_away: bool,
}

const BATCH: usize = 1024;

/// `JOBOBJECT_BASIC_PROCESS_ID_LIST`, with room for one batch.
#[repr(C)]
struct Members {
    assigned: u32,
    listed: u32,
    pids: [usize; BATCH],
}

impl Job {
    /// A child is born into its parent's job. Assigning it after the spawn would leave a moment
    /// in which our death abandons it.
    pub fn enter(may_break_away: bool) -> Result<Self> {
        // SAFETY: null asks for no name, and for a handle that is not inherited.
        let job = unsafe { CreateJobObjectW(null(), null()) };
        if job.is_null() {
            return Err(Error::last_os_error());
        }
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        if may_break_away {
            limits.BasicLimitInformation.LimitFlags |= JOB_OBJECT_LIMIT_BREAKAWAY_OK;
        }
        let (buffer, size) = ((&raw const limits).cast(), size_of_val(&limits) as u32);
        // SAFETY: the job is open, and `buffer` is the structure of that class.
        unsafe {
            raw::check(SetInformationJobObject(
                job,
                JobObjectExtendedLimitInformation,
                buffer,
                size,
            ))?;
            raw::check(AssignProcessToJobObject(job, GetCurrentProcess()))?;
        }
        Ok(Self { handle: job, may_break_away })
    }

    /// Whether every member but this process has ended.
    pub fn is_empty(&self) -> bool {
        self.others().all(|pid| matches!(self.member(pid, 0), Ok(None)))
    }

    /// Sends a console event to the members on our console, unless it could reach another process.
    /// Returns whether it was sent.
    ///
    /// The event is Ctrl+C, unless `signal` is `BREAK` or there is a `leader`: a member that leads a
    /// process group, and so ignores Ctrl+C.
    pub fn ask_to_end(&self, signal: i32, leader: Option<Pid>) -> bool {
        let (members, strangers): (Vec<_>, Vec<_>) =
            console::others().partition(|pid| matches!(self.member(*pid, 0), Ok(Some(_))));
        if strangers.is_empty() {
            return !members.is_empty() && console::send_to_all(leader.map_or(signal, |_| BREAK));
        }
        // With the id of a process that is not attached, the event can reach the whole console.
        let Some(leader) = leader.filter(|leader| members.contains(leader)) else { return false };
        // A process that has broken away from the job is still in the leader's group.
        let start = |pid| super::status(pid).ok()?.live()?.start;
        let is_older = |pid: &Pid| start(*pid).zip(start(leader)).is_some_and(|(it, of)| it < of);
        (!self.may_break_away || strangers.iter().all(is_older)) && console::send_break(leader)
    }

    /// Terminates the other members and waits for them, which `TerminateJobObject` would not do.
    /// Returns those that outlast `patience` or refuse a handle. The kernel ends them when we exit.
    pub fn clear(&self, patience: Duration) -> Vec<Pid> {
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            let ending: Vec<_> = self.others().filter_map(|pid| self.end(pid)).collect();
            if ending.is_empty() {
                break;
            }
            for process in ending {
                let left = deadline.saturating_duration_since(Instant::now());
                let _ = raw::ends_within(&process, left.as_millis() as u32);
            }
        }
        self.others().filter(|pid| !matches!(self.member(*pid, 0), Ok(None))).collect()
    }

    fn others(&self) -> impl Iterator<Item = Pid> {
        let mut members = Members { assigned: 0, listed: 0, pids: [0; BATCH] };
        let (buffer, size) = ((&raw mut members).cast(), size_of::<Members>() as u32);
        // A longer list is a failure that still fills the batch.
        // SAFETY: the job is open, and `buffer` has `size` writable bytes.
        unsafe {
            QueryInformationJobObject(
                self.handle,
                JobObjectBasicProcessIdList,
                buffer,
                size,
                null_mut(),
            )
        };
        let pids = members.pids.into_iter().take(members.listed as usize);
        pids.filter_map(Pid::new).filter(|&pid| pid != Pid::current())
    }

    /// Opens `pid` with the extra `rights` if it is a live member. A listed PID may have been reused.
    fn member(&self, pid: Pid, rights: u32) -> Result<Option<OwnedHandle>> {
        let rights = rights | PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_SYNCHRONIZE;
        // Wine's `IsProcessInJob` needs the full right to query, which Windows refuses more often.
        let opened = raw::open(pid, rights | PROCESS_QUERY_INFORMATION);
        let Some(process) = opened.or_else(|_| raw::open(pid, rights))? else { return Ok(None) };
        let mut inside = 0;
        // SAFETY: both handles are open.
        raw::check(unsafe { IsProcessInJob(process.as_raw_handle(), self.handle, &mut inside) })?;
        Ok((inside != 0 && !raw::ends_within(&process, 0)?).then_some(process))
    }

    fn end(&self, pid: Pid) -> Option<OwnedHandle> {
        let process = self.member(pid, PROCESS_TERMINATE).ok()??;
        // SAFETY: the handle is open.
        unsafe { TerminateProcess(process.as_raw_handle(), TERM as u32) };
        Some(process)
    }
}
