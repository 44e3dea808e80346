//! The lock file beside a PID file.
//!
//! Windows cannot be asked whether a byte is locked, so `is_locked` takes a shared lock for a
//! moment, and `lock` waits until such a probe is over.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{Error, ErrorKind, Result};
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_LOCK_VIOLATION, ERROR_SHARING_VIOLATION,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_OPEN_REPARSE_POINT, LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx,
    UnlockFile,
};
use windows_sys::Win32::System::IO::OVERLAPPED;

use super::raw;

/// How long a reader may be in the way. One that has been suspended would be so for ever.
const READER_PATIENCE: Duration = Duration::from_secs(2);
const SHARED: u32 = 0;

pub struct LockFile(File);

impl LockFile {
    /// To `write` is also to create it. A symbolic link is not followed.
    pub fn open(path: &Path, write: bool) -> Result<Self> {
        let mut options = File::options();
        options.read(true).write(write).create(write).custom_flags(FILE_FLAG_OPEN_REPARSE_POINT);
        options.open(path).map(Self)
    }

    pub fn file(&self) -> &File {
        &self.0
    }

    /// Takes an exclusive lock on the byte. False, without waiting, if another has one.
    pub fn lock(&mut self, offset: u64) -> Result<bool> {
        outwait_readers(|| match self.try_lock(offset, LOCKFILE_EXCLUSIVE_LOCK) {
            Err(error) if is_conflict(&error) && self.is_locked(offset)? => Ok(false),
            locked => locked.map(|()| true),
        })
    }

    /// Whether another has an exclusive lock on the byte.
    pub fn is_locked(&self, offset: u64) -> Result<bool> {
        match self.try_lock(offset, SHARED).map(|()| self.unlock(offset)) {
            Err(error) if is_conflict(&error) => Ok(true),
            probed => probed.map(|()| false),
        }
    }

    /// Always: there is no fork, and code that closes every descriptor does not touch a handle.
    pub fn is_open(&self) -> bool {
        true
    }

    pub fn unlock(&self, offset: u64) {
        // SAFETY: the handle is open.
        unsafe { UnlockFile(self.0.as_raw_handle(), offset as u32, (offset >> 32) as u32, 1, 0) };
    }

    fn try_lock(&self, offset: u64, kind: u32) -> Result<()> {
        let (mut place, flags) = (OVERLAPPED::default(), kind | LOCKFILE_FAIL_IMMEDIATELY);
        place.Anonymous.Anonymous.Offset = offset as u32;
        place.Anonymous.Anonymous.OffsetHigh = (offset >> 32) as u32;
        // SAFETY: the handle is open and synchronous, so `place` is not used after the call.
        raw::check(unsafe { LockFileEx(self.0.as_raw_handle(), flags, 0, 1, 0, &mut place) })
    }
}

fn is_conflict(error: &Error) -> bool {
    error.raw_os_error() == Some(ERROR_LOCK_VIOLATION as i32)
}

/// Repeats `attempt` while a reader may be in its way. Most programs open a file in a sharing mode
/// that keeps others from replacing or deleting it.
pub fn outwait_readers<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let busy = [ERROR_LOCK_VIOLATION, ERROR_SHARING_VIOLATION, ERROR_ACCESS_DENIED];
    let began = Instant::now();
    loop {
        match attempt() {
            Err(error) if busy.iter().any(|code| error.raw_os_error() == Some(*code as i32)) => {
                if began.elapsed() > READER_PATIENCE {
                    let why = format!("another program may have it open: {error}");
                    return Err(Error::new(ErrorKind::ResourceBusy, why));
                }
                thread::sleep(Duration::from_millis(1));
            }
            result => return result,
        }
    }
}
