//! The supervisor's signals, as bytes on a socket. The library itself never installs a handler.
#![allow(unsafe_code)]

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

const CAUGHT: [Signal; 4] = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGCHLD];

static WRITER: AtomicI32 = AtomicI32::new(-1);

extern "C" fn note(signal: libc::c_int) {
    let (errno, byte) = (Errno::last_raw(), signal as u8);
    // SAFETY: `write` may be called in a handler, and reads one byte that outlives the call.
    unsafe { libc::write(WRITER.load(Ordering::Relaxed), (&raw const byte).cast(), 1) };
    Errno::set_raw(errno);
}

/// Catches the signals, even inherited as ignored, and holds them back until [`Signals::listen`].
pub fn hold() -> io::Result<()> {
    SigSet::from_iter(CAUGHT).thread_block()?;
    let flags = SaFlags::SA_RESTART | SaFlags::SA_NOCLDSTOP;
    let action = SigAction::new(SigHandler::Handler(note), flags, SigSet::empty());
    for signal in CAUGHT {
        // SAFETY: `note` is safe in a handler.
        unsafe { sigaction(signal, &action) }?;
    }
    Ok(())
}

/// Gives default handlers and an empty mask, between fork and exec.
pub(super) fn reset() -> io::Result<()> {
    // nix has no real-time signals. A number that cannot be set is refused, which is harmless.
    for signal in 1..=64 {
        // SAFETY: the default action runs none of our code. It is all zeros in the kernel's layout.
        unsafe {
            #[cfg(target_os = "macos")]
            libc::signal(signal, libc::SIG_DFL);
            // glibc refuses to set 32 and 33, which its own `posix_spawn` leaves ignored.
            #[cfg(not(target_os = "macos"))]
            libc::syscall(libc::SYS_rt_sigaction, signal, [0u64; 4].as_ptr(), 0usize, 8usize);
        }
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

/// Readable when a child has ended, or a signal asks us to.
pub struct Signals(UnixStream);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        WRITER.store(writer.into_raw_fd(), Ordering::Relaxed);
        SigSet::from_iter(CAUGHT).thread_unblock()?;
        Ok(Self(reader))
    }

    /// The first of TERM, INT and HUP to have come since the last call.
    pub fn take(&self) -> Option<i32> {
        let mut arrived = Vec::new();
        let _would_block = (&self.0).read_to_end(&mut arrived);
        arrived.into_iter().map(i32::from).find(|signal| *signal != libc::SIGCHLD)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
