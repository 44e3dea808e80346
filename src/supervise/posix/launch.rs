//! Starting the command, in the keeper.

use std::io::{self, PipeReader, PipeWriter, Read, Write};

use super::Half;
use super::line::Message;
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::supervise::report::StartReport;
use crate::sys::posix::children::{self, Ending};
use crate::sys::posix::exec::Program;
use crate::sys::posix::signals::{self, Inherited};
use crate::sys::posix::{self, descriptors, groups};

/// Holds the command back until the front has left its process group. It opens once every process
/// has dropped its writing end.
pub struct Gate(PipeReader, PipeWriter);

impl Gate {
    pub fn new() -> io::Result<Self> {
        io::pipe().map(|(reader, writer)| Self(reader, writer))
    }
}

/// Returns the command's PID, or `None` if it could not be run, which has then been reported.
pub fn start(
    half: &Half<'_>,
    inherited: Inherited,
    gate: Option<Gate>,
    report: &StartReport,
) -> io::Result<Option<Pid>> {
    let (plan, job) = (half.plan, half.job);
    let program = Program::new(&plan.command, plan.executable.as_deref())?;
    let (gate, holding_gate) = gate.map(|Gate(reader, writer)| (reader, writer)).unzip();
    let prepare = || prepare_command(half, inherited, gate.as_ref());
    // The command exists by then, and must be supervised even from the wrong group.
    let leave_group = || _ = job.move_keeper();
    let spawned = match plan.mode {
        Mode::Supervise => groups::new_session().and_then(|()| spawn(&program, prepare))?,
        // A STOP or KILL of a group that was made for the command must not find the keeper in it.
        Mode::Run if job.has_own_group() => {
            spawn_after(leave_group, holding_gate, &program, prepare)?
        }
        // The group is the caller's own, so whoever stops it continues it too. After a KILL of it,
        // the front takes over.
        Mode::Run => {
            drop(holding_gate);
            spawn(&program, prepare).inspect(|_| leave_group())?
        }
    };
    match spawned {
        Ok(command) => {
            report.started();
            descriptors::release_inherited();
            Ok(Some(command))
        }
        Err(error) => {
            let status = report.cannot_run(half.plan, &error);
            half.line.send(Message::Ended(Ending::Exited(status)));
            Ok(None)
        }
    }
}

/// Called in the command's process, before the exec.
fn prepare_command(
    half: &Half<'_>,
    inherited: Inherited,
    gate: Option<&PipeReader>,
) -> io::Result<()> {
    match half.plan.mode {
        Mode::Supervise => groups::new_session()?,
        Mode::Run => half.job.place_command()?,
    }
    half.line.send(Message::Forked(Pid::current()));
    gate.map(|mut gate| gate.read(&mut [0])).transpose()?;
    match half.plan.mode {
        Mode::Supervise => signals::reset_all(),
        Mode::Run => inherited.restore(),
    }
    Ok(())
}

/// Starts a child that calls `prepare` and then exec, and waits for that exec. The outer error is
/// our own, and the inner one is the child's. `prepare` may share our memory: see `children::vfork`.
pub fn spawn(
    program: &Program,
    prepare: impl Fn() -> io::Result<()>,
) -> io::Result<io::Result<Pid>> {
    let (failure, to_parent) = io::pipe()?;
    let child = children::vfork(program.stack_size(), &|| exec(program, &prepare, &to_parent))?;
    drop(to_parent);
    Ok(await_exec(child, failure))
}

/// Like `spawn`, but the child waits at the gate until this process has called `in_parent`.
fn spawn_after(
    in_parent: impl FnOnce(),
    holding_gate: Option<PipeWriter>,
    program: &Program,
    prepare: impl Fn() -> io::Result<()>,
) -> io::Result<io::Result<Pid>> {
    let (failure, to_parent) = io::pipe()?;
    let Some(child) = children::fork()? else {
        drop(holding_gate);
        posix::exit_now(exec(program, prepare, &to_parent))
    };
    in_parent();
    drop((holding_gate, to_parent));
    Ok(await_exec(child, failure))
}

/// If it fails, it sends the error's number to the parent, and returns an exit status.
fn exec(
    program: &Program,
    prepare: impl Fn() -> io::Result<()>,
    mut to_parent: &PipeWriter,
) -> i32 {
    let error = prepare().err().unwrap_or_else(|| program.exec());
    let _ = to_parent.write(&error.raw_os_error().unwrap_or(0).to_ne_bytes());
    1
}

/// The exec closes the child's end of the pipe.
fn await_exec(child: Pid, mut failure: PipeReader) -> io::Result<Pid> {
    let mut number = [0; 4];
    if failure.read_exact(&mut number).is_err() {
        return Ok(child);
    }
    children::await_and_reap(child);
    Err(io::Error::from_raw_os_error(i32::from_ne_bytes(number)))
}
