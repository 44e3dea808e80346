//! Runs a command, and ends all that it started when it exits or its owner is gone.

pub mod plan;
#[cfg(unix)]
mod posix;
mod report;
#[cfg(windows)]
mod windows;

use std::fmt::Display;
use std::io::{self, Write};

use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::process::owner::{Lookup, OwnerSpec};
use crate::process::pid_file::HeldPidFile;
pub use plan::Plan;
#[cfg(unix)]
use posix as native;
use report::StartReport;
#[cfg(windows)]
use windows as native;

// Exit statuses, as GNU `timeout` and the shells have them.
const TIMED_OUT: i32 = 124;
/// `run` has failed by itself, or was used wrongly.
pub const OWN_FAILURE: i32 = 125;
const NOT_EXECUTABLE: i32 = 126;
const NOT_FOUND: i32 = 127;
/// That of a process that was ended by TERM.
const OWNER_GONE: i32 = 143;

/// Unlike `eprintln`, it survives a stderr whose reader has died.
fn warn(message: impl Display) {
    let _ = io::stderr().write_all(format!("hermes-procid: {message}\n").as_bytes());
}

/// Returns the exit status, unless it ends this process by the command's signal.
pub fn run(plan: &Plan) -> i32 {
    native::prepare(plan);
    #[cfg(windows)]
    if let Some(status) = windows::front::run(plan) {
        return status;
    }
    let report = match StartReport::open(plan) {
        Ok(report) => report,
        Err(error) => return fail(OWN_FAILURE, format_args!("cannot use --report: {error}")),
    };
    let is_init = plan.mode == Mode::Run && Pid::current().get() == 1;
    let owner = match plan.owner.look_up() {
        Lookup::Found(owner) => Some(owner),
        Lookup::Gone => {
            report.nothing_to_start();
            return fail(OWNER_GONE, "the owner is already gone, so the command is not started");
        }
        Lookup::Unseen(_) if plan.owner == OwnerSpec::Nobody => None,
        // The first process of a container has no parent to see.
        Lookup::Unseen(_) if is_init && plan.owner == OwnerSpec::Parent(None) => None,
        Lookup::Unseen(why) => {
            warn(format_args!("warning: the command will outlive its owner. {why}"));
            None
        }
    };
    match plan.pidfile.as_deref().map(HeldPidFile::acquire).transpose() {
        Ok(pidfile) => native::run(plan, owner, pidfile, report),
        Err(error) => fail(OWN_FAILURE, error),
    }
}

/// Says why, and returns the status.
pub fn fail(status: i32, why: impl Display) -> i32 {
    warn(why);
    status
}
