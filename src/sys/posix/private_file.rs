//! An open file that a forked child does not inherit. A lock on an open file description lasts
//! while any process shares that description, so a child's copy would keep its parent's lock.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::path::Path;

use super::close_on_fork::{self, Entry};
use super::fork::{between_forks, forbid_forks, fork_count};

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
        close_on_fork::add(entry);
        Ok(Self { file: ManuallyDrop::new(file), entry, owner: Some(fork_count()) })
    }

    /// Lets forked children inherit it after all.
    pub fn share(&mut self) {
        let _no_forks = forbid_forks();
        close_on_fork::remove(self.entry);
        self.owner = None;
    }

    /// False in a forked child, unless it was shared.
    pub fn is_ours(&self) -> bool {
        self.owner.is_none_or(|owner| owner == fork_count())
    }

    /// Whether `path` leads to the inode that was opened.
    pub fn is_at(&self, path: &Path) -> bool {
        self.entry.is_at(path)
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
            close_on_fork::remove(self.entry);
        }
        if is_open {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
