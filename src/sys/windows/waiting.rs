//! Waiting for any of a few kernel objects.
#![allow(unsafe_code)]

use std::io::Result;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle};
use std::ptr::null;
use std::time::Duration;

use windows_sys::Win32::System::Threading::{CreateEventW, SetEvent, WaitForMultipleObjects};

use super::raw;
use crate::sys::POLL_INTERVAL;

/// The most objects that one wait takes.
const MOST_OBJECTS: usize = 64;

/// An event object, with which another thread or the kernel ends a wait.
pub struct Bell(OwnedHandle);

impl Bell {
    /// Each ringing ends one wait.
    pub fn new() -> Result<Self> {
        Self::create(false)
    }

    /// One ringing ends every wait, also the later ones.
    pub fn lasting() -> Result<Self> {
        Self::create(true)
    }

    fn create(stays_set: bool) -> Result<Self> {
        // SAFETY: null asks for no name, and the result is null or a new handle.
        unsafe { raw::own(CreateEventW(null(), stays_set.into(), 0, null())) }.map(Self)
    }

    pub fn ring(&self) {
        // SAFETY: the handle is open.
        unsafe { SetEvent(self.0.as_raw_handle()) };
    }
}

impl AsHandle for Bell {
    fn as_handle(&self) -> BorrowedHandle<'_> {
        self.0.as_handle()
    }
}

/// Sleeps until one of `objects` is signalled. It returns early if they are too many to watch.
pub fn await_any(objects: &[BorrowedHandle<'_>], timeout: Option<Duration>) {
    let watched = Vec::from_iter(objects.iter().take(MOST_OBJECTS).map(AsRawHandle::as_raw_handle));
    let limit = (objects.len() > MOST_OBJECTS).then_some(POLL_INTERVAL / 10);
    let timeout = raw::milliseconds(timeout.into_iter().chain(limit).min());
    // SAFETY: the handles are open, and `watched` has that many.
    unsafe { WaitForMultipleObjects(watched.len() as u32, watched.as_ptr(), 0, timeout) };
}
