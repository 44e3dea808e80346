//! The list of all processes, which no access list guards. Toolhelp's lacks the creation times.
#![allow(unsafe_code)]

use std::io::{Error, ErrorKind, Result};
use std::mem::offset_of;

use windows_sys::Wdk::System::SystemInformation::{
    NtQuerySystemInformation, SystemProcessInformation,
};
use windows_sys::Win32::Foundation::STATUS_INFO_LENGTH_MISMATCH;
use windows_sys::Win32::System::WindowsProgramming::SYSTEM_PROCESS_INFORMATION as Entry;

use super::raw;
use crate::model::facts::Status;
use crate::model::pid::Pid;

const NEXT: usize = offset_of!(Entry, NextEntryOffset);
const PID: usize = offset_of!(Entry, UniqueProcessId);
// The SDK lists `CreateTime` and `InheritedFromUniqueProcessId` as reserved.
const CREATED: usize = offset_of!(Entry, Reserved1) + 24;
const PARENT: usize = offset_of!(Entry, Reserved2);

/// 1970, in units of 100 ns since 1601.
const UNIX_EPOCH: u64 = 116_444_736_000_000_000;

pub fn status_from(created: u64, parent: usize) -> Status {
    let since_epoch = created.checked_sub(UNIX_EPOCH);
    Status {
        start: since_epoch.and_then(|units| units.checked_mul(100)),
        parent: Pid::new(parent),
        ..Status::default()
    }
}

pub fn find(pid: Pid) -> Result<Option<Status>> {
    let found = live_processes()?.into_iter().find(|entry| entry.0 == pid);
    Ok(found.map(|entry| entry.1))
}

pub fn live_processes() -> Result<Vec<(Pid, Status)>> {
    let mut room = 1 << 19;
    loop {
        // The system heap aligns every block as the entries need.
        let mut reply = vec![0_u8; room as usize];
        let (buffer, mut needed) = (reply.as_mut_ptr().cast(), 0);
        // SAFETY: `buffer` has `room` writable bytes.
        let status = unsafe {
            NtQuerySystemInformation(SystemProcessInformation, buffer, room, &mut needed)
        };
        if status != STATUS_INFO_LENGTH_MISMATCH {
            raw::check_status(status)?;
            return parse(&reply).ok_or_else(|| Error::from(ErrorKind::InvalidData));
        }
        room = needed.max(room) * 2;
    }
}

fn parse(mut rest: &[u8]) -> Option<Vec<(Pid, Status)>> {
    let mut found = Vec::new();
    loop {
        let created = u64::from_ne_bytes(field(rest, CREATED)?);
        let status = status_from(created, usize::from_ne_bytes(field(rest, PARENT)?));
        let pid = Pid::new(usize::from_ne_bytes(field(rest, PID)?));
        found.extend(pid.map(|pid| (pid, status)));
        match u32::from_ne_bytes(field(rest, NEXT)?) {
            0 => return Some(found),
            next => rest = rest.get(next as usize..)?,
        }
    }
}

fn field<const N: usize>(entry: &[u8], offset: usize) -> Option<[u8; N]> {
    entry.get(offset..)?.first_chunk().copied()
}
