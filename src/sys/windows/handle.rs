//! One process, and what stands in for signals.
#![allow(unsafe_code)]

use std::io::{Error, ErrorKind, Result};
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle};
use std::sync::Arc;
use std::time::Duration;

use windows_sys::Win32::Foundation::{HANDLE, NTSTATUS, STATUS_PROCESS_IS_TERMINATING};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetPriorityClass, PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_SUSPEND_RESUME,
    PROCESS_SYNCHRONIZE, PROCESS_TERMINATE,
};

use super::{raw, snapshot};
use crate::model::facts::{Sighting, Status};
use crate::model::pid::Pid;
use crate::model::record::Value;

// Windows has no signals, so these have Linux's numbers. Python's `signal.SIGTERM` is 15 here too.
pub const KILL: i32 = 9;
pub const TERM: i32 = 15;
pub const CONT: i32 = 18;
pub const STOP: i32 = 19;
/// Ctrl+C. Only a supervisor sends it: see `send_to_console`.
pub const INT: i32 = 2;
/// Ctrl+Break, which is Python's `signal.SIGBREAK`. Only a supervisor sends it.
pub const BREAK: i32 = 21;

/// Knows only the signals that can end a process here.
pub fn signal_number(value: &Value<'_>) -> Option<i32> {
    let text = value.text().unwrap_or_default().to_ascii_uppercase();
    let name = text.strip_prefix("SIG").unwrap_or(&text);
    let mut known = [("TERM", TERM), ("KILL", KILL), ("INT", INT), ("BREAK", BREAK)].into_iter();
    known.find(|it| it.0 == name || value.number() == Some(it.1.into())).map(|it| it.1)
}

pub fn resume(pid: Pid) {
    if let Ok(Some(process)) = raw::open(pid, PROCESS_SUSPEND_RESUME) {
        let _ = resume_process(&process);
    }
}

/// Undoes one suspension, such as that of `CREATE_SUSPENDED`.
pub fn resume_process(process: &impl AsRawHandle) -> Result<()> {
    // SAFETY: the handle is open.
    raw::check_status(unsafe { NtResumeProcess(process.as_raw_handle()) })
}

/// This process's priority class, as a creation flag. A child inherits only the two lowest classes.
pub fn priority_class() -> u32 {
    // SAFETY: the calls take no pointer.
    unsafe { GetPriorityClass(GetCurrentProcess()) }
}

// windows-sys lacks these. The first is `TerminateProcess`, without its habit of reporting a
// process that is on its way out as "access denied".
#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    fn NtTerminateProcess(process: HANDLE, exit_code: i32) -> NTSTATUS;
    fn NtSuspendProcess(process: HANDLE) -> NTSTATUS;
    fn NtResumeProcess(process: HANDLE) -> NTSTATUS;
}

#[derive(Debug)]
pub struct Handle {
    pid: Pid,
    pub(super) pin: Pin,
}

#[derive(Debug)]
pub(super) enum Pin {
    /// While it is open, no other process can have the PID.
    Object(Arc<OwnedHandle>),
    /// The access list refuses us a handle, so each use looks the process up again.
    Listed(Status),
}

pub fn status(pid: Pid) -> Result<Sighting<Status>> {
    match Handle::open(pid)?.live().map(|handle| handle.pin) {
        Some(Pin::Listed(status)) => Ok(Sighting::Live(status)),
        Some(Pin::Object(process)) if !raw::ends_within(&*process, 0)? => {
            let parent = raw::basic_information(&process)?.InheritedFromUniqueProcessId;
            let created = raw::creation_time(&process)?;
            Ok(Sighting::Live(snapshot::status_from(created, parent)))
        }
        _ => Ok(Sighting::Absent),
    }
}

/// Whether the process is a `conhost.exe`, which Windows starts and ends with a console.
pub fn is_console_host(pid: Pid) -> bool {
    let image = || raw::image(&raw::open(pid, PROCESS_QUERY_LIMITED_INFORMATION).ok()??).ok();
    image().is_some_and(|it| it.file_name().is_some_and(snapshot::names_console_host))
}

impl Handle {
    pub fn open(pid: Pid) -> Result<Sighting<Self>> {
        let pin = match raw::open(pid, PROCESS_SYNCHRONIZE | PROCESS_QUERY_LIMITED_INFORMATION) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                // Something has the PID, and a sandbox's list may hide it: that is no proof.
                Some(Pin::Listed(snapshot::find(pid)?.ok_or(error)?))
            }
            opened => opened?.map(|process| Pin::Object(process.into())),
        };
        Ok(pin.map_or(Sighting::Absent, |pin| Sighting::Live(Self { pid, pin })))
    }

    pub fn keep(self) -> Self {
        self
    }

    /// Code that closes every descriptor of the C runtime does not touch a handle.
    pub fn is_lost(&self) -> bool {
        false
    }

    pub fn sleep(&self, timeout: Option<Duration>) -> bool {
        let Pin::Object(process) = &self.pin else { return false };
        matches!(raw::ends_within(&**process, raw::milliseconds(timeout)), Ok(false))
    }

    /// Signalled once the process has ended.
    pub fn exit_source(&self) -> Option<BorrowedHandle<'_>> {
        if let Pin::Object(process) = &self.pin { Some(process.as_handle()) } else { None }
    }

    pub fn unique(&self) -> Result<Option<u64>> {
        Ok(match &self.pin {
            Pin::Object(process) => raw::sequence_number(process),
            Pin::Listed(_) => None,
        })
    }

    pub fn has_ended(&self) -> Result<bool> {
        match &self.pin {
            Pin::Object(process) => raw::ends_within(&**process, 0),
            Pin::Listed(then) => Ok(snapshot::find(self.pid)?.is_none_or(|now| now != *then)),
        }
    }

    /// No number becomes a console event: `os.kill` turns 0 into Ctrl+C for a whole console.
    pub fn signal(&self, number: i32) -> Result<bool> {
        let rights = match number {
            0 => return Ok(!self.has_ended()?),
            TERM | KILL => PROCESS_TERMINATE,
            STOP | CONT => PROCESS_SUSPEND_RESUME,
            _ => {
                let why = "Windows cannot send that signal to one process";
                return Err(Error::new(ErrorKind::InvalidInput, why));
            }
        };
        // Open, then verify: if ours still lives, it is the one that was opened.
        let opened = raw::open(self.pid, rights);
        if self.has_ended()? {
            return Ok(false);
        }
        let Some(process) = opened? else {
            return Ok(false);
        };
        // SAFETY: the handle is open.
        let status = unsafe {
            match number {
                STOP => NtSuspendProcess(process.as_raw_handle()),
                CONT => NtResumeProcess(process.as_raw_handle()),
                _ => NtTerminateProcess(process.as_raw_handle(), number),
            }
        };
        match raw::check_status(status) {
            Err(_) if self.has_ended()? => Ok(false),
            // It is on its way out, but holds its files and ports until its handle is signalled.
            Err(_) if status == STATUS_PROCESS_IS_TERMINATING => Ok(true),
            sent => sent.map(|()| true),
        }
    }
}
