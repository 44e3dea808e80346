//! Single calls, with their failures as `io::Error`.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io::{Error, Result};
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::time::Duration;

use windows_sys::Wdk::System::Threading::{
    NtQueryInformationProcess, PROCESSINFOCLASS, ProcessBasicInformation,
};
use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_FILE_NOT_FOUND, ERROR_INVALID_PARAMETER, ERROR_SUCCESS, FILETIME,
    HANDLE, NTSTATUS, RtlNtStatusToDosError, WAIT_OBJECT_0, WAIT_TIMEOUT,
};
use windows_sys::Win32::System::Pipes::PeekNamedPipe;
use windows_sys::Win32::System::Registry::{
    HKEY_LOCAL_MACHINE, RRF_RT_REG_SZ, RRF_SUBKEY_WOW6464KEY, RegGetValueW,
};
use windows_sys::Win32::System::Threading::{
    GetProcessTimes, INFINITE, OpenProcess, PROCESS_BASIC_INFORMATION, QueryFullProcessImageNameW,
    WaitForSingleObject,
};
use windows_sys::core::{BOOL, w};

use crate::model::pid::Pid;

pub fn check(succeeded: BOOL) -> Result<()> {
    match succeeded {
        0 => Err(Error::last_os_error()),
        _ => Ok(()),
    }
}

pub fn check_status(status: NTSTATUS) -> Result<()> {
    if status >= 0 {
        return Ok(());
    }
    // SAFETY: the call takes no pointer.
    let code = unsafe { RtlNtStatusToDosError(status) };
    Err(Error::from_raw_os_error(code as i32))
}

/// Takes over the result of a call that returns a new handle, or null on failure.
///
/// # Safety
/// Nothing else may own `handle`.
pub unsafe fn own(handle: HANDLE) -> Result<OwnedHandle> {
    // SAFETY: by this function's condition.
    unsafe { HandleOrNull::from_raw_handle(handle) }.try_into().map_err(|_| Error::last_os_error())
}

/// `None` if no process has the PID. One that has exited keeps it while any handle is open.
pub fn open(pid: Pid, rights: u32) -> Result<Option<OwnedHandle>> {
    // The kernel would ignore the low two bits and open a neighbour.
    if pid.get() % 4 != 0 {
        return Ok(None);
    }
    // SAFETY: the result is null or a new handle, which no child inherits.
    match unsafe { own(OpenProcess(rights, 0, pid.get() as u32)) } {
        Err(error) if error.raw_os_error() == Some(ERROR_INVALID_PARAMETER as i32) => Ok(None),
        opened => opened.map(Some),
    }
}

/// A timeout for a wait. It is rounded up, or the last millisecond of the wait would spin.
pub fn milliseconds(timeout: Option<Duration>) -> u32 {
    timeout.and_then(|it| it.as_nanos().div_ceil(1_000_000).try_into().ok()).unwrap_or(INFINITE)
}

/// Waits on the handle. `GetExitCodeProcess` would take the exit code 259 for "still running".
pub fn ends_within(process: &impl AsRawHandle, milliseconds: u32) -> Result<bool> {
    // SAFETY: the handle is open.
    match unsafe { WaitForSingleObject(process.as_raw_handle(), milliseconds) } {
        WAIT_OBJECT_0 => Ok(true),
        WAIT_TIMEOUT => Ok(false),
        _ => Err(Error::last_os_error()),
    }
}

/// An error at the pipe's EOF.
pub fn unread_bytes(pipe: &OwnedHandle) -> Result<u32> {
    let (pipe, mut count) = (pipe.as_raw_handle(), 0);
    // SAFETY: the pipe is open, and `count` is writable.
    check(unsafe { PeekNamedPipe(pipe, null_mut(), 0, null_mut(), &mut count, null_mut()) })?;
    Ok(count)
}

/// In units of 100 ns since 1601.
pub fn creation_time(process: &OwnedHandle) -> Result<u64> {
    times(process).map(|[created, ..]| created)
}

pub fn processor_time(process: &OwnedHandle) -> Result<Duration> {
    times(process).map(|[.., kernel, user]| Duration::from_nanos((kernel + user) * 100))
}

fn times(process: &OwnedHandle) -> Result<[u64; 4]> {
    let mut times = [FILETIME::default(); 4];
    let [created, exited, kernel, user] = &mut times;
    // SAFETY: the handle is open and the four times are writable.
    check(unsafe { GetProcessTimes(process.as_raw_handle(), created, exited, kernel, user) })?;
    Ok(times.map(|time| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)))
}

/// The path of the process's executable.
pub fn image(process: &impl AsRawHandle) -> Result<PathBuf> {
    const LONGEST_PATH: usize = 1 << 15;
    let (mut path, mut length) = (Vec::with_capacity(LONGEST_PATH), LONGEST_PATH as u32);
    let process = process.as_raw_handle();
    // SAFETY: `path` has room for `length` units, and the call says how many it has written.
    unsafe {
        check(QueryFullProcessImageNameW(process, 0, path.as_mut_ptr(), &mut length))?;
        path.set_len(length as usize);
    }
    Ok(OsString::from_wide(&path).into())
}

pub fn basic_information(process: &OwnedHandle) -> Result<PROCESS_BASIC_INFORMATION> {
    // SAFETY: that is the structure of this class.
    unsafe { query(process, ProcessBasicInformation) }
}

/// Grows with each process of a boot, whatever the clock does. Early Windows 10 and Wine lack it.
pub fn sequence_number(process: &OwnedHandle) -> Option<u64> {
    const PROCESS_SEQUENCE_NUMBER: PROCESSINFOCLASS = 92;
    // SAFETY: any bytes make a valid number.
    unsafe { query(process, PROCESS_SEQUENCE_NUMBER) }.ok()
}

/// # Safety
/// What the kernel writes for `class` must make a valid `T`.
pub unsafe fn query<T: Default>(process: &OwnedHandle, class: PROCESSINFOCLASS) -> Result<T> {
    let mut info = T::default();
    let (buffer, size) = ((&raw mut info).cast(), size_of::<T>() as u32);
    // SAFETY: the handle is open and `buffer` has `size` writable bytes.
    check_status(unsafe {
        NtQueryInformationProcess(process.as_raw_handle(), class, buffer, size, null_mut())
    })?;
    Ok(info)
}

pub fn machine_guid() -> Result<Option<Vec<u8>>> {
    let (key, name) = (w!(r"SOFTWARE\Microsoft\Cryptography"), w!("MachineGuid"));
    let flags = RRF_RT_REG_SZ | RRF_SUBKEY_WOW6464KEY;
    let mut text = [0_u16; 256];
    let (buffer, mut size) = (text.as_mut_ptr().cast(), size_of_val(&text) as u32);
    // SAFETY: both names end in a NUL, and `buffer` has `size` writable bytes.
    match unsafe {
        RegGetValueW(HKEY_LOCAL_MACHINE, key, name, flags, null_mut(), buffer, &mut size)
    } {
        ERROR_SUCCESS => {
            let units = text.iter().take_while(|&&unit| unit != 0);
            Ok(Some(units.flat_map(|unit| unit.to_le_bytes()).collect()))
        }
        ERROR_FILE_NOT_FOUND | ERROR_ACCESS_DENIED => Ok(None),
        code => Err(Error::from_raw_os_error(code as i32)),
    }
}
