//! What each call would cost if the input were always good and nothing ever raced.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

use pyo3::prelude::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::fstat;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

fn pin(pid: i32) -> io::Result<OwnedFd> {
    Ok(pidfd_open(Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidInput)?, PidfdFlags::empty())?)
}

fn is_running(pidfd: &OwnedFd) -> io::Result<bool> {
    Ok(poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default()))? == 0)
}

/// open, read, close.
#[pyfunction]
fn start_time(pid: i32) -> io::Result<Option<u64>> {
    let (mut path, mut line) = (io::Cursor::new([0; 48]), [0; 1024]);
    write!(path, "/proc/{pid}/task/{pid}/stat")?;
    let path = &path.get_ref()[..path.position() as usize];
    let length = File::open(str::from_utf8(path).map_err(io::Error::other)?)?.read(&mut line)?;
    let after_name = line[..length].rsplit(|byte| *byte == b')').next();
    let field = after_name.and_then(|fields| fields.split(|byte| *byte == b' ').nth(20));
    Ok(field.and_then(|field| str::from_utf8(field).ok()?.parse().ok()))
}

/// pidfd_open, fstat, poll, close. `None` for a zombie.
#[pyfunction]
fn inode(pid: i32) -> io::Result<Option<u64>> {
    let pidfd = pin(pid)?;
    let inode = fstat(&pidfd)?.st_ino;
    Ok(is_running(&pidfd)?.then_some(inode))
}

#[pyfunction]
fn is_same(pid: i32, known: u64) -> io::Result<bool> {
    Ok(inode(pid)? == Some(known))
}

#[pyfunction]
fn identity(pid: i32) -> io::Result<(Option<u64>, Option<u64>)> {
    Ok((start_time(pid)?, inode(pid)?))
}

/// For each process, getdents on its threads and a read of each one's `children`; then `inode`.
#[pyfunction]
fn descendants(pid: i32) -> io::Result<Vec<(i32, Option<u64>)>> {
    let mut found = Vec::new();
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let mut list = String::with_capacity(4096);
        // Without `take`, the file would be asked for its size and position.
        File::open(thread?.path().join("children"))?.take(u64::MAX).read_to_string(&mut list)?;
        for child in list.split_whitespace().flat_map(str::parse) {
            found.push((child, inode(child)?));
            found.extend(descendants(child)?);
        }
    }
    Ok(found)
}

/// `descendants`, then for each process pidfd_open, pidfd_send_signal, poll and close.
#[pyfunction]
fn terminate_tree(root: i32) -> io::Result<()> {
    let pids = [root].into_iter().chain(descendants(root)?.into_iter().map(|(pid, _)| pid));
    let pidfds = pids.map(pin).collect::<io::Result<Vec<_>>>()?;
    for pidfd in &pidfds {
        pidfd_send_signal(pidfd, Signal::TERM)?;
    }
    for pidfd in &pidfds {
        poll(&mut [PollFd::new(pidfd, PollFlags::IN)], None)?;
    }
    Ok(())
}

/// getdents on /proc; for each process open, read and close of `environ`; `inode` of each match.
#[pyfunction]
fn find_tagged(name: &str) -> io::Result<Vec<(i32, Option<u64>)>> {
    let (mut found, mut text) = (Vec::new(), vec![0; 1 << 16]);
    let needle = memchr::memmem::Finder::new(name);
    for entry in fs::read_dir("/proc")? {
        let Some(pid) = entry?.file_name().to_str().and_then(|name| name.parse().ok()) else {
            continue;
        };
        let length =
            File::open(format!("/proc/{pid}/environ")).and_then(|mut it| it.read(&mut text));
        if needle.find(&text[..length.unwrap_or(0)]).is_some() {
            found.push((pid, inode(pid)?));
        }
    }
    Ok(found)
}

#[pyclass(frozen)]
struct Held(OwnedFd);

#[pymethods]
impl Held {
    #[new]
    fn new(pid: i32) -> io::Result<Self> {
        pin(pid).map(Self)
    }

    /// poll.
    fn is_alive(&self) -> io::Result<bool> {
        is_running(&self.0)
    }
}

#[pymodule]
mod floor {
    #[pymodule_export]
    use super::{
        Held, descendants, find_tagged, identity, inode, is_same, start_time, terminate_tree,
    };
}
