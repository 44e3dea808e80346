//! Starting the command, in the keeper.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use super::setup::Setup;
use super::strays::Strays;
use crate::model::facts::Parent;
use crate::model::message::{Reply, Request, Step};
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::process::channel::Channel;
use crate::process::wait::Deadline;
use crate::supervise::start::Failure;
use crate::sys::posix::exec::Program;
use crate::sys::posix::{self, children, descriptors, groups, signals};
use crate::sys::{self, Listener, Stream};

/// What a child that waits before its exec is told. python/hermes_procid/_running/launch.py has the same.
/// The word is a capital if the marks of `Strays` follow it.
const GO: u8 = b'g';
const GO_IN_NEW_SESSION: u8 = b's';

/// A command that has run exec.
pub struct Started {
    pub command: Pid,
    /// The front's relay, if it has one.
    pub relay: Option<Pid>,
    /// Where the keeper takes requests. It is opened once nothing but the exec can delay an answer.
    /// Without it, `terminate_tree` signals the keeper like any process.
    pub listener: Option<Listener>,
}

pub fn start(setup: &Setup<'_>, front: Option<&mut Channel>) -> Result<Started, Failure> {
    let plan = setup.plan;
    let program = Program::new(&plan.command, plan.executable.as_deref())?;
    match (front, plan.rules.mode) {
        (Some(front), Mode::Supervise) => start_server(&program, front),
        (Some(front), Mode::Run) => start_behind_front(setup, &program, front),
        (None, _) => start_alone(setup, &program),
    }
}

fn start_server(program: &Program, front: &Channel) -> Result<Started, Failure> {
    groups::new_session()?;
    let prepare = || {
        groups::new_session()?;
        announce(&front.stream, "forked_command");
        signals::reset_all();
        Ok(())
    };
    let listener = Listener::open().ok();
    Ok(Started { command: spawn(program, prepare)?, relay: None, listener })
}

fn start_behind_front(
    setup: &Setup<'_>,
    program: &Program,
    front: &mut Channel,
) -> Result<Started, Failure> {
    let held = Held::new(setup, program)?;
    let in_new_session = setup.placement.place_command(held.pid)?;
    front.send(&Reply::ForkedCommand(held.pid));
    let moved = |it| if let Request::Moved { relay } = it { Some(relay) } else { None };
    let relay = front.await_message(Deadline::NEVER, moved);
    let relay = relay.ok_or_else(|| io::Error::other("the wrapper was killed"))?;
    // The command exists by now, and must be supervised even from the wrong group.
    let _ = setup.placement.leave_group();
    Ok(Started { relay, ..held.release(in_new_session)? })
}

fn start_alone(setup: &Setup<'_>, program: &Program) -> Result<Started, Failure> {
    let (plan, keeper) = (setup.plan, Pid::current());
    let join_group = |command| match plan.group {
        Some(group) => groups::join(command, group.unwrap_or(command)),
        None => Ok(()),
    };
    let prepare = || {
        die_with(keeper)?;
        if plan.new_session {
            groups::new_session()?;
        }
        join_group(Pid::current())?;
        setup.inherited.restore();
        Ok(())
    };
    let started = if plan.forked.is_some() {
        let held = Held::new(setup, program)?;
        join_group(held.pid)?;
        held.release(plan.new_session)?
    } else {
        let listener = Listener::open().ok();
        Started { command: spawn(program, prepare)?, relay: None, listener }
    };
    // A group counts as orphaned, so that Ctrl+Z does not stop it, unless a member's parent is in
    // another group of the same session. The command's parent must not change that either way.
    let group = groups::group_of(started.command);
    let is_shared = group.is_some() && group == setup.placement.group;
    let _ = if is_shared { groups::leave_session() } else { groups::join(keeper, keeper) };
    Ok(started)
}

/// In the keeper's child: has the kernel kill it when the keeper dies. It fails if that has happened.
fn die_with(keeper: Pid) -> io::Result<()> {
    sys::die_with_parent();
    match sys::parent() {
        Ok(parent) if parent != Parent::Is(keeper) => Err(io::ErrorKind::BrokenPipe.into()),
        _ => Ok(()),
    }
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
    /// Python has forked it, and it runs a `preexec_fn` before its exec.
    is_pythons: bool,
    /// Set if the child is older than these marks, and so has not inherited them.
    marks: Option<&'a Strays>,
}

impl<'a> Held<'a> {
    fn new(setup: &'a Setup<'_>, program: &Program) -> io::Result<Self> {
        if let Some((pid, fd)) = setup.plan.forked {
            let (socket, marks) = (descriptors::take(fd)?, setup.strays.as_ref());
            return Ok(Self { pid, socket, is_pythons: true, marks });
        }
        // As files, they are used by `read` and `write`. A sandbox may refuse `send` and `recv`.
        let (ours, childs) = UnixStream::pair()?;
        let (ours, childs) = (File::from(OwnedFd::from(ours)), File::from(OwnedFd::from(childs)));
        let keeper = Pid::current();
        let Some(pid) = children::fork()? else {
            drop(ours);
            let prepare = || {
                // A front that adopts no orphans can find the tree only while the command lives.
                if !setup.front_has_strangers {
                    die_with(keeper)?;
                }
                let mut word = [0];
                (&childs).read_exact(&mut word)?;
                if word == [GO_IN_NEW_SESSION] {
                    groups::new_session()?;
                }
                setup.inherited.restore();
                Ok(())
            };
            posix::exit_now(exec(program, prepare, &childs))
        };
        Ok(Self { pid, socket: ours, is_pythons: false, marks: None })
    }

    fn release(mut self, in_new_session: bool) -> Result<Started, Failure> {
        // A `preexec_fn` may take any time.
        let early_listener = if self.is_pythons { None } else { Listener::open().ok() };
        // A child that has been killed meanwhile counts as a command that died at once.
        let word = if in_new_session { GO_IN_NEW_SESSION } else { GO };
        if let Some(marks) = self.marks {
            let _ = self.socket.write(&[word.to_ascii_uppercase()]);
            let _ = marks.send_marks(&self.socket);
        } else {
            let _ = self.socket.write(&[word]);
        }
        let command = await_exec(self.pid, self.socket)?;
        let listener = if self.is_pythons { Listener::open().ok() } else { early_listener };
        Ok(Started { command, relay: None, listener })
    }
}

/// If it fails, it sends the error's number to the parent, negated if `prepare` failed, and returns
/// an exit status.
fn exec(program: &Program, prepare: impl Fn() -> io::Result<()>, mut to_parent: impl Write) -> i32 {
    let number = |error: io::Error| error.raw_os_error().unwrap_or(0);
    let number = match prepare() {
        Ok(()) => number(program.exec()),
        Err(error) => -number(error),
    };
    let _ = to_parent.write(&number.to_ne_bytes());
    1
}

/// The exec closes the child's end.
fn await_exec(child: Pid, mut failure: impl Read) -> Result<Pid, Failure> {
    let mut number = [0; 4];
    let Ok(()) = failure.read_exact(&mut number) else { return Ok(child) };
    children::await_and_reap(child);
    let number = i32::from_ne_bytes(number);
    let step = if number > 0 { Step::Exec } else { Step::Setup };
    Err(Failure(step, io::Error::from_raw_os_error(number.abs())))
}
