//! Two processes, each of which ends the scope if the other dies.
//!
//! The front is the one that the client spawned, and may kill with its whole group. Its child, the
//! keeper, has a session of its own, starts the command and waits for the owner. Both adopt
//! orphans, so whichever is left has every descendant.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use super::scope::{self, Teardown};
use super::{OWNER_GONE, Plan};
use crate::model::pid::Pid;
use crate::process::owner::Subject;
use crate::process::wait::Deadline;
use crate::sys::posix::children::{self, Among, Ending};
use crate::sys::posix::signals::{self, Signals};
use crate::sys::{self, POLL_INTERVAL, Poller};

pub fn run(plan: &Plan, owner: Option<Subject>) -> i32 {
    split(plan, owner).unwrap_or_else(|error| plan.cannot_run(&error))
}

fn split(plan: &Plan, owner: Option<Subject>) -> io::Result<i32> {
    signals::hold()?;
    let adopts = sys::adopt_orphans();
    let inherited = scope::inherited();
    let (front_end, keeper_end) = UnixStream::pair()?;
    // Only the front can tell whether its parent has changed.
    let by_front = matches!(owner, Some(Subject::Parent(_)));
    if let Some(keeper) = children::fork_into_session()? {
        drop(keeper_end);
        let teardown = |command| Teardown::new(plan, command, &inherited, adopts);
        return front(teardown, keeper, front_end, owner.filter(|_| by_front));
    }
    drop(front_end);
    // The front takes an exit to mean that the scope has been ended, and only a signal otherwise.
    let kept =
        catch_unwind(AssertUnwindSafe(|| keep(plan, &keeper_end, owner.filter(|_| !by_front))));
    kept.unwrap_or_else(|_| std::process::abort())
}

fn status(ending: Ending) -> i32 {
    match ending {
        Ending::Exited(status) => status,
        Ending::Signalled(signal) => 128 + signal,
    }
}

fn front<'a>(
    teardown: impl FnOnce(Pid) -> Teardown<'a>,
    keeper: Pid,
    mut line: UnixStream,
    mut owner: Option<Subject>,
) -> io::Result<i32> {
    let signals = Signals::listen()?;
    let _ = children::release_stdio();
    let mut signalled = None;
    let ending = loop {
        let orphaned = owner.take_if(|owner| owner.is_gone()).map(|_| sys::TERM);
        if let Some(signal) = signals.take().or(orphaned) {
            signalled.get_or_insert(Ending::Signalled(signal));
            children::signal(Among::Only(keeper), signal);
            children::signal(Among::Only(keeper), sys::CONT);
        }
        if let Some(ending) = reap_until(keeper) {
            break ending;
        }
        children::await_any(&[signals.as_fd()], owner.as_ref().map(|_| POLL_INTERVAL));
    };
    children::reap(Among::Only(keeper));
    let mut command = [0; 4];
    if matches!(ending, Ending::Signalled(_))
        && line.read_exact(&mut command).is_ok()
        && let Some(command) = Pid::new(i32::from_ne_bytes(command))
    {
        teardown(command).run(&signals);
    }
    Ok(status(signalled.unwrap_or(ending)))
}

fn keep(plan: &Plan, line: &UnixStream, owner: Option<Subject>) -> io::Result<i32> {
    let adopts = sys::adopt_orphans();
    let signals = Signals::listen()?;
    let poller = Poller::new()?;
    let mut registration = owner.as_ref().and_then(|owner| poller.add(owner.handle()?, 0));
    line.set_nonblocking(true)?;

    let mut command = Command::new(&plan.command[0]);
    command.args(&plan.command[1..]);
    let command = children::spawn_in_session(command, line.try_clone()?)?;
    let _ = children::release_stdio();
    let teardown = Teardown::new(plan, command, &[], adopts);

    let mut lingering: Option<Deadline> = None;
    let code = loop {
        if let Some(signal) = signals.take() {
            break status(Ending::Signalled(signal));
        }
        // The front never writes, so its line is readable only when it has died.
        let front_died =
            !(&*line).read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        if lingering.is_none() && owner.as_ref().is_some_and(Subject::is_gone) {
            lingering = Some(Deadline::after(plan.linger));
        }
        if front_died || lingering.is_some_and(Deadline::has_passed) {
            break OWNER_GONE;
        }
        if let Some(ending) = reap_until(command) {
            if matches!(ending, Ending::Exited(_)) {
                teardown.linger(&signals, line);
            }
            break if lingering.is_some() { OWNER_GONE } else { status(ending) };
        }
        let polling = owner.is_some() && (registration.is_none() || lingering.is_some());
        let sources = [signals.as_fd(), line.as_fd(), poller.as_fd()];
        let ready = children::await_any(
            &sources[..if polling { 2 } else { 3 }],
            lingering.map_or(polling.then_some(POLL_INTERVAL), Deadline::left),
        );
        // The kernel reports an end once, perhaps a moment before it shows.
        registration = registration.filter(|_| ready != Some(2));
    };
    teardown.run(&signals);
    Ok(code)
}

/// Reaps the orphans that have ended. Says how `child` ended, if it has, and leaves it a zombie.
fn reap_until(child: Pid) -> Option<Ending> {
    loop {
        match children::peek(Among::All)? {
            (pid, ending) if pid == child => return Some(ending),
            (pid, _) => children::reap(Among::Only(pid))?,
        };
    }
}
