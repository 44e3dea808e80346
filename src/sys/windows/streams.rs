//! The supervisor's standard handles, and its pipe to `Popen`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::Result;
use std::os::windows::fs::OpenOptionsExt;
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{CloseHandle, HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::Storage::FileSystem::SECURITY_ANONYMOUS;
use windows_sys::Win32::System::Console::{
    GetStdHandle, STD_ERROR_HANDLE, STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, SetStdHandle,
};

/// Connects to the named pipe with that number, which _running_windows.py has made. To pass down a
/// handle instead would change which other handles the command inherits.
pub fn take_descriptor(number: i32) -> Result<File> {
    let pipe = format!(r"\\.\pipe\hermes-procid-{number}");
    File::options().write(true).security_qos_flags(SECURITY_ANONYMOUS).open(pipe)
}

/// Windows has no SIGPIPE, and gives a new file no standard stream's place.
pub fn survive_closed_streams() {}

/// `Command` gives a child copies of our standard handles. If the child inherited the originals as
/// well, closing its stdout would not close the pipe.
pub fn stop_streams_being_inherited() {
    for stream in [STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE] {
        // SAFETY: the calls take no pointer, and fail harmlessly for a missing stream.
        unsafe { SetHandleInformation(GetStdHandle(stream), HANDLE_FLAG_INHERIT, 0) };
    }
}

/// Closes stdin and stdout, so that the other end of a pipe notices when the command closes it.
pub fn release_streams() {
    let all = [STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE];
    for stream in [STD_INPUT_HANDLE, STD_OUTPUT_HANDLE] {
        // SAFETY: Rust looks a standard handle up at each use, so it never sees the closed one.
        unsafe {
            let handle = GetStdHandle(stream);
            SetStdHandle(stream, null_mut());
            // One handle may serve as several streams.
            if all.iter().all(|other| GetStdHandle(*other) != handle) {
                CloseHandle(handle);
            }
        }
    }
}
