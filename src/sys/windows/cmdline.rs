//! A process's command line, read from its memory and split as the shell's library splits it.
#![allow(unsafe_code)]

use std::ffi::{OsString, c_void};
use std::io::{Error, ErrorKind, Result};
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null_mut;
use std::slice;

use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::Threading::{
    PEB, PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_VM_READ, RTL_USER_PROCESS_PARAMETERS,
};
use windows_sys::Win32::UI::Shell::CommandLineToArgvW;

use super::raw;
use crate::model::pid::Pid;

pub fn cmdline(pid: Pid) -> Result<Vec<OsString>> {
    let rights = PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_VM_READ;
    let process = raw::open(pid, rights)?.ok_or(ErrorKind::NotFound)?;
    let address = raw::basic_information(&process)?.PebBaseAddress;
    // SAFETY: any bytes make a valid value of these types. Their pointers are never followed here.
    let text = unsafe {
        let block = read::<PEB>(&process, address, 1)?[0];
        let address = block.ProcessParameters;
        let line = read::<RTL_USER_PROCESS_PARAMETERS>(&process, address, 1)?[0].CommandLine;
        read::<u16>(&process, line.Buffer, usize::from(line.Length) / 2)?
    };
    split(text)
}

/// # Safety
/// Any bytes must make a valid `T`.
unsafe fn read<T: Copy + Default>(
    process: &OwnedHandle,
    from: *const T,
    count: usize,
) -> Result<Vec<T>> {
    let mut items = vec![T::default(); count];
    let (to, size) = (items.as_mut_ptr().cast::<c_void>(), size_of_val(&*items));
    // SAFETY: `to` has `size` writable bytes, and the kernel checks `from`.
    raw::check(unsafe {
        ReadProcessMemory(process.as_raw_handle(), from.cast(), to, size, null_mut())
    })?;
    Ok(items)
}

fn split(mut line: Vec<u16>) -> Result<Vec<OsString>> {
    line.push(0);
    // For an empty line, the call would answer with the path of our own program.
    if line[0] == 0 {
        return Ok(Vec::new());
    }
    let mut count = 0;
    // SAFETY: `line` ends in a NUL. The result is null, or one block for `LocalFree` that holds
    // `count` pointers to strings that end in a NUL.
    unsafe {
        let block = CommandLineToArgvW(line.as_ptr(), &mut count);
        if block.is_null() {
            return Err(Error::last_os_error());
        }
        let arguments = slice::from_raw_parts(block, count as usize).iter().map(|&text| {
            let length = (0..).take_while(|&index| *text.add(index) != 0).count();
            OsString::from_wide(slice::from_raw_parts(text, length))
        });
        let arguments = arguments.collect();
        LocalFree(block.cast());
        Ok(arguments)
    }
}
