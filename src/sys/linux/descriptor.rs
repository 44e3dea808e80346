//! A descriptor that notices when other code has closed it.
//!
//! A program that becomes a daemon closes every descriptor, ours too, and the kernel then gives the
//! numbers to other files. Using such a number could signal another process, or write to or close
//! a file of the program's. So a descriptor that we keep between calls is checked before each use.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nix::errno::Errno;

// libc has these two for some targets only.
const F_SETSIG: libc::c_int = 10;
const F_GETSIG: libc::c_int = 11;

/// Marks an open file as ours. It is set as the file's signal for `O_ASYNC`, which we never turn
/// on. C libraries reserve this signal, so no program sets it on a file of its own.
const TAG: libc::c_int = 33;

/// For each descriptor number, how often we have kept a file under it. This tells two of our own
/// files apart. Only the pages that are touched take memory.
static GENERATIONS: [AtomicU32; 1 << 20] = [const { AtomicU32::new(0) }; 1 << 20];

pub struct Descriptor {
    fd: ManuallyDrop<OwnedFd>,
    /// `None` until it is kept, and where the kernel refuses the tag.
    generation: Option<u32>,
}

impl From<OwnedFd> for Descriptor {
    fn from(fd: OwnedFd) -> Self {
        Self { fd: ManuallyDrop::new(fd), generation: None }
    }
}

impl Descriptor {
    /// Makes `is_lost` work. Call it right after the descriptor was opened.
    pub fn keep(mut self) -> Self {
        // SAFETY: the call takes no pointer.
        if unsafe { libc::fcntl(self.fd.as_raw_fd(), F_SETSIG, TAG) } == 0 {
            let next = |counter: &AtomicU32| counter.fetch_add(1, Relaxed).wrapping_add(1);
            self.generation = Some(self.counter().map_or(0, next));
        }
        self
    }

    fn counter(&self) -> Option<&'static AtomicU32> {
        GENERATIONS.get(self.fd.as_raw_fd() as usize)
    }

    /// Whether its number is now closed, or means another file. False if a sandbox will not say.
    pub fn is_lost(&self) -> bool {
        let Some(generation) = self.generation else { return false };
        if self.counter().is_some_and(|counter| counter.load(Relaxed) != generation) {
            return true;
        }
        // SAFETY: the call takes no pointer, and changes nothing whatever the number means.
        match Errno::result(unsafe { libc::fcntl(self.fd.as_raw_fd(), F_GETSIG) }) {
            Ok(tag) => tag != TAG,
            Err(error) => !matches!(error, Errno::EPERM | Errno::EACCES | Errno::ENOSYS),
        }
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if !self.is_lost() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.fd) };
        }
    }
}
