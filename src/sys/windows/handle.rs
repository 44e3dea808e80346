//! One process, and what stands in for signals.
#![allow(unsafe_code)]

use std::io::{Error, ErrorKind, Result};
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::sync::Arc;

use windows_sys::Win32::Foundation::{HANDLE, NTSTATUS, STATUS_PROCESS_IS_TERMINATING};
use windows_sys::Win32::System::Threading::{
    PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_SUSPEND_RESUME, PROCESS_SYNCHRONIZE,
    PROCESS_TERMINATE,
};

use super::{raw, snapshot};
use crate::model::facts::{Sighting, Status};
use crate::model::pid::Pid;

// Linux's numbers. Python's `signal.SIGTERM` is 15 here too.
pub const KILL: i32 = 9;
pub const TERM: i32 = 15;
pub const CONT: i32 = 18;
pub const STOP: i32 = 19;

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
        Some(Pin::Object(process)) if !raw::ends_within(&process, 0)? => {
            let parent = raw::basic_information(&process)?.InheritedFromUniqueProcessId;
            let created = raw::creation_time(&process)?;
            Ok(Sighting::Live(snapshot::status_from(created, parent)))
        }
        _ => Ok(Sighting::Absent),
    }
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

    pub fn unique(&self) -> Result<Option<u64>> {
        Ok(match &self.pin {
            Pin::Object(process) => raw::sequence_number(process),
            Pin::Listed(_) => None,
        })
    }

    pub fn has_ended(&self) -> Result<bool> {
        match &self.pin {
            Pin::Object(process) => raw::ends_within(process, 0),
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
                return Err(Error::new(ErrorKind::InvalidInput, "Windows has no such signal"));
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
            Err(_) if status == STATUS_PROCESS_IS_TERMINATING || self.has_ended()? => Ok(false),
            sent => sent.map(|()| true),
        }
    }
}
