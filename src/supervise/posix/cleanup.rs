//! The `cleanup` command of `run`.
//!
//! It stays in the process group of the supervising process that starts it. That keeps Ctrl+C from
//! it, and is how `terminate_tree` knows to wait for it.

use std::io;
use std::os::fd::AsFd;

use super::line::Message;
use super::teardown::{self, Begin};
use super::{Half, keeper, launch};
use crate::model::pid::Pid;
use crate::model::supervisor::CLEANUP_LIMIT;
use crate::process::wait::Deadline;
use crate::supervise::warn;
use crate::sys::posix::children::{self, Among, Ending};
use crate::sys::posix::exec::Program;
use crate::sys::posix::{await_any, descriptors, signals};

/// Runs it, unless the dead keeper has `started` it already, and ends what it leaves.
pub fn run(half: &Half<'_>, started: Option<Pid>) {
    let Some(name) = half.plan.cleanup.first() else { return };
    let child = match started.map_or_else(|| start(half), Ok) {
        Ok(child) if children::exists(Among::Only(child)) => child,
        Ok(_reaped_by_the_keeper) => return,
        Err(error) => return warn(format_args!("cannot run the cleanup {name:?}: {error}")),
    };
    match wait(half, child) {
        Some(Ending::Exited(0)) => {}
        Some(Ending::Exited(status)) => {
            warn(format_args!("the cleanup {name:?} exited with {status}"))
        }
        Some(Ending::Signalled(signal)) => {
            warn(format_args!("the cleanup {name:?} died of signal {signal}"))
        }
        None => {
            warn(format_args!("the cleanup {name:?} is ended after {} s", CLEANUP_LIMIT.as_secs()))
        }
    }
    teardown::end_scope(half, child, Begin::Term);
}

/// Our own stdin is `/dev/null` by now.
fn start(half: &Half<'_>) -> io::Result<Pid> {
    let prepare = || {
        half.line.send(Message::Cleaning(Pid::current()));
        // A SIGPIPE is pending if that message had no reader.
        signals::ignore(signals::SIGPIPE);
        descriptors::write_to_stderr_only()?;
        signals::reset_all();
        Ok(())
    };
    launch::spawn(&Program::new(&half.plan.cleanup, None)?, prepare)?
}

/// `None` if its time is up.
fn wait(half: &Half<'_>, child: Pid) -> Option<Ending> {
    let limit = Deadline::after(CLEANUP_LIMIT);
    loop {
        // A request to end changes nothing now, but must be read.
        keeper::own_end_request(half);
        let ending = children::ending_of(child);
        if ending.is_some() || limit.has_passed() {
            return ending;
        }
        await_any(&[half.signals.as_fd()], limit.left());
    }
}
