//! The socket at which a keeper takes requests.

use std::io;
#[cfg(target_os = "android")]
use std::os::android::net::SocketAddrExt;
#[cfg(not(target_os = "android"))]
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use crate::model::pid::Pid;
use crate::sys::Doubt;

/// An abstract socket, which goes with its process. Containers may share a network namespace, so the
/// name holds the PID namespace too.
pub fn channel_address(pid: Pid) -> io::Result<SocketAddr> {
    let namespace = super::system::namespace_number()?;
    SocketAddr::from_abstract_name(format!("hermes-procid/{namespace}/{pid}"))
}

/// The PID and the effective user id of the other end. It has no PID outside our PID namespace.
pub fn peer_of(stream: &UnixStream) -> io::Result<(Option<Pid>, u32)> {
    // rustix has no value for the PID 0 that the kernel gives then.
    let peer = getsockopt(stream, PeerCredentials)?;
    // gVisor names whoever asks, so there any stranger would pass for our own user.
    if peer.pid() == Pid::current().get() {
        return Err(Doubt::Refusal.because("the system does not say who is at the other end"));
    }
    Ok((Pid::new(peer.pid()), peer.uid()))
}
