//! The first of the two processes that `run` has when it is given a `cleanup`.
//!
//! Most callers can only end a process with `TerminateProcess`, which no code of that process
//! outlives. So the process that they know, the front, only waits. A second one, the keeper, does
//! the work, and takes the front's death as KILL of the command.

use std::env;
use std::io::{self, ErrorKind};
use std::process::Command;
use std::sync::OnceLock;

use super::launch;
use crate::model::pid::Pid;
use crate::process::identity::child_marker;
use crate::supervise::{OWN_FAILURE, Plan, fail};
use crate::sys::{self, Handle};

/// The keeper's exit status. `None` if this process is to do the work itself.
pub fn run(plan: &Plan) -> Option<i32> {
    let failed = |error| fail(OWN_FAILURE, format_args!("cannot start a second process: {error}"));
    let needs_keeper = !plan.cleanup.is_empty() && sys::front().is_none();
    needs_keeper.then(|| await_keeper().unwrap_or_else(failed))
}

fn await_keeper() -> io::Result<i32> {
    static KEEPER: OnceLock<Handle> = OnceLock::new();
    // The keeper is on our console and in our process group, so it gets each event itself.
    sys::on_console_signal(|_| {})?;
    sys::on_end_request(|| drop(KEEPER.wait().signal(sys::END_REQUEST)))?;
    let marker = child_marker(Pid::current())?.to_string();
    let prepare = |command: &mut Command| {
        command.args(env::args_os().skip(1)).env(sys::FRONT_VARIABLE, &marker);
    };
    let mut keeper = launch::spawn(env::current_exe()?.as_os_str(), 0, prepare)?;
    sys::release_streams();
    let pid = Pid::new(keeper.id()).ok_or(ErrorKind::InvalidData)?;
    let handle = Handle::open(pid)?.live().ok_or(ErrorKind::NotFound)?;
    KEEPER.get_or_init(|| handle);
    Ok(keeper.wait()?.code().unwrap_or(OWN_FAILURE))
}
