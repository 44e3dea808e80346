//! The socket at which a supervisor takes requests.
#![allow(unsafe_code)]

use std::io::Result;
use std::os::fd::AsRawFd;
use std::os::unix::net::{SocketAddr, UnixStream};

use nix::errno::Errno;

use super::table;
use crate::model::pid::Pid;

/// macOS has no abstract sockets, so this is a path, which whoever binds it must remove. It is not
/// under `TMPDIR`, which differs between processes and may not fit in an address. It holds the start
/// and not the unique number, which a sandbox may hide from one of the two ends.
pub fn channel_address(pid: Pid) -> Result<SocketAddr> {
    let start = table::entry(pid)?.live().and_then(|status| status.start).ok_or(Errno::ESRCH)?;
    SocketAddr::from_pathname(format!("/tmp/hermes-procid-{pid}-{start:x}"))
}

/// The PID and the effective user id of the other end. The kernel gives the PID of the last process
/// to use that end, and none once that end is closed.
pub fn peer_of(stream: &UnixStream) -> Result<(Option<Pid>, u32)> {
    let (socket, mut user, mut group) = (stream.as_raw_fd(), 0, 0);
    let (mut pid, mut size): (libc::pid_t, _) = (0, size_of::<libc::pid_t>() as libc::socklen_t);
    // SAFETY: each pointer is to a value of the type that the call writes.
    unsafe {
        Errno::result(libc::getpeereid(socket, &mut user, &mut group))?;
        let value = (&raw mut pid).cast();
        libc::getsockopt(socket, libc::SOL_LOCAL, libc::LOCAL_PEERPID, value, &mut size);
    }
    Ok((Pid::new(pid), user))
}
