//! The socket between the front and the keeper. Its EOF tells each that the other has died.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::model::pid::Pid;
use crate::sys::posix::await_any;
use crate::sys::posix::children::Ending;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    // To the keeper.
    /// Send that signal to the command.
    Signal(i32),
    /// Send that signal to the command's process group.
    GroupSignal(i32),
    /// Stop the command, as the front is about to be stopped by that signal.
    Suspend(i32),
    /// That signal has asked the supervisor to end its scope.
    End(i32),
    OwnerGone,
    /// The answer to `Stopped(STOP)`: the front is where a shell's CONT will find it.
    ReadyToStop,

    // To the front, which stops with the command.
    Stopped(i32),
    Continued,

    // To the front, so that it can take over without doing anything twice. A new child sends its own
    // PID before it runs, so the front learns it even if the keeper is killed at once.
    Forked(Pid),
    /// The command has had its stop signal.
    Stopping,
    /// The supervisor's exit status is settled.
    Ended(Ending),
    /// The scope has had TERM.
    Told,
    Cleaning(Pid),
}

impl Message {
    fn encode(self) -> [i32; 2] {
        match self {
            Self::Signal(signal) => [0, signal],
            Self::GroupSignal(signal) => [1, signal],
            Self::Suspend(signal) => [2, signal],
            Self::End(signal) => [3, signal],
            Self::OwnerGone => [4, 0],
            Self::Stopped(signal) => [5, signal],
            Self::Continued => [6, 0],
            Self::Forked(pid) => [7, pid.get()],
            Self::Stopping => [8, 0],
            Self::Ended(Ending::Exited(status)) => [9, status],
            Self::Ended(Ending::Signalled(signal)) => [10, signal],
            Self::Told => [11, 0],
            Self::Cleaning(pid) => [12, pid.get()],
            Self::ReadyToStop => [13, 0],
        }
    }

    fn decode([kind, value]: [i32; 2]) -> Option<Self> {
        Some(match kind {
            0 => Self::Signal(value),
            1 => Self::GroupSignal(value),
            2 => Self::Suspend(value),
            3 => Self::End(value),
            4 => Self::OwnerGone,
            5 => Self::Stopped(value),
            6 => Self::Continued,
            7 => Self::Forked(Pid::new(value)?),
            8 => Self::Stopping,
            9 => Self::Ended(Ending::Exited(value)),
            10 => Self::Ended(Ending::Signalled(value)),
            11 => Self::Told,
            12 => Self::Cleaning(Pid::new(value)?),
            13 => Self::ReadyToStop,
            _ => return None,
        })
    }
}

pub struct Line {
    socket: UnixStream,
    closed: Cell<bool>,
    /// A message has found the other end closed. On macOS each such message raises a PIPE, which the
    /// front would try to pass on by another message, without end.
    broken: Cell<bool>,
}

impl Line {
    pub fn pair() -> io::Result<(Self, Self)> {
        let line = |socket: UnixStream| {
            let (closed, broken) = Default::default();
            socket.set_nonblocking(true).map(|()| Self { socket, closed, broken })
        };
        let (one, other) = UnixStream::pair()?;
        Ok((line(one)?, line(other)?))
    }

    /// It never blocks: the other process may be stopped. A full socket drops the message, as the
    /// kernel drops a signal that is already pending.
    pub fn send(&self, message: Message) {
        if !self.broken.get() {
            let sent = (&self.socket).write(message.encode().map(i32::to_ne_bytes).as_flattened());
            self.broken.set(sent.is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe));
        }
    }

    /// The next message that has arrived.
    pub fn receive(&self) -> Option<Message> {
        let mut words = [[0; 4]; 2];
        match (&self.socket).read_exact(words.as_flattened_mut()) {
            Ok(()) => Message::decode(words.map(i32::from_ne_bytes)),
            Err(error) => {
                self.closed.set(error.kind() != io::ErrorKind::WouldBlock);
                None
            }
        }
    }

    /// Whether a message or the EOF has arrived.
    pub fn has_news(&self) -> bool {
        await_any(&[self.socket.as_fd()], Some(Duration::ZERO)).is_some()
    }

    /// Whether `receive` has met the EOF.
    pub fn has_closed(&self) -> bool {
        self.closed.get()
    }

    /// Discards the messages that have arrived, and says whether the other process has died.
    pub fn drain(&self) -> bool {
        while self.receive().is_some() {}
        self.has_closed()
    }

    /// What to wait on, until the EOF makes it readable for good.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        (!self.has_closed()).then(|| self.socket.as_fd())
    }
}
