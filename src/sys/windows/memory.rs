//! The command line and the environment, as another process keeps them in its own memory.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io::{Error, ErrorKind, Result};
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null_mut;

use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::Threading::{
    PEB, PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_VM_READ, RTL_USER_PROCESS_PARAMETERS,
};

use super::raw;
use crate::model::pid::Pid;

const PAGE: usize = 4096;
const ATTEMPTS: usize = 8;

/// The SDK's structure ends just before the pointer to the environment.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Parameters {
    public: RTL_USER_PROCESS_PARAMETERS,
    environment: usize,
}

pub fn command_line(pid: Pid) -> Result<Vec<u16>> {
    with_parameters(pid, |process, parameters| {
        let line = parameters.public.CommandLine;
        // SAFETY: any bytes make a valid number.
        unsafe { read(process, line.Buffer.addr(), usize::from(line.Length) / 2) }
    })
}

/// `NAME=value` strings, each ended by a NUL.
pub fn environment(pid: Pid) -> Result<Vec<u16>> {
    with_parameters(pid, |process, parameters| {
        let mut block = Vec::new();
        // An empty string ends the block. The page after that one may not be mapped.
        loop {
            let (address, seen) = (parameters.environment + block.len() * 2, block.len());
            // SAFETY: any bytes make a valid number.
            block.extend(unsafe {
                read::<u16>(process, address, (PAGE - address % PAGE).div_ceil(2))
            }?);
            let is_end = |at: &usize| block[*at] == 0 && (*at == 0 || block[at - 1] == 0);
            if let Some(end) = (seen..block.len()).find(is_end) {
                block.truncate(end);
                return Ok(block);
            }
        }
    })
}

/// A process moves its parameters as it starts, and its environment as that grows. The memory that
/// it leaves may be unmapped or hold anything, so a read counts only if nothing has moved meanwhile.
fn with_parameters<T>(pid: Pid, work: impl Fn(&OwnedHandle, Parameters) -> Result<T>) -> Result<T> {
    let rights = PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_VM_READ;
    let process = raw::open(pid, rights)?.ok_or(ErrorKind::NotFound)?;
    let peb = raw::basic_information(&process)?.PebBaseAddress.addr();
    // SAFETY: any bytes make valid values of these types, whose pointers are never followed.
    let locate = || unsafe {
        let address = read::<PEB>(&process, peb, 1)?[0].ProcessParameters.addr();
        let parameters = read::<Parameters>(&process, address, 1).map(|it| it[0]);
        Result::Ok(((address, parameters.as_ref().ok().map(|it| it.environment)), parameters))
    };
    for _ in 0..ATTEMPTS {
        let (places, parameters) = locate()?;
        let result = parameters.and_then(|parameters| work(&process, parameters));
        if locate()?.0 == places {
            return result;
        }
    }
    Err(Error::new(ErrorKind::ResourceBusy, "the process keeps moving its environment"))
}

/// # Safety
/// Any bytes must make a valid `T`.
unsafe fn read<T: Copy + Default>(
    process: &OwnedHandle,
    from: usize,
    count: usize,
) -> Result<Vec<T>> {
    let mut items = vec![T::default(); count];
    let (to, size) = (items.as_mut_ptr().cast::<c_void>(), size_of_val(&*items));
    // SAFETY: `to` has `size` writable bytes, and the kernel checks `from`.
    raw::check(unsafe {
        ReadProcessMemory(process.as_raw_handle(), from as *const c_void, to, size, null_mut())
    })?;
    Ok(items)
}
