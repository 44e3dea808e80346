//! The supervisor's standard handles, and those that other processes give it.
#![allow(unsafe_code)]

use std::io::{self, IsTerminal, Result, Write};
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle, OwnedHandle};
use std::ptr::null_mut;
use std::thread;

use windows_sys::Win32::Foundation::{CloseHandle, HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::Storage::FileSystem::{FILE_TYPE_PIPE, GetFileType};
use windows_sys::Win32::System::Console::{
    GetStdHandle, STD_ERROR_HANDLE, STD_HANDLE, STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, SetStdHandle,
};
use windows_sys::Win32::System::IO::CancelSynchronousIo;

use super::raw;
use crate::sys::StreamKind;

const STREAMS: [STD_HANDLE; 3] = [STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE];

/// How many milliseconds a write to stderr may take before its reader counts as absent.
const READER_PATIENCE: u32 = 250;

/// Lets the next child inherit the handle. Returns the number by which `take_pipe` finds it there.
pub fn pass_down(pipe: &impl AsHandle) -> Result<i32> {
    let handle = pipe.as_handle().as_raw_handle();
    // SAFETY: the handle is open.
    raw::check(unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) })?;
    Ok(handle as i32)
}

/// Takes over a handle that another process has put into this one. No child inherits it.
pub fn take_pipe(number: i32) -> Result<OwnedHandle> {
    let handle = std::ptr::without_provenance_mut(number as usize);
    // SAFETY: the first call fails unless the handle is open, and its giver has kept no claim on it.
    unsafe {
        raw::check(SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0))?;
        Ok(OwnedHandle::from_raw_handle(handle))
    }
}

/// Windows has no SIGPIPE, and gives a new file no standard stream's place.
pub fn survive_closed_streams() {}

/// `Command` gives a child copies of our standard handles. If the child inherited the originals as
/// well, closing its stdout would not close the pipe.
pub fn stop_streams_being_inherited() {
    for stream in STREAMS {
        // SAFETY: the calls take no pointer, and fail harmlessly for a missing stream.
        unsafe { SetHandleInformation(GetStdHandle(stream), HANDLE_FLAG_INHERIT, 0) };
    }
}

/// Closes stdin and stdout, so that the other end of a pipe notices when the command closes it.
pub fn release_streams() {
    release(STD_INPUT_HANDLE);
    release(STD_OUTPUT_HANDLE);
}

pub fn release_stderr() {
    release(STD_ERROR_HANDLE);
}

pub fn stdin_kind() -> StreamKind {
    kind_of(&io::stdin())
}

pub fn stderr_kind() -> StreamKind {
    kind_of(&io::stderr())
}

fn kind_of(stream: &(impl AsRawHandle + IsTerminal)) -> StreamKind {
    // SAFETY: the call takes no pointer, and fails harmlessly for a missing stream.
    match unsafe { GetFileType(stream.as_raw_handle()) } {
        FILE_TYPE_PIPE => StreamKind::PipeOrSocket,
        _ if stream.is_terminal() => StreamKind::Terminal,
        _ => StreamKind::Other,
    }
}

fn release(stream: STD_HANDLE) {
    // SAFETY: Rust looks a standard handle up at each use, so it never sees the closed one.
    unsafe {
        let handle = GetStdHandle(stream);
        SetStdHandle(stream, null_mut());
        // One handle may serve as several streams.
        if STREAMS.iter().all(|other| GetStdHandle(*other) != handle) {
            CloseHandle(handle);
        }
    }
}

/// Returns 0 if stderr does not take it all in time. Windows cannot say whether a write would block,
/// so another thread makes it.
pub fn write_stderr(bytes: &[u8]) -> Result<usize> {
    let bytes = bytes.to_vec();
    let write = move || io::stderr().write_all(&bytes).map(|()| bytes.len());
    let writer = thread::Builder::new().spawn(write)?;
    if raw::ends_within(&writer, READER_PATIENCE)? {
        return writer.join().unwrap_or(Ok(0));
    }
    // SAFETY: the thread's handle is open.
    unsafe { CancelSynchronousIo(writer.as_raw_handle()) };
    Ok(0)
}
