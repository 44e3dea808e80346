//! Starting the command, in the keeper.

use std::convert::Infallible;
use std::io::{self, PipeReader, PipeWriter, Read, Write};

use super::Half;
use super::line::Message;
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::supervise::report::StartReport;
use crate::sys::posix::children::{self, Ending};
use crate::sys::posix::signals::{self, Inherited};
use crate::sys::posix::{self, descriptors, exec, groups};

/// Holds the command back until the front and the keeper have both left its process group. Each
/// opens the gate by dropping its copy.
pub struct Gate(PipeReader, PipeWriter);

impl Gate {
    pub fn new() -> io::Result<Self> {
        io::pipe().map(|(reader, writer)| Self(reader, writer))
    }

    fn wait(self) -> io::Result<()> {
        let Self(mut reader, writer) = self;
        drop(writer);
        reader.read(&mut [0]).map(drop)
    }
}

/// Returns the command's PID, or `None` if it could not be run, which has then been reported.
pub fn start(
    half: &Half<'_>,
    inherited: Inherited,
    gate: Option<Gate>,
    report: &StartReport,
) -> io::Result<Option<Pid>> {
    if half.plan.mode == Mode::Supervise {
        groups::new_session()?;
    }
    let spawned = spawn(
        gate,
        |gate| become_command(half, inherited, gate),
        |_gate| {
            // The command exists by now, and must be supervised even from the wrong group.
            let _ = (half.plan.mode == Mode::Run).then(|| half.job.move_keeper());
        },
    )?;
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

fn become_command(
    half: &Half<'_>,
    inherited: Inherited,
    gate: Option<Gate>,
) -> io::Result<Infallible> {
    let plan = half.plan;
    match plan.mode {
        Mode::Supervise => groups::new_session()?,
        Mode::Run => half.job.place_command()?,
    }
    half.line.send(Message::Forked(Pid::current()));
    gate.map(Gate::wait).transpose()?;
    match plan.mode {
        Mode::Supervise => signals::reset_all(),
        Mode::Run => inherited.restore(),
    }
    match &plan.executable {
        Some(program) => exec::exec_as_subprocess(program, &plan.command),
        None => exec::exec(&plan.command),
    }
}

/// Forks, gives `shared` to both processes, and waits for the child's exec. The outer error is our
/// own, and the inner one is that of `in_child`.
///
/// `std::process::Command` cannot run anything in the parent between the fork and the exec.
pub fn spawn<T>(
    shared: T,
    in_child: impl FnOnce(T) -> io::Result<Infallible>,
    in_parent: impl FnOnce(T),
) -> io::Result<io::Result<Pid>> {
    let (mut failure, mut to_parent) = io::pipe()?;
    let Some(child) = children::fork()? else {
        let Err(error) = in_child(shared);
        let _ = to_parent.write(&error.raw_os_error().unwrap_or(0).to_ne_bytes());
        posix::exit_now(1)
    };
    drop(to_parent);
    in_parent(shared);
    let mut number = [0; 4];
    if failure.read_exact(&mut number).is_err() {
        return Ok(Ok(child));
    }
    children::await_and_reap(child);
    Ok(Err(io::Error::from_raw_os_error(i32::from_ne_bytes(number))))
}
