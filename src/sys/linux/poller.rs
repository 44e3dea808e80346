//! Waiting for any number of pidfds.
//!
//! This uses `poll` and not epoll. An epoll set is shared with forked children, which could change
//! it, and it forgets a pidfd that other code closes without telling its waiter.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, poll};
use nix::unistd::{pipe2, read, write};

use super::Handle;
use super::descriptor::Descriptor;
use crate::sys::posix::poll_timeout;
use crate::sys::{POLL_INTERVAL, lock};

pub struct Poller {
    /// A byte in this pipe ends a wait. So does the closing of its writing end by other code.
    reader: Descriptor,
    writer: Descriptor,
    /// The tokens of each pidfd. `poll` takes no more entries than there can be descriptors.
    sources: Mutex<BTreeMap<RawFd, BTreeSet<u64>>>,
}

pub struct Registration(RawFd, u64);

impl Poller {
    pub fn new() -> io::Result<Self> {
        let ends: [_; 2] = pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?.into();
        let [reader, writer] = ends.map(|end| Descriptor::from(end).keep());
        Ok(Self { reader, writer, sources: Mutex::default() })
    }

    pub fn add(&self, handle: &Handle, token: u64) -> Option<Registration> {
        let fd = handle.exit_source()?.as_raw_fd();
        lock(&self.sources).entry(fd).or_default().insert(token);
        self.wake();
        Some(Registration(fd, token))
    }

    pub fn remove(&self, Registration(fd, token): Registration) {
        let mut sources = lock(&self.sources);
        if sources.get_mut(&fd).is_some_and(|tokens| tokens.remove(&token) && tokens.is_empty()) {
            sources.remove(&fd);
        }
    }

    pub fn wait(&self, timeout: Option<Duration>) -> Vec<u64> {
        let fds = Vec::from_iter(lock(&self.sources).keys().copied());
        let ready = self.ready(&fds, timeout).unwrap_or_else(|| {
            thread::sleep(timeout.map_or(POLL_INTERVAL, |timeout| timeout.min(POLL_INTERVAL)));
            fds
        });
        let sources = lock(&self.sources);
        ready.iter().filter_map(|fd| sources.get(fd)).flatten().copied().collect()
    }

    /// Those of `fds` that are readable or closed. `None` if the kernel cannot be waited on.
    fn ready(&self, fds: &[RawFd], timeout: Option<Duration>) -> Option<Vec<RawFd>> {
        if self.is_lost() {
            return None;
        }
        // SAFETY: the numbers are only polled, which does no harm if one is closed meanwhile.
        let borrowed = fds.iter().map(|fd| unsafe { BorrowedFd::borrow_raw(*fd) });
        let all = borrowed.chain([self.reader.as_fd()]);
        let mut asked = Vec::from_iter(all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        let polled = poll(&mut asked, poll_timeout(timeout));
        if self.is_lost() || polled.is_err_and(|error| error != Errno::EINTR) {
            return None;
        }
        let _empty = read(&self.reader, &mut [0; 1024]);
        let ready = fds.iter().zip(asked).filter(|(_, answer)| answer.any() != Some(false));
        Some(ready.map(|(fd, _)| *fd).collect())
    }

    pub fn wake(&self) {
        if !self.is_lost() {
            let _full = write(&self.writer, &[0]);
        }
    }

    pub fn is_lost(&self) -> bool {
        self.reader.is_lost() || self.writer.is_lost()
    }
}
