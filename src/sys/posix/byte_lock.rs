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

/// A lock that somebody else has. A `length` of 0 reaches to the end of any file.
pub struct Found {
    pub kind: Lock,
    pub offset: u64,
    pub length: u64,
}

/// nix has these commands for Linux only.
fn fcntl(
    file: &File,
    command: libc::c_int,
    lock: Lock,
    (offset, length): (u64, u64),
) -> io::Result<libc::flock> {
    // SAFETY: all zeros is a valid `flock`, whose padding differs between targets.
    let mut range: libc::flock = unsafe { std::mem::zeroed() };
    range.l_type = lock as _;
    range.l_start = offset.try_into().map_err(io::Error::other)?;
    range.l_len = length.try_into().map_err(io::Error::other)?;
    // SAFETY: both commands take a pointer to one `flock`.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut range) })?;
    Ok(range)
}

/// Never waits. False if another's lock is in the way.
pub fn set(file: &File, offset: u64, lock: Lock) -> io::Result<bool> {
    match fcntl(file, libc::F_OFD_SETLK, lock, (offset, 1)) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        result => result.map(|_| true),
    }
}

/// One of the locks that would keep us from taking `wanted` on the range. Asking takes no lock.
pub fn in_the_way(
    file: &File,
    wanted: Lock,
    offset: u64,
    length: u64,
) -> io::Result<Option<Found>> {
    let found = fcntl(file, libc::F_OFD_GETLK, wanted, (offset, length))?;
    let kinds = [Lock::Shared, Lock::Exclusive];
    let kind = kinds.into_iter().find(|kind| *kind as libc::c_short == found.l_type);
    Ok(kind.map(|kind| Found { kind, offset: found.l_start as u64, length: found.l_len as u64 }))
}

/// Another's lock on exactly that byte. `None` if the byte is under a longer lock, which is none
/// of ours.
pub fn get(file: &File, offset: u64) -> io::Result<Option<Lock>> {
    let found = in_the_way(file, Lock::Exclusive, offset, 1)?;
    Ok(found.map_or(Some(Lock::Free), |found| (found.length == 1).then_some(found.kind)))
}
