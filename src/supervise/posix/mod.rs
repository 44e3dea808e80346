//! The supervisor on POSIX: two processes, each of which ends the scope if the other dies.
//!
//! ```text
//! caller ── front ── keeper ── command
//! ```
//!
//! The front is the process that the caller spawned. It stands in for the command: it takes signals,
//! stops, and exits with the status. The keeper starts the command, follows the owner and ends the
//! scope. They are in different process groups, since callers send KILL to the group that they
//! spawned. Both adopt orphans, so whichever is left has every descendant. On macOS, which has no
//! subreaper, strays.rs searches for them.

mod cleanup;
mod front;
mod job;
mod keeper;
mod launch;
mod line;
mod strays;
mod teardown;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Plan;
use super::report::StartReport;
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::process::Process;
use crate::process::identity::Detail;
use crate::process::owner::Subject;
use crate::process::pid_file::HeldPidFile;
use crate::sys::posix::children::{self, Among, Ending};
use crate::sys::posix::descriptors;
use crate::sys::posix::signals::{self, Inherited};
use crate::sys::{self, Signals};
use job::Job;
use launch::Gate;
use line::Line;
use strays::Strays;

/// What either process has to work with.
struct Half<'a> {
    plan: &'a Plan,
    job: Job,
    signals: Signals,
    /// To the other process.
    line: Line,
    /// It is a subreaper.
    adopts: bool,
    /// Finds the orphans on macOS, which has no subreaper.
    strays: Option<&'a Strays>,
    /// Descendants that it had before it became the supervisor by exec. They are not the command's.
    spared: Vec<Process>,
}

pub fn prepare(plan: &Plan) {
    descriptors::fill_closed_streams(plan.mode == Mode::Supervise);
}

pub fn run(
    plan: &Plan,
    owner: Option<Subject>,
    mut pidfile: Option<HeldPidFile>,
    report: StartReport,
) -> i32 {
    pidfile.iter_mut().for_each(HeldPidFile::share);
    let ending = split(plan, owner, &mut pidfile, &report);
    pidfile.into_iter().for_each(HeldPidFile::release);
    match ending {
        Ok(Ending::Exited(status)) => status,
        Ok(Ending::Signalled(signal)) => {
            if plan.mode == Mode::Run {
                signals::die_by(signal);
            }
            128 + signal
        }
        Err(error) => report.failed(plan, &error),
    }
}

/// Forks the keeper. It returns in the front only.
fn split(
    plan: &Plan,
    owner: Option<Subject>,
    pidfile: &mut Option<HeldPidFile>,
    report: &StartReport,
) -> io::Result<Ending> {
    let (inherited, job, front) = (Inherited::block_all(), Job::of_this_process(), Pid::current());
    let (adopts, spared) = (sys::adopt_orphans(), earlier_descendants());
    let (front_end, keeper_end) = Line::pair()?;
    let gate = (plan.mode == Mode::Run).then(Gate::new).transpose()?;
    // Only the front can tell whether its own parent has changed.
    let by_front = matches!(owner, Some(Subject::Parent(_)));
    let strays = Strays::tag_descendants();
    let half = |line, adopts, spared| {
        let (signals, strays) = (Signals::listen()?, strays.as_ref());
        io::Result::Ok(Half { plan, job, signals, line, adopts, strays, spared })
    };

    let keeper = children::fork()?;
    strays.iter().for_each(|strays| strays.descend_from(keeper.unwrap_or_else(Pid::current)));
    if let Some(keeper) = keeper {
        drop(keeper_end);
        // If this fails, `holder` cannot name the keeper after the front's death, and no more.
        let _ = pidfile.as_ref().map(|pidfile| pidfile.add_holder(keeper));
        let half = half(front_end, adopts, spared)?;
        return Ok(front::run(half, keeper, owner.filter(|_| by_front), gate, report));
    }
    drop(front_end);
    let keep = || {
        let half = half(keeper_end, sys::adopt_orphans(), Vec::new())?;
        let owner = owner.filter(|_| !by_front);
        if let Some(command) = launch::start(&half, inherited, gate, report)? {
            keeper::run(&half, command, front, owner);
        }
        let front_has_died = half.line.drain();
        if front_has_died {
            pidfile.take().into_iter().for_each(HeldPidFile::release);
        }
        io::Result::Ok(0)
    };
    // To the front, an exit means that all is done, and a signal that it must take over.
    let kept = catch_unwind(AssertUnwindSafe(keep)).unwrap_or_else(|_| std::process::abort());
    sys::posix::exit_now(kept.unwrap_or_else(|error| report.failed(plan, &error)))
}

fn earlier_descendants() -> Vec<Process> {
    let list = || Process::open(Pid::current(), Detail::Unique).ok()?.descendants(true).ok();
    children::exists(Among::All).then(list).flatten().unwrap_or_default()
}
