//! The `cleanup` command of `run`.
//!
//! It stays in the process group of the supervising process that starts it, which keeps Ctrl+C from
//! it. It writes to a pipe that we copy to stderr, so a stderr that is full or closed cannot block
//! or kill it.

use std::cell::{Cell, RefCell};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::launch;
use crate::model::outcome::Ending;
use crate::model::pid::Pid;
use crate::model::record::shortened;
use crate::model::supervisor::{NOT_EXECUTABLE, NOT_FOUND};
use crate::process::wait::Deadline;
use crate::supervise::start::Failure;
use crate::supervise::{Plan, warn};
use crate::sys::posix::exec::Program;
use crate::sys::posix::{descriptors, signals};
use crate::sys::{self, Stream};

/// How much output waits for room in stderr. What comes beyond that is dropped.
const LONGEST_BACKLOG: usize = 1 << 20;
/// How long stderr may take nothing before its reader counts as absent.
const READER_PATIENCE: Duration = Duration::from_millis(250);

/// Both the front and the keeper hold the pipe, so the `cleanup` outlives either.
pub struct CleanupOutput {
    reader: PipeReader,
    writer: PipeWriter,
    backlog: RefCell<Vec<u8>>,
    stalled: Cell<Deadline>,
}

impl CleanupOutput {
    pub fn new() -> io::Result<Self> {
        let ((reader, writer), stalled) = (io::pipe()?, Cell::new(Deadline::NEVER));
        Ok(Self { reader, writer, backlog: RefCell::default(), stalled })
    }

    /// The error is the status of a `cleanup` that cannot be run. Our stdin is `/dev/null` by now.
    pub fn start(&self, plan: &Plan, front: Option<&Stream>) -> Result<Pid, Ending> {
        let prepare = || {
            front.into_iter().for_each(|front| launch::announce(front, "forked_cleanup"));
            descriptors::write_only_to(&self.writer)?;
            signals::reset_all();
            Ok(())
        };
        let program = Program::new(&plan.cleanup, None).map_err(Failure::from);
        program.and_then(|program| launch::spawn(&program, prepare)).map_err(|Failure(_, error)| {
            let name = shortened(format_args!("{:?}", plan.cleanup[0]), 200);
            warn(format_args!("cannot run the cleanup {name}: {error}"));
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            Ending::Exited(if is_missing { NOT_FOUND } else { NOT_EXECUTABLE })
        })
    }

    /// Copies what it can to stderr. Returns how long the rest is still worth waiting for.
    pub fn copy(&self) -> Option<Duration> {
        let (mut backlog, mut buffer) = (self.backlog.borrow_mut(), vec![0; 1 << 16]);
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
