//! The `cleanup` command of `run`.

use std::io;
use std::process::{Command, Stdio};

use super::waiter::Waiter;
use super::{end_members, exit_code, launch};
use crate::model::supervisor::CLEANUP_LIMIT;
use crate::process::wait::Deadline;
use crate::supervise::{Plan, warn};
use crate::sys::{self, Job};

/// Runs it, and ends what it leaves.
pub fn run(plan: &Plan, job: &Job, waiter: &Waiter) {
    let Some((name, arguments)) = plan.cleanup.split_first() else { return };
    // This is how `terminate_tree` knows to wait for our children from now on.
    let _announcement = sys::announce_cleanup();
    let prepare = |command: &mut Command| {
        command.args(arguments).stdin(Stdio::null()).stdout(io::stderr());
    };
    // A process group of its own keeps Ctrl+C from it.
    let mut child = match launch::spawn(name, sys::CREATE_NEW_PROCESS_GROUP, prepare) {
        Ok(child) => child,
        Err(error) => return warn(format_args!("cannot run the cleanup {name:?}: {error}")),
    };
    waiter.wait(&mut child, None, Deadline::after(CLEANUP_LIMIT), || None);
    match exit_code(&mut child) {
        Some(0) => {}
        Some(status) => warn(format_args!("the cleanup {name:?} exited with {status}")),
        None => {
            warn(format_args!("the cleanup {name:?} is ended after {} s", CLEANUP_LIMIT.as_secs()))
        }
    }
    end_members(job, waiter, sys::TERM, None, plan.grace);
}
