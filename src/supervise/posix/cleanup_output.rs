//! What the `cleanup` writes. It goes through a pipe that we copy to stderr, so a stderr that is full
//! or closed cannot block or kill the `cleanup`.

use std::cell::{Cell, RefCell};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use crate::process::wait::Deadline;
use crate::sys;
use crate::sys::posix::descriptors;

/// How much output waits for room in stderr. What comes beyond that is dropped.
const LONGEST_BACKLOG: usize = 1 << 20;
/// How long stderr may take nothing before its reader counts as absent.
const READER_PATIENCE: Duration = Duration::from_millis(250);

/// Both the front and the keeper hold the pipe, so the `cleanup` outlives either.
pub struct CleanupOutput {
    reader: PipeReader,
    pub writer: PipeWriter,
    backlog: RefCell<Vec<u8>>,
    stalled: Cell<Deadline>,
}

impl CleanupOutput {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self {
            reader,
            writer,
            backlog: RefCell::default(),
            stalled: Cell::new(Deadline::NEVER),
        })
    }

    /// Copies what it can to stderr. Returns how long the rest is still worth waiting for.
    pub fn copy(&self) -> Option<Duration> {
        let mut backlog = self.backlog.borrow_mut();
        let mut buffer = vec![0; 1 << 16];
        let was_empty = backlog.is_empty();
        let count = descriptors::read_available(&self.reader, &mut buffer).unwrap_or(0);
        backlog.extend(&buffer[..count]);
        let written = sys::write_stderr(&backlog).unwrap_or(backlog.len());
        backlog.drain(..written);
        backlog.truncate(LONGEST_BACKLOG);
        if was_empty || written > 0 {
            self.stalled.set(Deadline::after(READER_PATIENCE));
        }
        self.stalled.get().left().filter(|left| !backlog.is_empty() && !left.is_zero())
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.borrow().is_empty()
    }
}

impl AsFd for CleanupOutput {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}
