//! A process's command line, split into arguments by `CommandLineToArgvW`.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io::{Error, ErrorKind, Result};
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null_mut;
use std::slice;

use windows_sys::Wdk::System::Threading::{
    NtQueryInformationProcess, ProcessCommandLineInformation,
};
use windows_sys::Win32::Foundation::{LocalFree, UNICODE_STRING};
use windows_sys::Win32::System::Threading::PROCESS_QUERY_LIMITED_INFORMATION;
use windows_sys::Win32::UI::Shell::CommandLineToArgvW;

use super::{memory, raw};
use crate::model::pid::Pid;

pub fn cmdline(pid: Pid) -> Result<Vec<OsString>> {
    let process = raw::open(pid, PROCESS_QUERY_LIMITED_INFORMATION)?.ok_or(ErrorKind::NotFound)?;
    // Wine lacks the kernel's call, so there the line is read from the process's memory.
    split(ask_kernel(&process).or_else(|_| memory::command_line(pid))?)
}

/// Unlike a read of its memory, this works on a process that is elevated or has only just started.
fn ask_kernel(process: &OwnedHandle) -> Result<Vec<u16>> {
    #[repr(C)]
    struct Reply(UNICODE_STRING, [u16; 1 << 15]);
    let mut reply = Box::<Reply>::new_uninit();
    let (buffer, size) = (reply.as_mut_ptr(), size_of::<Reply>() as u32);
    let (process, class) = (process.as_raw_handle(), ProcessCommandLineInformation);
    // SAFETY: `buffer` has `size` writable bytes. On success it begins with a string's header,
    // which points to the text behind it.
    unsafe {
        let status = NtQueryInformationProcess(process, class, buffer.cast(), size, null_mut());
        raw::check_status(status)?;
        Ok(match (*buffer).0 {
            UNICODE_STRING { Length: 0, .. } => Vec::new(),
            line => slice::from_raw_parts(line.Buffer, usize::from(line.Length) / 2).to_vec(),
        })
    }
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
