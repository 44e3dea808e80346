//! Locks on single bytes of a file. They belong to the open file description, so unlike POSIX
//! record locks they are not freed when other code in the process opens and closes the file.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    Free = libc::F_UNLCK as isize,
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
}

/// nix has these commands for Linux only.
fn fcntl(file: &File, command: libc::c_int, lock: Lock, offset: u64) -> io::Result<libc::flock> {
    // SAFETY: all zeros is a valid `flock`, whose padding differs between targets.
    let mut range: libc::flock = unsafe { std::mem::zeroed() };
    range.l_type = lock as _;
    range.l_start = offset.try_into().map_err(io::Error::other)?;
    range.l_len = 1;
    // SAFETY: both commands take a pointer to one `flock`.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut range) })?;
    Ok(range)
}

/// Never waits. False if another's lock is in the way.
pub fn set(file: &File, offset: u64, lock: Lock) -> io::Result<bool> {
    match fcntl(file, libc::F_OFD_SETLK, lock, offset) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        result => result.map(|_| true),
    }
}

/// Another's lock on exactly that byte, found without taking any. `None` if the byte is under a
/// longer lock, which is none of ours.
pub fn get(file: &File, offset: u64) -> io::Result<Option<Lock>> {
    let found = fcntl(file, libc::F_OFD_GETLK, Lock::Exclusive, offset)?;
    let kinds = [Lock::Free, Lock::Shared, Lock::Exclusive];
    let kind = kinds.into_iter().find(|kind| *kind as libc::c_short == found.l_type);
    Ok(kind.filter(|kind| *kind == Lock::Free || found.l_len == 1))
}
