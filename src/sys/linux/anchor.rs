//! Keeps an open file description alive, and with it its locks, without a descriptor.
//!
//! A memory mapping does that. Other code cannot close it, a fork skips it, and exec or exit ends
//! it. On overlayfs it has no effect, since a mapping there refers to the underlying file.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, munmap};

use crate::sys::fork_count;
use crate::sys::posix::forbid_forks;

pub struct LockAnchor {
    page: NonNull<c_void>,
    /// The `fork_count` of the process that has the mapping.
    owner: u64,
}

// SAFETY: the page is never read or written, and any thread may unmap it.
unsafe impl Send for LockAnchor {}

impl LockAnchor {
    pub fn new(file: &File) -> io::Result<Self> {
        let (length, protection) = (NonZeroUsize::MIN, ProtFlags::PROT_NONE);
        let _no_forks = forbid_forks();
        // SAFETY: the mapping is new, and can be neither read nor written.
        unsafe {
            let page = mmap(None, length, protection, MapFlags::MAP_PRIVATE, file, 0)?;
            let anchor = Self { page, owner: fork_count() };
            madvise(page, 1, MmapAdvise::MADV_DONTFORK)?;
            Ok(anchor)
        }
    }
}

impl Drop for LockAnchor {
    fn drop(&mut self) {
        if self.owner == fork_count() {
            // SAFETY: the page is ours, and nothing points into it.
            let _ = unsafe { munmap(self.page, 1) };
        }
    }
}
