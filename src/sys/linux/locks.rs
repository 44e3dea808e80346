//! What the kernel shows of other processes' locks and open files.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;

use super::proc;
use crate::model::pid::Pid;

/// Whether one of the process's descriptors has a lock on exactly that byte of `file`.
pub fn has_lock(pid: Pid, file: &File, byte: u64) -> io::Result<bool> {
    proc::verify()?;
    let (wanted, range) = (file.metadata()?, format!(" {byte} {byte}"));
    let is_the_lock = |line: &str| line.starts_with("lock:") && line.ends_with(&range);
    for entry in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        let entry = entry?;
        // The descriptor may have been closed since it was listed.
        if fs::read_to_string(entry.path()).unwrap_or_default().lines().any(is_the_lock) {
            let locked = fs::metadata(format!("/proc/{pid}/fd/{}", entry.file_name().display()))?;
            if (locked.dev(), locked.ino()) == (wanted.dev(), wanted.ino()) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Whether the kernel's list of all locks has none on a file, which we may be unable to open.
/// Only the inode is compared, since on Btrfs and overlayfs the list has another device number.
pub fn is_known_unlocked(path: &Path) -> bool {
    let (Ok(file), Ok(locks)) = (fs::symlink_metadata(path), fs::read_to_string("/proc/locks"))
    else {
        return false;
    };
    !locks.contains(&format!(":{} ", file.ino()))
}

/// Whether a deleted file of our own is also open through another open file description. The kernel
/// grants a write lease only if it is not. False if it will not say.
pub fn is_open_elsewhere(file: &File) -> bool {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: the descriptor is open, and these commands take a number.
    let fcntl = |command, value: libc::c_int| unsafe {
        Errno::result(libc::fcntl(file.as_raw_fd(), command, value))
    };
    // Whoever opens the file during the lease causes a signal. The default one, SIGIO, is fatal.
    let lease = fcntl(F_SETSIG, libc::SIGURG).and_then(|_| fcntl(libc::F_SETLEASE, libc::F_WRLCK));
    lease.and_then(|_| fcntl(libc::F_SETLEASE, libc::F_UNLCK)) == Err(Errno::EAGAIN)
}
