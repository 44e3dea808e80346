//! Keeps an open file description alive, and with it its locks, without a descriptor.
//!
//! A file port does that: a Mach port that stands for the description. Code that closes every
//! descriptor does not touch it, a forked child does not get it, and exec or exit ends it.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::fs::File;
use std::io::Result;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

use crate::sys::fork_count;

// From <sys/fileport.h> and <mach/mach.h>. The libc crate lacks or deprecates them.
unsafe extern "C" {
    static mach_task_self_: u32;
    fn fileport_makeport(fd: c_int, port: *mut u32) -> c_int;
    fn mach_port_deallocate(task: u32, port: u32) -> c_int;
}

pub struct LockAnchor {
    port: u32,
    /// The `fork_count` of the process that has the port.
    owner: u64,
}

impl LockAnchor {
    pub fn new(file: &File) -> Result<Self> {
        let mut port = 0;
        // SAFETY: the descriptor is open, and `port` is writable.
        Errno::result(unsafe { fileport_makeport(file.as_raw_fd(), &mut port) })?;
        Ok(Self { port, owner: fork_count() })
    }
}

impl Drop for LockAnchor {
    fn drop(&mut self) {
        if self.owner == fork_count() {
            // SAFETY: the port is ours, and is not used again.
            unsafe { mach_port_deallocate(mach_task_self_, self.port) };
        }
    }
}
