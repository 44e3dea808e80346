//! Waiting for any number of pidfds.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::Handle;
use crate::sys::posix::poll_timeout;

const WAKE: u64 = u64::MAX;

pub struct Poller {
    epoll: Epoll,
    waker: EventFd,
}

pub struct Registration;

impl Poller {
    pub fn new() -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let waker = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        epoll.add(&waker, EpollEvent::new(EpollFlags::EPOLLIN, WAKE))?;
        Ok(Self { epoll, waker })
    }

    pub fn add(&self, handle: &Handle, token: u64) -> Option<Registration> {
        let added = self.epoll.add(handle.pidfd()?, EpollEvent::new(EpollFlags::EPOLLIN, token));
        added.ok().map(|()| Registration)
    }

    pub fn remove(&self, handle: &Handle, _: Registration) {
        if let Some(pidfd) = handle.pidfd() {
            let _ = self.epoll.delete(pidfd);
        }
    }

    pub fn wait(&self, timeout: Option<Duration>) -> Vec<u64> {
        let mut events = [EpollEvent::empty(); 64];
        let count = self.epoll.wait(&mut events, poll_timeout(timeout)).unwrap_or_else(|error| {
            // Other code has closed our descriptor. Spinning would not bring it back.
            if error != nix::Error::EINTR {
                std::thread::sleep(crate::sys::POLL_INTERVAL);
            }
            0
        });
        let tokens = events[..count].iter().map(EpollEvent::data);
        if tokens.clone().any(|token| token == WAKE) {
            let _ = self.waker.read();
        }
        tokens.filter(|token| *token != WAKE).collect()
    }

    pub fn wake(&self) {
        let _ = self.waker.write(1);
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}
