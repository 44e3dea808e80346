//! The supervisor's entry on Windows: whether this process is the front or the keeper.

use std::io;

use super::{front, keeper};
use crate::model::supervisor::{Mode, OWN_FAILURE};
use crate::process::channel::Channel;
use crate::supervise::plan::Plan;
use crate::supervise::start;
use crate::supervise::warnings::fail;
use crate::sys::{self, Stream};

/// Returns the exit status.
pub fn run(plan: &Plan) -> i32 {
    sys::stop_streams_being_inherited();
    let is_front = plan.rules.mode == Mode::Run && !plan.is_alone && plan.front.is_none();
    match if is_front { front::run(plan) } else { become_keeper(plan) } {
        Ok(status) => status,
        Err(error) => fail(OWN_FAILURE, format_args!("cannot start a keeper: {error}")),
    }
}

fn become_keeper(plan: &Plan) -> io::Result<i32> {
    let mut caller = plan.channel.map(Stream::to_caller).transpose()?.map(Channel::new);
    let mut front = None;
    if let Some((pid, handle)) = plan.front {
        let _ = sys::FRONT.set(pid);
        front = Some(Channel::new(Stream::new(sys::take_pipe(handle)?)));
    }
    let (owner, mut pidfile) = match start::prepare(plan, plan.owner, &mut caller) {
        Ok(prepared) => prepared,
        Err(status) => return Ok(status),
    };
    let kept = keeper::run(plan, front, &mut caller, owner, &mut pidfile);
    if let Some(pidfile) = pidfile {
        pidfile.release();
    }
    Ok(match kept {
        Ok(ending) => ending.exit_code(),
        Err(failure) => failure.report(plan, caller.as_mut()),
    })
}
