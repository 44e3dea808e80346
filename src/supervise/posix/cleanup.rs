//! Starting the `cleanup` command of `run`.
//!
//! It stays in the process group of the supervising process that starts it, which keeps Ctrl+C from
//! it. What it leaves is ended with it. If the command has left processes too, the keeper could not
//! tell whose an orphan is. The `cleanup` then runs below a subreaper of its own: its guard.
//! Where there is no subreaper, it gets a variable that its descendants inherit.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use super::cleanup_output::CleanupOutput;
use super::launch;
use crate::model::outcome::Ending;
use crate::model::pid::Pid;
use crate::model::supervisor::OWN_FAILURE;
use crate::process::identity::child_marker;
use crate::process::tree::{self, Target};
use crate::process::{Process, tags};
use crate::supervise::plan::Plan;
use crate::supervise::start::Failure;
use crate::supervise::warnings::fail_cleanup;
use crate::sys::posix::children::{self, Among};
use crate::sys::posix::exec::{self, Program};
use crate::sys::posix::{self, await_any, descriptors, signals};
use crate::sys::{self, Signals, Stream};

/// The error is the status of a `cleanup` that cannot be run. Our stdin is `/dev/null` by now.
pub fn start(plan: &Plan, output: &CleanupOutput, front: Option<&Stream>) -> Result<Pid, Ending> {
    let prepare = || {
        if let Some(front) = front {
            launch::announce(front, "forked_cleanup");
        }
        descriptors::write_only_to(&output.writer)?;
        signals::reset_all();
        Ok(())
    };
    let program = Program::new(&plan.cleanup, None).map_err(|error| fail_cleanup(plan, &error))?;
    launch::spawn(&program, prepare).map_err(|Failure(_, error)| fail_cleanup(plan, &error))
}

/// Like `start`, with the variable that `is_cleanups` looks for.
pub fn start_tagged(
    plan: &Plan,
    output: &CleanupOutput,
    front: Option<&Stream>,
) -> Result<Pid, Ending> {
    exec::set_variable(&variable(), "1");
    start(plan, output, front)
}

pub fn is_cleanups(process: &Process) -> bool {
    matches!(process.read(|pid| sys::variable(pid, &variable())), Ok(Some(Some(_))))
}

fn variable() -> String {
    tags::variable_name(format!("cleanup of {}", Pid::current()).as_bytes())
}

/// Like `start`, but returns the guard. That ends as the `cleanup` has, once nothing of it is left.
pub fn start_guarded(
    plan: &Plan,
    output: &CleanupOutput,
    front: Option<&Stream>,
) -> Result<Pid, Ending> {
    if let Some(guard) = children::fork().map_err(|error| fail_cleanup(plan, &error))? {
        return Ok(guard);
    }
    if let Some(front) = front {
        launch::announce(front, "forked_cleanup");
    }
    let ending = guard(plan, output).unwrap_or(Ending::Exited(OWN_FAILURE));
    if let Ending::Signalled(signal) = ending {
        signals::die_by(signal);
    }
    posix::exit_now(ending.exit_code())
}

fn guard(plan: &Plan, output: &CleanupOutput) -> io::Result<Ending> {
    descriptors::close_all_but(&output.writer);
    descriptors::fill_closed_streams(true);
    descriptors::write_only_to(&output.writer)?;
    sys::adopt_orphans();
    let signals = Signals::listen()?;
    let cleanup = match start(plan, output, None) {
        Ok(cleanup) => cleanup,
        Err(status) => return Ok(status),
    };
    let ending = await_exit(cleanup, &signals);
    // On failure the keeper still ends those that are in its process group.
    let _ = end_descendants(plan.rules.grace);
    Ok(ending)
}

/// Reaps orphans meanwhile.
fn await_exit(cleanup: Pid, signals: &Signals) -> Ending {
    loop {
        signals.discard_pending();
        while let Some((child, ending)) = children::ended(Among::All) {
            children::reap(child);
            if child == cleanup {
                return ending;
            }
        }
        await_any(&[signals.as_fd()], None);
    }
}

fn end_descendants(grace: Duration) -> io::Result<()> {
    let this = Process::new(child_marker(Pid::current())?, None);
    let target = Target { adopts: true, ..Target::trees(vec![&this], &[], Some(grace)) };
    tree::terminate(target, &mut || Ok(()))?;
    Ok(())
}
