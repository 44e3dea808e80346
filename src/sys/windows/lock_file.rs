//! The lock file beside a PID file.
//!
//! Windows cannot be asked whether a byte is locked, so `is_locked` takes a shared lock for a
//! moment, and `lock` waits until such a probe is over.
#![allow(unsafe_code)]

use std::fs::{self, File};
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
    FILE_FLAG_OPEN_REPARSE_POINT, FILE_SHARE_READ, FILE_SHARE_WRITE, LOCKFILE_EXCLUSIVE_LOCK,
    LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, UnlockFile,
};
use windows_sys::Win32::System::IO::OVERLAPPED;

use super::raw;

/// How long a reader may be in the way. One that has been suspended would be so for ever.
const READER_PATIENCE: Duration = Duration::from_secs(2);
const SHARED: u32 = 0;

pub struct LockFile(File);

impl LockFile {
    /// To `write` is also to create it. A symbolic link is not followed. While it is open, nobody
    /// can delete or rename it.
    pub fn open(path: &Path, write: bool) -> Result<Self> {
        let mut options = File::options();
        options.read(true).write(write).create(write).custom_flags(FILE_FLAG_OPEN_REPARSE_POINT);
        options.share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE);
        // Opening fails for a moment while another process deletes or renames the file.
        retry_while_busy(|| options.open(path)).map(Self)
    }

    /// A folder takes no locks here, and needs none, since the lock file cannot be deleted.
    pub fn open_folder(_path: &Path) -> Result<Self> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn file(&self) -> &File {
        &self.0
    }

    /// Takes an exclusive lock on the byte. False, without waiting, if another has one.
    pub fn lock(&mut self, offset: u64) -> Result<bool> {
        outwait_readers(|| match self.try_lock(offset, 1, LOCKFILE_EXCLUSIVE_LOCK) {
            Err(error) if is_conflict(&error) && self.is_locked(offset)? => Ok(false),
            locked => locked.map(|()| true),
        })
    }

    pub fn lock_shared(&mut self, _offset: u64) -> Result<bool> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn find_lock(&self, _offset: u64, _length: u64) -> Result<Option<u64>> {
        Err(ErrorKind::Unsupported.into())
    }

    /// Whether another has an exclusive lock on the byte.
    pub fn is_locked(&self, offset: u64) -> Result<bool> {
        self.probe(offset, 1)
    }

    /// Whether another has an exclusive lock where programs put theirs: in the first 4 GiB.
    pub fn has_any_exclusive_lock(&self) -> bool {
        self.probe(0, u32::MAX).unwrap_or(false)
    }

    fn probe(&self, offset: u64, length: u32) -> Result<bool> {
        match self.try_lock(offset, length, SHARED).map(|()| self.unlock_range(offset, length)) {
            Err(error) if is_conflict(&error) => Ok(true),
            probed => probed.map(|()| false),
        }
    }

    /// Always: there is no fork.
    pub fn is_ours(&self) -> bool {
        true
    }

    /// Always: an open file can be neither deleted nor renamed.
    pub fn is_at(&self, _path: &Path) -> bool {
        true
    }

    pub fn unlock(&self, offset: u64) {
        self.unlock_range(offset, 1);
    }

    /// Frees the bytes, and removes the file at `discard` unless another has opened it by then.
    pub fn close(self, locked: &[u64], discard: Option<&Path>) {
        locked.iter().for_each(|byte| self.unlock(*byte));
        drop(self);
        let _ = discard.map(fs::remove_file);
    }

    fn unlock_range(&self, offset: u64, length: u32) {
        let (low, high) = (offset as u32, (offset >> 32) as u32);
        // SAFETY: the handle is open.
        unsafe { UnlockFile(self.0.as_raw_handle(), low, high, length, 0) };
    }

    fn try_lock(&self, offset: u64, length: u32, kind: u32) -> Result<()> {
        let (mut place, flags) = (OVERLAPPED::default(), kind | LOCKFILE_FAIL_IMMEDIATELY);
        place.Anonymous.Anonymous.Offset = offset as u32;
        place.Anonymous.Anonymous.OffsetHigh = (offset >> 32) as u32;
        // SAFETY: the handle is open and synchronous, so `place` is not used after the call.
        raw::check(unsafe { LockFileEx(self.0.as_raw_handle(), flags, 0, length, 0, &mut place) })
    }
}

/// Any folder may: its access list can reserve a file for its creator, as in `ProgramData`.
pub fn keeps_others_from_deleting(_folder: &Path) -> bool {
    true
}

/// A file inherits the access list of its folder.
pub fn let_everyone_read(_file: &File) {}

fn is_conflict(error: &Error) -> bool {
    error.raw_os_error() == Some(ERROR_LOCK_VIOLATION as i32)
}

/// Repeats `attempt` while a reader may be in its way. Most programs open a file in a sharing mode
/// that keeps others from replacing or deleting it.
pub fn outwait_readers<T>(attempt: impl FnMut() -> Result<T>) -> Result<T> {
    retry_while_busy(attempt).map_err(|error| match is_busy(&error) {
        true => {
            let why = format!("another program may have it open: {error}");
            Error::new(ErrorKind::ResourceBusy, why)
        }
        false => error,
    })
}

fn is_busy(error: &Error) -> bool {
    let busy = [ERROR_LOCK_VIOLATION, ERROR_SHARING_VIOLATION, ERROR_ACCESS_DENIED];
    busy.iter().any(|code| error.raw_os_error() == Some(*code as i32))
}

fn retry_while_busy<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(error) if is_busy(&error) && began.elapsed() < READER_PATIENCE => {
                thread::sleep(Duration::from_millis(1));
            }
            result => return result,
        }
    }
}
