//! The pipes that `subprocess` makes. Unlike ours, they cannot be waited on, and every call on one
//! blocks. So a thread makes the call that waits.
#![allow(unsafe_code)]

use std::io::Result;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle};
use std::ptr::{dangling_mut, null_mut};
use std::thread::{self, JoinHandle};

use windows_sys::Win32::Foundation::{DUPLICATE_SAME_ACCESS, DuplicateHandle, HANDLE};
use windows_sys::Win32::Storage::FileSystem::ReadFile;
use windows_sys::Win32::System::IO::CancelSynchronousIo;
use windows_sys::Win32::System::Threading::{GetCurrentProcess, PROCESS_DUP_HANDLE};

use super::raw;
use crate::model::pid::Pid;

/// A copy of the handle that has that number in this process.
pub fn copy_handle(number: usize) -> Result<OwnedHandle> {
    // SAFETY: the first call takes no pointer, and the copy is a new handle.
    unsafe { raw::own(duplicate(std::ptr::without_provenance_mut(number), GetCurrentProcess())?) }
}

fn duplicate(handle: HANDLE, into: HANDLE) -> Result<HANDLE> {
    let mut copy = null_mut();
    // SAFETY: `copy` is writable, and the call fails for a handle that is not open.
    raw::check(unsafe {
        DuplicateHandle(GetCurrentProcess(), handle, into, &mut copy, 0, 0, DUPLICATE_SAME_ACCESS)
    })?;
    Ok(copy)
}

/// A process that is to be given handles.
pub struct Recipient(OwnedHandle);

impl Recipient {
    pub fn open(pid: Pid) -> Result<Option<Self>> {
        Ok(raw::open(pid, PROCESS_DUP_HANDLE)?.map(Self))
    }

    /// Returns the number by which `take_pipe` finds the copy in that process.
    pub fn give(&self, pipe: &OwnedHandle) -> Result<i32> {
        duplicate(pipe.as_raw_handle(), self.0.as_raw_handle()).map(|copy| copy as i32)
    }
}

/// Whether a read would return at once, with bytes or with the EOF.
pub fn is_readable(pipe: &OwnedHandle) -> bool {
    !matches!(raw::unread_bytes(pipe), Ok(0))
}

/// A thread that ends once a pipe is readable. It takes nothing out, and dropping it ends it.
pub struct Lookout(JoinHandle<()>);

impl Lookout {
    pub fn start(pipe: &OwnedHandle) -> Result<Self> {
        let pipe = pipe.try_clone()?;
        // SAFETY: the pipe is open, and nothing is written to the buffer.
        let read_nothing = move || unsafe {
            ReadFile(pipe.as_raw_handle(), dangling_mut(), 0, &mut 0, null_mut());
        };
        thread::Builder::new().spawn(read_nothing).map(Self)
    }
}

impl AsHandle for Lookout {
    fn as_handle(&self) -> BorrowedHandle<'_> {
        self.0.as_handle()
    }
}

impl Drop for Lookout {
    fn drop(&mut self) {
        // A cancellation that comes before the read has begun is lost, so it is repeated.
        while !self.0.is_finished() {
            // SAFETY: the thread's handle is open.
            unsafe { CancelSynchronousIo(self.0.as_raw_handle()) };
            thread::yield_now();
        }
    }
}
