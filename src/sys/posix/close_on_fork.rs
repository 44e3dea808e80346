//! The list of descriptors that a forked child closes at once.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::Path;
use std::sync::Mutex;

use nix::sys::stat::{FileStat, fstat, lstat};

use crate::sys::lock;

/// Locked only while forks are forbidden, so a child always finds it free.
static LISTED: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

/// A descriptor, and the file that it was opened on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    fd: RawFd,
    device: libc::dev_t,
    inode: u64,
}

impl Entry {
    pub fn of(fd: RawFd) -> io::Result<Self> {
        // SAFETY: `fstat` does no harm if the number is closed, or means another file by now.
        Ok(Self::new(fd, fstat(unsafe { BorrowedFd::borrow_raw(fd) })?))
    }

    fn new(fd: RawFd, stat: FileStat) -> Self {
        #[allow(clippy::useless_conversion, reason = "it has 32 bits on some targets")]
        Self { fd, device: stat.st_dev, inode: stat.st_ino.into() }
    }

    /// False if other code has closed the descriptor.
    pub fn is_intact(self) -> bool {
        Self::of(self.fd).is_ok_and(|now| now == self)
    }

    /// Whether `path` leads to the file that was opened.
    pub fn is_at(self, path: &Path) -> bool {
        lstat(path).is_ok_and(|stat| Self::new(self.fd, stat) == self)
    }
}

/// Forks must be forbidden meanwhile.
pub fn add(entry: Entry) {
    lock(&LISTED).push(entry);
}

/// Forks must be forbidden meanwhile.
pub fn remove(entry: Entry) {
    let mut listed = lock(&LISTED);
    if let Some(at) = listed.iter().position(|other| *other == entry) {
        listed.swap_remove(at);
    }
}

/// For the child, straight after the fork.
pub fn close_all() {
    for entry in lock(&LISTED).drain(..) {
        if entry.is_intact() {
            // SAFETY: its `PrivateFile` sees that this process is not its owner, and leaves it alone.
            unsafe { libc::close(entry.fd) };
        }
    }
}
