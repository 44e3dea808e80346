//! The files and the folder whose locks make a PID file.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{FlockOperation, flock};

use super::byte_lock::{self, Lock};
use super::private_file::PrivateFile;

pub const STICKY: u32 = 0o1000;

/// A reader never keeps a file from being replaced or deleted here, so one attempt is enough.
pub fn outwait_readers<T>(attempt: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    attempt()
}

/// Whether only a file's owner can delete it from the folder, as in `/tmp`.
pub fn keeps_others_from_deleting(folder: &Path) -> bool {
    fs::metadata(folder).is_ok_and(|folder| folder.mode() & STICKY != 0)
}

/// Whatever the umask, so that the next user can see that the file is no longer held.
pub fn let_everyone_read(file: &File) {
    add_to_mode(file, 0o444);
}

/// Does nothing to another user's file.
pub fn add_to_mode(file: &File, bits: u32) {
    if let Ok(mode) = file.metadata().map(|metadata| metadata.mode() & 0o7777)
        && mode & bits != bits
    {
        let _ = file.set_permissions(Permissions::from_mode(mode | bits));
    }
}

pub struct LockFile {
    file: PrivateFile,
    /// Keeps the locks even if other code closes the descriptor, where the system can do that.
    anchor: Option<crate::sys::LockAnchor>,
}

impl LockFile {
    /// To `write` is also to create it. A symbolic link is not followed, and a FIFO does not block.
    pub fn open(path: &Path, write: bool) -> io::Result<Self> {
        let flags = libc::O_NOFOLLOW | libc::O_NOCTTY;
        match Self::open_with(path, write, flags | libc::O_NONBLOCK) {
            // A regular file with a lease on it, as Samba takes one. The kernel has asked
            // the lease's holder to give it up, and a plain open waits for that.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Self::open_with(path, write, flags)
            }
            opened => opened,
        }
    }

    pub fn open_folder(path: &Path) -> io::Result<Self> {
        Self::open_with(path, false, libc::O_DIRECTORY)
    }

    fn open_with(path: &Path, write: bool, flags: i32) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(write).create(write).mode(0o666).custom_flags(flags);
        Ok(Self { file: PrivateFile::open(|| options.open(path))?, anchor: None })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Takes an exclusive lock on the byte, without waiting. False if another has one.
    pub fn lock(&mut self, offset: u64) -> io::Result<bool> {
        self.set(offset, Lock::Exclusive)
    }

    pub fn lock_shared(&mut self, offset: u64) -> io::Result<bool> {
        self.set(offset, Lock::Shared)
    }

    fn set(&mut self, offset: u64, lock: Lock) -> io::Result<bool> {
        let locked = byte_lock::set(&self.file, offset, lock)?;
        if locked && self.anchor.is_none() {
            self.anchor = crate::sys::LockAnchor::new(&self.file).ok();
        }
        Ok(locked)
    }

    /// Whether another has an exclusive lock on the byte. Asking takes no lock.
    pub fn is_locked(&self, offset: u64) -> io::Result<bool> {
        Ok(byte_lock::get(&self.file, offset)? == Some(Lock::Exclusive))
    }

    /// The first byte of another's lock, of any kind, that reaches into the range.
    pub fn find_lock(&self, offset: u64, length: u64) -> io::Result<Option<u64>> {
        let found = byte_lock::in_the_way(&self.file, Lock::Exclusive, offset, length)?;
        // macOS reports another program's `flock` here too, as a lock on every byte.
        Ok(found.filter(|it| it.length == 1 || !cfg!(target_os = "macos")).map(|it| it.offset))
    }

    /// Whether another has an exclusive `lockf` or `flock` on the file. The only way to ask about a
    /// `flock` is to take one. Ours is shared, so two who ask do not see each other.
    pub fn has_any_exclusive_lock(&self) -> bool {
        let lockf = byte_lock::in_the_way(&self.file, Lock::Shared, 0, 0);
        let probe = flock(&*self.file, FlockOperation::NonBlockingLockShared);
        let _ = flock(&*self.file, FlockOperation::Unlock);
        lockf.is_ok_and(|found| found.is_some()) || probe == Err(rustix::io::Errno::WOULDBLOCK)
    }

    /// False in a forked child, unless it was shared.
    pub fn is_ours(&self) -> bool {
        self.file.is_ours()
    }

    /// Whether `path` still leads to this file, and the descriptor is still open.
    pub fn is_at(&self, path: &Path) -> bool {
        self.file.is_open() && self.file.is_at(path)
    }

    /// Frees the byte at once, whereas closing would wait for a child that has yet to call exec.
    pub fn unlock(&self, offset: u64) {
        if self.file.is_open() {
            let _ = byte_lock::set(&self.file, offset, Lock::Free);
        }
    }

    /// Frees the bytes, and removes the file at `discard` before another can lock it.
    pub fn close(self, locked: &[u64], discard: Option<&Path>) {
        if let Some(path) = discard {
            let _ = fs::remove_file(path);
        }
        for byte in locked {
            self.unlock(*byte);
        }
    }

    /// Lets forked children keep the locks too, until they call exec.
    pub fn share(&mut self) {
        self.file.share();
    }
}
