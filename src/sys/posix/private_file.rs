//! An open file that a forked child does not inherit. A lock on an open file description lasts
//! while any process shares that description, so a child's copy would keep its parent's lock.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::path::Path;
use std::sync::Mutex;

use nix::sys::stat::{FileStat, fstat, lstat};

use super::fork::{between_forks, forbid_forks, fork_count};
use crate::sys::lock;

/// Locked only while forks are forbidden, so a child always finds it free.
static OPEN: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq, Eq)]
struct Entry {
    fd: RawFd,
    device: libc::dev_t,
    inode: u64,
}

impl Entry {
    fn of(fd: RawFd) -> io::Result<Self> {
        // SAFETY: `fstat` does no harm if the number is closed, or means another file by now.
        Ok(Self::new(fd, fstat(unsafe { BorrowedFd::borrow_raw(fd) })?))
    }

    fn new(fd: RawFd, stat: FileStat) -> Self {
        #[allow(clippy::useless_conversion, reason = "it has 32 bits on some targets")]
        Self { fd, device: stat.st_dev, inode: stat.st_ino.into() }
    }

    /// False if other code has closed the descriptor.
    fn is_intact(self) -> bool {
        Self::of(self.fd).is_ok_and(|now| now == self)
    }
}

pub struct PrivateFile {
    file: ManuallyDrop<File>,
    entry: Entry,
    /// The `fork_count` of the only process that has it. `None` once it is shared.
    owner: Option<u64>,
}

impl PrivateFile {
    pub fn open(open: impl Fn() -> io::Result<File>) -> io::Result<Self> {
        let opened = || open().and_then(|file| Ok((Entry::of(file.as_raw_fd())?, file)));
        let ((entry, file), _no_forks) = between_forks(opened)?;
        lock(&OPEN).push(entry);
        Ok(Self { file: ManuallyDrop::new(file), entry, owner: Some(fork_count()) })
    }

    /// Lets forked children inherit it after all.
    pub fn share(&mut self) {
        let _no_forks = forbid_forks();
        self.unlist();
        self.owner = None;
    }

    fn unlist(&self) {
        let mut open = lock(&OPEN);
        if let Some(at) = open.iter().position(|entry| *entry == self.entry) {
            open.swap_remove(at);
        }
    }

    /// False in a forked child, unless it was shared.
    pub fn is_ours(&self) -> bool {
        self.owner.is_none_or(|owner| owner == fork_count())
    }

    /// Whether `path` leads to the inode that was opened.
    pub fn is_at(&self, path: &Path) -> bool {
        lstat(path).is_ok_and(|stat| Entry::new(self.entry.fd, stat) == self.entry)
    }

    /// Whether the descriptor can still be used.
    pub fn is_open(&self) -> bool {
        self.is_ours() && self.entry.is_intact()
    }
}

impl Deref for PrivateFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl Drop for PrivateFile {
    fn drop(&mut self) {
        let is_open = self.is_open();
        let _no_forks = forbid_forks();
        if self.is_ours() {
            self.unlist();
        }
        if is_open {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}

pub(super) fn close_in_child() {
    for entry in lock(&OPEN).drain(..).filter(|entry| entry.is_intact()) {
        // SAFETY: its `PrivateFile` sees that this process is not its owner, and leaves it alone.
        unsafe { libc::close(entry.fd) };
    }
}
