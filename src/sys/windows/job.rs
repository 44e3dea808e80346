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
    GetCurrentProcess, PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_SYNCHRONIZE, PROCESS_TERMINATE,
    TerminateProcess,
};

use super::{TERM, raw};
use crate::model::pid::Pid;

/// A job that holds this process and all that it starts. Its one handle is closed only by our end,
/// however that comes, and the kernel then ends every member.
pub struct Job(HANDLE);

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
        Ok(Self(job))
    }

    /// Ends the other members and waits for them, which neither our exit nor `TerminateJobObject`
    /// does. What outlasts our patience, or refuses a handle, ends with us.
    pub fn clear(&self, patience: Duration) {
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            let ending: Vec<_> = self.others().filter_map(|pid| self.end(pid)).collect();
            if ending.is_empty() {
                return;
            }
            for process in ending {
                let left = deadline.saturating_duration_since(Instant::now());
                let _ = raw::ends_within(&process, left.as_millis() as u32);
            }
        }
    }

    fn others(&self) -> impl Iterator<Item = Pid> {
        let mut members = Members { assigned: 0, listed: 0, pids: [0; BATCH] };
        let (buffer, size) = ((&raw mut members).cast(), size_of::<Members>() as u32);
        // A longer list is a failure that still fills the batch.
        // SAFETY: the job is open, and `buffer` has `size` writable bytes.
        unsafe {
            QueryInformationJobObject(self.0, JobObjectBasicProcessIdList, buffer, size, null_mut())
        };
        let pids = members.pids.into_iter().take(members.listed as usize);
        pids.filter_map(Pid::new).filter(|&pid| pid != Pid::current())
    }

    /// The PID may have been reused since it was listed, so the open process is asked again.
    fn end(&self, pid: Pid) -> Option<OwnedHandle> {
        let rights = PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_SYNCHRONIZE | PROCESS_TERMINATE;
        let process = raw::open(pid, rights).ok()??;
        let mut member = 0;
        // SAFETY: both handles are open.
        unsafe { IsProcessInJob(process.as_raw_handle(), self.0, &mut member) };
        if member == 0 || raw::ends_within(&process, 0).ok()? {
            return None;
        }
        // SAFETY: the handle is open.
        unsafe { TerminateProcess(process.as_raw_handle(), TERM as u32) };
        Some(process)
    }
}
