//! Starting the command, in the keeper.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use super::Setup;
use super::strays::Strays;
use crate::model::message::{Reply, Request, Step};
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::process::channel::Channel;
use crate::process::wait::Deadline;
use crate::supervise::start::Failure;
use crate::sys::posix::exec::Program;
use crate::sys::posix::{self, children, descriptors, groups, signals};
use crate::sys::{self, Stream};

/// What a child that waits before its exec is told. python/hermes_procid/_running/launch.py has the same.
/// The word is a capital if the marks of `Strays` follow it.
const GO: u8 = b'g';
const GO_IN_NEW_SESSION: u8 = b's';

/// Returns the command's PID, and that of the front's relay if it has one.
pub fn start(
    setup: &Setup<'_>,
    front: Option<&mut Channel>,
) -> Result<(Pid, Option<Pid>), Failure> {
    let (plan, this) = (setup.plan, Pid::current());
    let program = Program::new(&plan.command, plan.executable.as_deref())?;
    let join_group = |pid| plan.group.map_or(Ok(()), |it| groups::join(pid, it.unwrap_or(pid)));
    let command = match (front, plan.forked) {
        (Some(front), _) if plan.rules.mode == Mode::Supervise => {
            groups::new_session()?;
            let prepare = || {
                groups::new_session()?;
                announce(&front.stream, "forked_command");
                signals::reset_all();
                Ok(())
            };
            return Ok((spawn(&program, prepare)?, None));
        }
        (Some(front), _) => {
            let held = Held::new(setup, &program)?;
            let in_new_session = setup.placement.place_command(held.pid)?;
            front.send(&Reply::ForkedCommand(held.pid));
            let moved = |it| if let Request::Moved { relay } = it { Some(relay) } else { None };
            let relay = front.await_message(Deadline::NEVER, moved);
            let relay = relay.ok_or_else(|| io::Error::other("the wrapper was killed"))?;
            // The command exists by now, and must be supervised even from the wrong group.
            let _ = setup.placement.leave_group();
            return Ok((held.release(in_new_session)?, relay));
        }
        (None, Some(_)) => {
            let held = Held::new(setup, &program)?;
            join_group(held.pid)?;
            held.release(plan.new_session)?
        }
        (None, None) => spawn(&program, || {
            sys::die_with_parent();
            plan.new_session.then(groups::new_session).transpose()?;
            join_group(Pid::current())?;
            setup.inherited.restore();
            Ok(())
        })?,
    };
    // A group counts as orphaned, so that Ctrl+Z does not stop it, unless a member's parent is in
    // another group of the same session. The command's parent must not change that either way.
    let is_shared = groups::group_of(command).is_some_and(|it| Some(it) == setup.placement.group);
    let _ = if is_shared { groups::new_session() } else { groups::join(this, this) };
    Ok((command, None))
}

/// Sends the front this process's PID as a `Reply` of that name, without allocating.
pub fn announce(front: &Stream, name: &str) {
    let mut line = io::Cursor::new([0; 64]);
    let _ = writeln!(line, r#"{{"{name}":{}}}"#, Pid::current());
    let _ = front.send(&line.get_ref()[..line.position() as usize]);
}

/// Starts a child that calls `prepare` and then exec, and waits for that exec. `prepare` may share
/// our memory: see `children::vfork`.
pub fn spawn(program: &Program, prepare: impl Fn() -> io::Result<()>) -> Result<Pid, Failure> {
    let (failure, to_parent) = io::pipe()?;
    let child = children::vfork(program.stack_size(), &|| exec(program, &prepare, &to_parent))?;
    drop(to_parent);
    await_exec(child, failure)
}

/// A child that waits for our word before its exec, and exits if it never comes.
struct Held<'a> {
    pid: Pid,
    socket: File,
    /// Set if the child is older than these marks, and so has not inherited them.
    marks: Option<&'a Strays>,
}

impl<'a> Held<'a> {
    /// With a `preexec_fn`, Python has forked it already.
    fn new(setup: &'a Setup<'_>, program: &Program) -> io::Result<Self> {
        if let Some((pid, fd)) = setup.plan.forked {
            return Ok(Self { pid, socket: descriptors::take(fd)?, marks: setup.strays.as_ref() });
        }
        let (ours, childs) = UnixStream::pair()?;
        let Some(pid) = children::fork()? else {
            drop(ours);
            let prepare = || {
                let mut word = [0];
                (&childs).read_exact(&mut word)?;
                (word == [GO_IN_NEW_SESSION]).then(groups::new_session).transpose()?;
                setup.inherited.restore();
                Ok(())
            };
            posix::exit_now(exec(program, prepare, &childs))
        };
        Ok(Self { pid, socket: OwnedFd::from(ours).into(), marks: None })
    }

    fn release(mut self, in_new_session: bool) -> Result<Pid, Failure> {
        // A child that has been killed meanwhile counts as a command that died at once.
        let word = if in_new_session { GO_IN_NEW_SESSION } else { GO };
        let _ = self.socket.write(&[self.marks.map_or(word, |_| word.to_ascii_uppercase())]);
        let _ = self.marks.map(|marks| marks.send_marks(&self.socket));
        await_exec(self.pid, self.socket)
    }
}

/// If it fails, it sends the error's number to the parent, negated if `prepare` failed, and returns
/// an exit status.
fn exec(program: &Program, prepare: impl Fn() -> io::Result<()>, mut to_parent: impl Write) -> i32 {
    let number = |error: io::Error| error.raw_os_error().unwrap_or(0);
    let number = prepare().map_or_else(|error| -number(error), |()| number(program.exec()));
    let _ = to_parent.write(&number.to_ne_bytes());
    1
}

/// The exec closes the child's end.
fn await_exec(child: Pid, mut failure: impl Read) -> Result<Pid, Failure> {
    let mut number = [0; 4];
    if failure.read_exact(&mut number).is_err() {
        return Ok(child);
    }
    children::await_and_reap(child);
    let number = i32::from_ne_bytes(number);
    let step = if number > 0 { Step::Exec } else { Step::Setup };
    Err(Failure(step, io::Error::from_raw_os_error(number.abs())))
}
