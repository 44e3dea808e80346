//! The front: the process that the caller of `run` knows. It only waits for the status.
//!
//! The keeper cannot be that process. It must outlive the status while it keeps leftovers, and most
//! callers end a child with `TerminateProcess`, which would cost the `cleanup` and the outcome file.

use std::io;
use std::process::Command;

use super::launch;
use crate::model::message::{Reply, Request};
use crate::model::pid::Pid;
use crate::model::supervisor::OWN_FAILURE;
use crate::process::channel::Channel;
use crate::process::wait::Deadline;
use crate::supervise::plan::Plan;
use crate::sys::{self, Stream};

/// Returns the exit status.
pub fn run(plan: &Plan) -> io::Result<i32> {
    // The keeper is on our console and in our process group, so it gets each event itself.
    sys::on_console_signal(|_| {})?;
    let argv = sys::own_argv()?;
    let (ours, keepers) = Stream::pair()?;
    let link = format!("{}:{}", Pid::current(), sys::pass_down(&keepers)?);
    let prepare = |command: &mut Command| {
        command.arg(&argv[1]).args(["--front", &link]).args(&argv[2..]);
    };
    let mut keeper = launch::spawn(&argv[0], 0, prepare)?;
    drop(keepers);
    launch::release_inherited(plan);

    let mut channel = Channel::new(ours);
    while let Some(reply) = channel.await_message(Deadline::NEVER, Some) {
        match reply {
            Reply::Ready => channel.send(&Request::Take),
            Reply::Outcome { status, stays: true, .. } => return Ok(status.exit_code()),
            _ => {}
        }
    }
    Ok(keeper.wait()?.code().unwrap_or(OWN_FAILURE))
}
