//! bsd/kern/uipc_usrreq.c

use linux::{ENOTCONN, c_int, c_void, gid_t, socklen_t, ucred, uid_t};

use crate::{Result, errno_of, returned};

pub const SOL_LOCAL: c_int = 0;
pub const LOCAL_PEERPID: c_int = 2;

fn peer(socket: c_int) -> Result<ucred> {
    let (mut peer, mut size) = (ucred { pid: 0, uid: 0, gid: 0 }, size_of::<ucred>() as socklen_t);
    let (level, name, value) = (linux::SOL_SOCKET, linux::SO_PEERCRED, (&raw mut peer).cast());
    match unsafe { linux::getsockopt(socket, level, name, value, &mut size) } {
        0 => Ok(peer),
        _ => Err(errno_of(std::io::Error::last_os_error())),
    }
}

/// `LOCAL_PEERCRED` in `uipc_ctloutput`, which outlasts the connection.
pub unsafe fn getpeereid(socket: c_int, user: *mut uid_t, group: *mut gid_t) -> c_int {
    let write = |peer: ucred| unsafe { (*user, *group) = (peer.uid, peer.gid) };
    returned(peer(socket).map(write).map(|()| 0), -1)
}

/// `LOCAL_PEERPID` in `uipc_ctloutput`, which fails once the other end is closed.
pub unsafe fn getsockopt(
    socket: c_int,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    size: *mut socklen_t,
) -> c_int {
    if (level, name) != (SOL_LOCAL, LOCAL_PEERPID) {
        return unsafe { linux::getsockopt(socket, level, name, value, size) };
    }
    let mut state = linux::pollfd { fd: socket, events: 0, revents: 0 };
    let is_closed = unsafe { linux::poll(&mut state, 1, 0) } == 1;
    let peer = if is_closed { Err(ENOTCONN) } else { peer(socket) };
    returned(peer.map(|peer| unsafe { value.cast::<c_int>().write(peer.pid) }).map(|()| 0), -1)
}

/// `sosend` with `PIPSIZ`: a local stream holds 8 KiB, where Linux's holds 208.
pub unsafe fn sendmsg(socket: c_int, message: *const linux::msghdr, flags: c_int) -> isize {
    // Linux doubles it.
    let (room, size): (c_int, _) = (4096, size_of::<c_int>() as socklen_t);
    unsafe {
        linux::setsockopt(
            socket,
            linux::SOL_SOCKET,
            linux::SO_SNDBUF,
            (&raw const room).cast(),
            size,
        );
        linux::sendmsg(socket, message, flags)
    }
}
