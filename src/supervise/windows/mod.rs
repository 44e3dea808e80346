//! The supervisor on Windows.
//!
//! ```text
//! Popen ──────────── keeper ── command
//! caller ─────────── keeper ── command     `supervise`
//! caller ── front ── keeper ── command     `run`
//! ```
//!
//! The command lives in a job object, which lists its descendants and which the kernel empties when
//! the keeper ends for any reason. So nobody takes over from a keeper that was killed.

mod cleanup;
mod descendants;
mod front;
mod keeper;
mod launch;
mod sweep;

use std::io;
use std::process::Child;

use super::start::{self, Failure};
use super::{OWN_FAILURE, Plan, fail};
use crate::model::outcome::Ending;
use crate::model::supervisor::Mode;
use crate::process::channel::Channel;
use crate::sys::{self, Stream};

/// Returns the exit status.
pub fn run(plan: &Plan) -> i32 {
    sys::stop_streams_being_inherited();
    let is_front = plan.rules.mode == Mode::Run && !plan.is_alone && plan.front.is_none();
    let status = if is_front { front::run(plan) } else { become_keeper(plan) };
    status.unwrap_or_else(|error| fail(OWN_FAILURE, format_args!("cannot start a keeper: {error}")))
}

fn become_keeper(plan: &Plan) -> io::Result<i32> {
    let mut caller = plan.channel.map(Stream::to_caller).transpose()?.map(Channel::new);
    let front = plan.front.map(|(front, handle)| {
        sys::FRONT.get_or_init(|| front);
        sys::take_pipe(handle).map(Stream::new).map(Channel::new)
    });
    let front = front.transpose()?;
    let (owner, mut pidfile) = match start::prepare(plan, plan.owner, &mut caller) {
        Ok(prepared) => prepared,
        Err(status) => return Ok(status),
    };
    let kept = keeper::run(plan, front, &mut caller, owner, &mut pidfile);
    pidfile.into_iter().for_each(|pidfile| pidfile.release());
    Ok(kept.map_or_else(|failure: Failure| failure.report(plan, caller.as_mut()), exit_code))
}

/// Call it once the child has its copies, so that a reader sees the EOF when the command closes one.
fn release_streams(plan: &Plan) {
    sys::release_streams();
    if plan.is_quiet {
        sys::release_piped_stderr();
    }
}

fn exit_code(ending: Ending) -> i32 {
    match ending {
        Ending::Exited(status) => status,
        Ending::Signalled(signal) => 128 + signal,
    }
}

/// `None` while the child runs.
fn ending(child: &mut Child) -> Option<Ending> {
    child.try_wait().ok()??.code().map(Ending::Exited)
}
