//! Job objects. A process is born into its parent's job, and the kernel keeps the list.
#![allow(unsafe_code)]

use std::io::{Error, ErrorKind, Result};
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::{null, null_mut};
use std::time::Duration;

use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, IsProcessInJob, JOB_OBJECT_LIMIT_BREAKAWAY_OK,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_BASIC_ACCOUNTING_INFORMATION,
    JOBOBJECT_BASIC_PROCESS_ID_LIST, JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JOBOBJECTINFOCLASS,
    JobObjectBasicAccountingInformation, JobObjectBasicProcessIdList,
    JobObjectExtendedLimitInformation, QueryInformationJobObject, SetInformationJobObject,
    TerminateJobObject,
};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, PROCESS_QUERY_INFORMATION, PROCESS_QUERY_LIMITED_INFORMATION,
    PROCESS_SYNCHRONIZE,
};

use super::{TERM, raw};
use crate::model::pid::Pid;

/// The kernel ends every member when the job is dropped, or this process ends.
pub struct Job {
    handle: OwnedHandle,
    /// A member can start a process outside the job, by asking for that.
    pub may_break_away: bool,
}

impl Job {
    pub fn new(may_break_away: bool) -> Result<Self> {
        // SAFETY: null asks for no name, and the result is null or a new handle.
        let job = unsafe { raw::own(CreateJobObjectW(null(), null())) }?;
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        if may_break_away {
            limits.BasicLimitInformation.LimitFlags |= JOB_OBJECT_LIMIT_BREAKAWAY_OK;
        }
        let (buffer, size) = ((&raw const limits).cast(), size_of_val(&limits) as u32);
        let class = JobObjectExtendedLimitInformation;
        // SAFETY: the job is open, and `buffer` is the structure of that class.
        raw::check(unsafe { SetInformationJobObject(job.as_raw_handle(), class, buffer, size) })?;
        Ok(Self { handle: job, may_break_away })
    }

    /// Makes every later child end with this process, even one that is not in its own job yet.
    pub fn enclose_children() -> Result<()> {
        // SAFETY: the call takes no pointer.
        std::mem::ManuallyDrop::new(Self::new(true)?).assign(unsafe { GetCurrentProcess() })
    }

    pub fn add(&self, process: &impl AsRawHandle) -> Result<()> {
        self.assign(process.as_raw_handle())
    }

    fn assign(&self, process: HANDLE) -> Result<()> {
        // SAFETY: both handles are open.
        match raw::check(unsafe { AssignProcessToJobObject(self.handle.as_raw_handle(), process) })
        {
            Err(error) if is_in_a_job() => {
                let why = format!(
                    "this program runs in a job object that cannot be nested, such as one with UI \
                     limits, so the command cannot get a job of its own. Use subprocess here: {error}"
                );
                Err(Error::new(ErrorKind::Unsupported, why))
            }
            assigned => assigned,
        }
    }

    /// Does not wait for the members' ends.
    pub fn terminate(&self) {
        // SAFETY: the job is open.
        unsafe { TerminateJobObject(self.handle.as_raw_handle(), TERM as u32) };
    }

    /// A PID may pass to a stranger as soon as it is listed: see `has`.
    pub fn pids(&self) -> Vec<Pid> {
        const HEAD: usize = std::mem::offset_of!(JOBOBJECT_BASIC_PROCESS_ID_LIST, ProcessIdList)
            / size_of::<usize>();
        let mut room = 256;
        loop {
            // A longer list is a failure that still fills the buffer.
            let mut list = vec![0_usize; room];
            // SAFETY: any bytes make valid numbers.
            unsafe { self.query(JobObjectBasicProcessIdList, &mut list[..]) };
            if list[room - 1] == 0 {
                return list[HEAD..].iter().copied().map_while(Pid::new).collect();
            }
            room *= 4;
        }
    }

    /// Whether the process that has the PID now is a live member.
    pub fn has(&self, pid: Pid) -> Result<bool> {
        let rights = PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_SYNCHRONIZE;
        // Wine's `IsProcessInJob` needs the full right to query, which Windows refuses more often.
        let opened = raw::open(pid, rights | PROCESS_QUERY_INFORMATION);
        let Some(process) = opened.or_else(|_| raw::open(pid, rights))? else { return Ok(false) };
        let (job, mut inside) = (self.handle.as_raw_handle(), 0);
        // SAFETY: both handles are open.
        raw::check(unsafe { IsProcessInJob(process.as_raw_handle(), job, &mut inside) })?;
        Ok(inside != 0 && !raw::ends_within(&process, 0)?)
    }

    /// The processor time of all members so far, and the most bytes that one has had committed.
    pub fn usage(&self) -> (Duration, u64) {
        let mut times = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        // SAFETY: those are the structures of these classes.
        unsafe {
            self.query(JobObjectBasicAccountingInformation, &mut times);
            self.query(JobObjectExtendedLimitInformation, &mut limits);
        }
        let units = (times.TotalUserTime + times.TotalKernelTime) as u64;
        (Duration::from_nanos(units.saturating_mul(100)), limits.PeakProcessMemoryUsed as u64)
    }

    /// # Safety
    /// What the kernel writes for `class` must make a valid `T`.
    unsafe fn query<T: ?Sized>(&self, class: JOBOBJECTINFOCLASS, reply: &mut T) {
        let (size, buffer) = (size_of_val(reply) as u32, std::ptr::from_mut(reply).cast());
        // SAFETY: the job is open, and `buffer` has `size` writable bytes.
        unsafe {
            QueryInformationJobObject(self.handle.as_raw_handle(), class, buffer, size, null_mut())
        };
    }
}

fn is_in_a_job() -> bool {
    let mut inside = 0;
    // SAFETY: `inside` is writable, and a null job means any.
    unsafe { IsProcessInJob(GetCurrentProcess(), null_mut(), &mut inside) };
    inside != 0
}
