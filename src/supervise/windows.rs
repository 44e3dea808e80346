//! One process in a job object, which the kernel empties when that process ends for any reason.
//!
//! Windows has no request to end that every program hears, so the grace plays no part.

use std::io;
use std::os::windows::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use super::{OWNER_GONE, Plan, Scope};
use crate::model::pid::Pid;
use crate::process::owner::Subject;
use crate::process::tree::KILL_PATIENCE;
use crate::sys::{self, Handle, Job, POLL_INTERVAL, Poller};

const COMMAND: u64 = 0;
const OWNER: u64 = 1;

pub fn run(plan: &Plan, owner: Option<Subject>) -> i32 {
    let supervised = Job::enter(plan.scope == Scope::Group).and_then(|job| {
        let status = keep(plan, owner.as_ref());
        job.clear(KILL_PATIENCE);
        status
    });
    supervised.unwrap_or_else(|error| plan.cannot_run(&error))
}

/// Starts the command and returns the exit status, once there is a reason to end.
fn keep(plan: &Plan, owner: Option<&Subject>) -> io::Result<i32> {
    let (poller, signal) = (Arc::new(Poller::new()?), Arc::new(OnceLock::new()));
    let (waking, noted) = (poller.clone(), signal.clone());
    sys::on_console_signal(move |number| {
        noted.get_or_init(|| number);
        waking.wake();
    })?;

    // In a group of its own, the command ignores the Ctrl+C that is meant for us.
    let mut command = Command::new(&plan.command[0])
        .args(&plan.command[1..])
        .creation_flags(sys::CREATE_NEW_PROCESS_GROUP)
        .spawn()?;
    let pinned = Pid::new(command.id()).and_then(|pid| Handle::open(pid).ok()?.live());
    let for_command = pinned.and_then(|handle| poller.add(&handle, COMMAND));
    let for_owner = owner.map(|owner| poller.add(owner.handle()?, OWNER));
    let polling = for_command.is_none() || matches!(for_owner, Some(None));

    loop {
        if let Some(number) = signal.get() {
            return Ok(128 + number);
        }
        if owner.is_some_and(Subject::is_gone) {
            return Ok(OWNER_GONE);
        }
        if let Some(code) = command.try_wait()?.and_then(|status| status.code()) {
            return Ok(code);
        }
        poller.wait(polling.then_some(POLL_INTERVAL));
    }
}
