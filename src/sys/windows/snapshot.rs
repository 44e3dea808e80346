//! The list of all processes, which shows even those that we may not open. It comes from
//! `NtQuerySystemInformation`, because Toolhelp's list lacks the creation times.
#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::io::{Error, ErrorKind, Result};
use std::mem::offset_of;
use std::os::windows::ffi::OsStringExt;

use windows_sys::Wdk::System::SystemInformation::{
    NtQuerySystemInformation, SystemProcessInformation,
};
use windows_sys::Win32::Foundation::{STATUS_INFO_LENGTH_MISMATCH, UNICODE_STRING};
use windows_sys::Win32::System::WindowsProgramming::SYSTEM_PROCESS_INFORMATION as Entry;

use super::raw;
use crate::model::facts::Status;
use crate::model::pid::Pid;

const NEXT: usize = offset_of!(Entry, NextEntryOffset);
const PID: usize = offset_of!(Entry, UniqueProcessId);
const NAME_SIZE: usize = offset_of!(Entry, ImageName) + offset_of!(UNICODE_STRING, Length);
const NAME: usize = offset_of!(Entry, ImageName) + offset_of!(UNICODE_STRING, Buffer);
// The SDK lists `CreateTime` and `InheritedFromUniqueProcessId` as reserved.
const CREATED: usize = offset_of!(Entry, Reserved1) + 24;
const PARENT: usize = offset_of!(Entry, Reserved2);

/// 1970, in units of 100 ns since 1601.
const UNIX_EPOCH: u64 = 116_444_736_000_000_000;

struct Listed {
    pid: Pid,
    status: Status,
    name: OsString,
}

pub fn status_from(created: u64, parent: usize) -> Status {
    let since_epoch = created.checked_sub(UNIX_EPOCH);
    Status {
        start: since_epoch.and_then(|units| units.checked_mul(100)),
        parent: Pid::new(parent),
        may_be_keeper: true,
        ..Status::default()
    }
}

pub fn find(pid: Pid) -> Result<Option<Status>> {
    Ok(list()?.into_iter().find(|it| it.pid == pid).map(|it| it.status))
}

/// The file name of the process's executable.
pub fn name(pid: Pid) -> Result<OsString> {
    let listed = list()?.into_iter().find(|it| it.pid == pid);
    Ok(listed.ok_or(ErrorKind::PermissionDenied)?.name)
}

pub fn all_pids() -> Result<Vec<Pid>> {
    Ok(list()?.into_iter().map(|it| it.pid).collect())
}

/// The processes that can be members of a tree, which leaves out `conhost.exe`. Windows makes that
/// a child of the first process on a console, and ends it after the last. To end it sooner would
/// take the console from the others, and the caller may be one of them.
pub fn live_processes() -> Result<Vec<(Pid, Status)>> {
    let all = list()?;
    // `conhost.exe COMMAND` is an ordinary parent, through which the tree goes on.
    let has_child = |host: &Listed| {
        all.iter()
            .any(|it| it.status.parent == Some(host.pid) && it.status.start >= host.status.start)
    };
    let members = all.iter().filter(|it| !names_console_host(&it.name) || has_child(it));
    Ok(members.map(|it| (it.pid, it.status)).collect())
}

pub fn names_console_host(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case("conhost.exe")
}

fn list() -> Result<Vec<Listed>> {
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

fn parse(reply: &[u8]) -> Option<Vec<Listed>> {
    let (mut found, mut rest) = (Vec::new(), reply);
    loop {
        let created = u64::from_ne_bytes(field(rest, CREATED)?);
        let name = name_in(reply, rest).unwrap_or_default();
        let status = status_from(created, usize::from_ne_bytes(field(rest, PARENT)?));
        let pid = Pid::new(usize::from_ne_bytes(field(rest, PID)?));
        found.extend(pid.map(|pid| Listed { pid, status, name }));
        match u32::from_ne_bytes(field(rest, NEXT)?) {
            0 => return Some(found),
            next => rest = rest.get(next as usize..)?,
        }
    }
}

/// An entry points to its name, which lies elsewhere in the reply.
fn name_in(reply: &[u8], entry: &[u8]) -> Option<OsString> {
    let offset = usize::from_ne_bytes(field(entry, NAME)?).checked_sub(reply.as_ptr().addr())?;
    let size = u16::from_ne_bytes(field(entry, NAME_SIZE)?);
    let (units, _) = reply.get(offset..)?.get(..size.into())?.as_chunks();
    Some(OsString::from_wide(&Vec::from_iter(units.iter().copied().map(u16::from_ne_bytes))))
}

fn field<const N: usize>(entry: &[u8], offset: usize) -> Option<[u8; N]> {
    entry.get(offset..)?.first_chunk().copied()
}
