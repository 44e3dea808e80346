//! The supervisor on Windows: one process in a job object, which the kernel empties when that
//! process ends for any reason. For a `cleanup` there is a second process: see front.rs.
//!
//! The only requests to end that a console program hears are Ctrl+C and Ctrl+Break. Where those
//! could reach a process outside the job, there is no request and no grace: the job's members are terminated.

mod cleanup;
pub mod front;
mod launch;
mod waiter;

use std::io;
use std::process::Child;
use std::time::Duration;

use super::report::StartReport;
use super::{OWN_FAILURE, OWNER_GONE, Plan, TIMED_OUT, warn};
use crate::model::pid::Pid;
use crate::model::supervisor::{Mode, Scope};
use crate::process::owner::Subject;
use crate::process::pid_file::HeldPidFile;
use crate::process::tree::KILL_PATIENCE;
use crate::process::wait::Deadline;
use crate::sys::{self, Job};
use waiter::{Outcome, Waiter};

pub fn prepare(_plan: &Plan) {
    sys::take_front();
    sys::stop_streams_being_inherited();
}

pub fn run(
    plan: &Plan,
    owner: Option<Subject>,
    pidfile: Option<HeldPidFile>,
    report: StartReport,
) -> i32 {
    let status = supervise(plan, owner.as_ref(), &report);
    pidfile.into_iter().for_each(HeldPidFile::release);
    status.unwrap_or_else(|error| report.failed(plan, &error))
}

fn supervise(plan: &Plan, owner: Option<&Subject>, report: &StartReport) -> io::Result<i32> {
    let (job, waiter) = (Job::enter(plan.scope != Scope::Tree)?, Waiter::new()?);
    if waiter.front_is_gone() {
        return Ok(OWN_FAILURE);
    }
    let is_alone = sys::is_alone_on_console();
    if is_alone {
        sys::hear_ctrl_c();
    }
    // In a process group of its own the command can be sent Ctrl+Break, but no longer hears Ctrl+C.
    let heeds_console =
        plan.mode == Mode::Supervise || [sys::INT, sys::BREAK].contains(&plan.stop_signal);
    let has_own_group = heeds_console && !is_alone;
    let mut command = match launch::start(plan, report, has_own_group) {
        Ok(command) => command,
        Err(error) => return Ok(report.cannot_run(plan, &error)),
    };
    sys::release_streams();
    let own_status = await_end(
        plan,
        &waiter,
        &mut command,
        owner,
        has_own_group || plan.mode == Mode::Supervise,
    );
    if waiter.front_is_gone() {
        let _ = command.kill();
    }

    // A crash or Ctrl+C gives an NTSTATUS error code, which stands for a death by signal.
    let has_crashed = |code: i32| code.cast_unsigned() >> 28 == 0xC;
    if exit_code(&mut command).is_some_and(|code| !has_crashed(code)) {
        waiter.outwait(&job, plan.linger, Waiter::is_impatient);
    }
    let leader = Pid::new(command.id()).filter(|_| has_own_group);
    end_members(&job, &waiter, plan.stop_signal, leader, plan.grace);
    cleanup::run(plan, &job, &waiter);
    Ok(own_status.or_else(|| exit_code(&mut command)).unwrap_or(OWN_FAILURE))
}

/// Returns when the command has exited or is to be ended. The result is the supervisor's status,
/// where that is not the command's.
fn await_end(
    plan: &Plan,
    waiter: &Waiter,
    command: &mut Child,
    owner: Option<&Subject>,
    heeds_console: bool,
) -> Option<i32> {
    let timeout = plan.timeout.map_or(Deadline::NEVER, Deadline::after);
    // A command in our own group gets each console event itself, and decides what that means.
    let request = || waiter.request(heeds_console);
    let status = match waiter.wait(command, owner, timeout, request) {
        Outcome::Exited => return None,
        Outcome::TimedOut => return Some(TIMED_OUT),
        Outcome::Asked(signal) => 128 + signal,
        Outcome::OwnerGone => {
            let outcome = waiter.wait(command, None, timeout.or_after(plan.linger), request);
            if matches!(outcome, Outcome::TimedOut) && timeout.has_passed() {
                return Some(TIMED_OUT);
            }
            OWNER_GONE
        }
    };
    (plan.mode == Mode::Supervise).then_some(status)
}

/// A console event and the grace, if the event is safe, and then `TerminateProcess`.
fn end_members(job: &Job, waiter: &Waiter, signal: i32, leader: Option<Pid>, grace: Duration) {
    if signal != sys::KILL && job.ask_to_end(signal, leader) {
        waiter.outwait(job, grace, |_| false);
    }
    let survivors = Vec::from_iter(job.clear(KILL_PATIENCE).iter().map(Pid::to_string));
    if !survivors.is_empty() {
        warn(format_args!("could not end process {}", survivors.join(", ")));
    }
}

fn exit_code(child: &mut Child) -> Option<i32> {
    child.try_wait().ok()??.code()
}
