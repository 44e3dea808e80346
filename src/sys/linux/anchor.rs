//! Keeps an open file description alive, and with it its locks, without a descriptor.
//!
//! A memory mapping does that. Other code cannot close it, a fork skips it, and exec or exit ends
//! it. On overlayfs it keeps no lock, since a mapping there refers to the underlying file. But
//! `/proc` still shows the mapping, which then tells who holds the file.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, munmap};

use super::filesystem::FileSystem;
use super::proc;
use super::table::hidden;
use crate::model::pid::Pid;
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
        Self::map(file, ProtFlags::PROT_NONE)
    }

    fn map(file: &File, protection: ProtFlags) -> io::Result<Self> {
        let _no_forks = forbid_forks();
        // SAFETY: the mapping is new, and is never read or written.
        unsafe {
            let page = mmap(None, NonZeroUsize::MIN, protection, MapFlags::MAP_PRIVATE, file, 0)?;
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

pub fn loses_anchored_locks(file: &File) -> bool {
    FileSystem::of(file).is_ok_and(|file_system| file_system.is_overlay())
}

/// Whether the process has a `LockAnchor` on the file. It is a refusal for another user's process.
pub fn has_anchor(pid: Pid, file: &File) -> io::Result<bool> {
    // On overlayfs `/proc` may show another device and inode than `stat` does, so map the file to
    // learn them. This mapping is readable, and so is not taken for an anchor.
    let sample = LockAnchor::map(file, ProtFlags::PROT_READ)?;
    let own = mappings(Pid::current())?;
    let shown = own.iter().find(|mapping| mapping.start == sample.page.addr().get());
    let shown = shown.ok_or_else(|| io::Error::other("/proc does not show our own mapping"))?;
    Ok(mappings(pid)?.iter().any(|mapping| mapping.is_inaccessible && mapping.file == shown.file))
}

/// A line of `/proc/PID/maps`. procfs's parser fails on a path that is not UTF-8.
struct Mapping {
    start: usize,
    is_inaccessible: bool,
    /// The device and the inode.
    file: [String; 2],
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let fields = Vec::from_iter(line.split_whitespace());
        let [range, rights, _offset, device, inode, ..] = fields[..] else { return None };
        Some(Self {
            start: usize::from_str_radix(range.split_once('-')?.0, 16).ok()?,
            is_inaccessible: rights.starts_with("---"),
            file: [device.into(), inode.into()],
        })
    }
}

fn mappings(pid: Pid) -> io::Result<Vec<Mapping>> {
    // A main thread that has ended shows none, but the other threads still do.
    for thread in proc::threads(pid).map_err(hidden)? {
        let text = proc::read(pid, thread, "maps").map_err(hidden)?;
        if !text.is_empty() {
            return Ok(String::from_utf8_lossy(&text).lines().filter_map(Mapping::parse).collect());
        }
    }
    Ok(Vec::new())
}
