//! What a supervisor writes to stderr.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io;

use super::plan::Plan;
use crate::model::kinship::Fate;
use crate::model::lifecycle::Lifecycle;
use crate::model::outcome::{Ending, Leftover, Reason, named};
use crate::model::record::shortened;
use crate::model::supervisor::{CLEANUP_LIMIT, Mode, NOT_EXECUTABLE, NOT_FOUND};
use crate::sys;

/// What stderr has no room for is dropped, since its reader may be waiting for us.
pub fn warn(message: impl Display) {
    let _ = sys::write_stderr(format!("hermes-procid: {message}\n").as_bytes());
}

/// Says why, and returns the status.
pub fn fail(status: i32, why: impl Display) -> i32 {
    warn(why);
    status
}

/// A program's name, which may be of any length and hold any byte, for a message.
pub fn quoted(program: &OsStr) -> String {
    shortened(format_args!("{program:?}"), 200)
}

/// A shell's exit status for a program that cannot be run.
pub fn status_for(error: &io::Error) -> i32 {
    if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }
}

/// Says why the `cleanup` cannot be run, and returns the status that stands for that.
pub fn fail_cleanup(plan: &Plan, error: &io::Error) -> Ending {
    warn(format_args!("cannot run the cleanup {}: {error}", quoted(&plan.cleanup[0])));
    Ending::Exited(status_for(error))
}

pub fn warn_of_owners_death(plan: &Plan) {
    let name = quoted(&plan.command[0]);
    warn(format_args!("the owner is gone, so {name} or what it left is ended"));
}

pub fn warn_of_memory(plan: &Plan) {
    let (name, limit) = (quoted(&plan.command[0]), plan.max_memory.unwrap_or_default());
    warn(format_args!(
        "{name} and what it started are killed for using over {limit} bytes of memory"
    ));
}

/// For the wrapper. `Popen` logs the same from the outcome.
pub fn warn_of_surprises(plan: &Plan, life: &Lifecycle, ended: &[Leftover]) {
    let by_itself = matches!(life.reason(), Reason::Exited | Reason::Signalled);
    if let Some(names) = named(ended, &[Fate::Terminated, Fate::Killed])
        && by_itself
        && plan.rules.mode == Mode::Run
    {
        warn(format_args!("ended what the command left: {names}"));
    }
    if let Some(names) = named(ended, &[Fate::Survived]) {
        warn(format_args!("could not end {names}"));
    }
    let (Some(ending), Some(program)) = (life.cleanup_ending(), plan.cleanup.first()) else {
        return;
    };
    let name = quoted(program);
    match ending {
        Ending::Exited(0) => {}
        Ending::Exited(status) => warn(format_args!("the cleanup {name} exited with {status}")),
        Ending::Signalled(signal) => warn(format_args!(
            "the cleanup {name} died of signal {signal} (it is ended after {} s)",
            CLEANUP_LIMIT.as_secs()
        )),
    }
}
