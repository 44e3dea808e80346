//! What the kernel shows of other processes' locks.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;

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
