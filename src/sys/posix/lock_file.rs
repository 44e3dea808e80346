//! The lock file beside a PID file.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::byte_lock::{self, Lock};
use super::private_file::PrivateFile;

/// A reader never keeps a file from being replaced or deleted here, so one attempt is enough.
pub fn outwait_readers<T>(attempt: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    attempt()
}

pub struct LockFile {
    file: PrivateFile,
    /// Keeps the locks even if other code closes the descriptor, where the system can do that.
    anchor: Option<crate::sys::LockAnchor>,
}

impl LockFile {
    /// To `write` is also to create it. A symbolic link is not followed, and a FIFO does not block.
    pub fn open(path: &Path, write: bool) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(write).create(write).mode(0o666);
        options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY);
        Ok(Self { file: PrivateFile::open(|| options.open(path))?, anchor: None })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Takes an exclusive lock on the byte, without waiting. False if another has one.
    pub fn lock(&mut self, offset: u64) -> io::Result<bool> {
        let locked = byte_lock::set(&self.file, offset, Lock::Exclusive)?;
        if locked && self.anchor.is_none() {
            self.anchor = crate::sys::LockAnchor::new(&self.file).ok();
        }
        Ok(locked)
    }

    /// Whether another has an exclusive lock on the byte. Asking takes no lock.
    pub fn is_locked(&self, offset: u64) -> io::Result<bool> {
        Ok(byte_lock::get(&self.file, offset)? == Some(Lock::Exclusive))
    }

    /// False in a forked child, and if other code has closed the descriptor.
    pub fn is_open(&self) -> bool {
        self.file.is_open()
    }

    /// Frees the byte at once, whereas closing would wait for a child that has yet to call exec.
    pub fn unlock(&self, offset: u64) {
        if self.file.is_open() {
            let _ = byte_lock::set(&self.file, offset, Lock::Free);
        }
    }

    /// Lets forked children keep the locks too, until they call exec.
    pub fn share(&mut self) {
        self.file.share();
    }
}
