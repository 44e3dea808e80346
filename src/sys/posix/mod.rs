//! What Linux and macOS share.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

pub use libc::{SIGCONT as CONT, SIGKILL as KILL, SIGSTOP as STOP, SIGTERM as TERM};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::Handle;

pub(super) mod byte_lock;
pub mod children;
mod close_on_fork;
pub mod descriptors;
pub mod disposition;
pub mod entry;
pub mod exec;
pub(super) mod features;
mod fork;
pub mod groups;
pub(super) mod lock_file;
pub(super) mod marker_pipe;
pub(super) mod private_file;
pub mod signals;
pub mod socket;

#[cfg(not(target_os = "macos"))]
pub(super) use fork::forbid_forks;
pub use fork::fork_count;
pub use groups::own_group;
pub use lock_file::{LockFile, outwait_readers};
pub use signals::{resume, signal_number, with_signals_blocked};

/// A signal ends a wait by itself.
pub const SIGNAL_SLICE: Option<Duration> = None;

/// The thread blocks every signal, so that the kernel delivers them to the host's threads.
///
/// No thread may fork meanwhile. When glibc reuses a stack, it frees the last thread's local storage
/// and only then forgets it. A child forked in between would free it again when it starts a thread.
pub fn start_thread(
    builder: Builder,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    with_signals_blocked(|| {
        let _no_forks = fork::forbid_forks();
        builder.spawn(work)
    })
}

pub fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` runs no code of ours or of the interpreter.
    unsafe { libc::_exit(code) }
}

pub fn at_exit(hook: extern "C" fn()) {
    // SAFETY: the hook is a plain function, and an extension module is never unloaded.
    unsafe { libc::atexit(hook) };
}

/// For the commands that only print: a stream that is closed, or has no reader, must not change
/// their exit status.
pub fn survive_closed_streams() {
    descriptors::fill_closed_streams(false);
    signals::ignore(signals::SIGPIPE);
}

/// Rounded up, or the last millisecond of a wait would spin.
pub fn poll_timeout(timeout: Option<Duration>) -> PollTimeout {
    let milliseconds = timeout.map(|timeout| timeout.as_nanos().div_ceil(1_000_000));
    milliseconds.map_or(PollTimeout::NONE, |ms| ms.try_into().unwrap_or(PollTimeout::MAX))
}

/// Waits until one of `sources` is readable, and returns the index of the last that is. `None` after
/// `timeout`, or on a signal.
pub fn await_any(sources: &[BorrowedFd<'_>], timeout: Option<Duration>) -> Option<usize> {
    await_either(sources, &[], timeout)
}

/// Like `await_any`, but it also returns when one of `sinks` has room. Those come after `sources`.
pub fn await_either(
    sources: &[BorrowedFd<'_>],
    sinks: &[BorrowedFd<'_>],
    timeout: Option<Duration>,
) -> Option<usize> {
    let sources = sources.iter().map(|fd| PollFd::new(*fd, PollFlags::POLLIN));
    let sinks = sinks.iter().map(|fd| PollFd::new(*fd, PollFlags::POLLOUT));
    let mut asked = Vec::from_iter(sources.chain(sinks));
    match poll(&mut asked, poll_timeout(timeout)) {
        Ok(_) | Err(Errno::EINTR) => asked.iter().rposition(|source| source.any() != Some(false)),
        // The callers look at every source again, so this turns their wait into polling.
        Err(_) => {
            std::thread::sleep(Duration::from_millis(1));
            None
        }
    }
}

impl Handle {
    pub fn sleep(&self, timeout: Option<Duration>) -> bool {
        self.exit_source().is_some_and(|source| await_any(&[source.as_fd()], timeout).is_none())
    }
}
