//! Starting and reaping the supervisor's children. The library itself never reaps.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::unistd::{self, ForkResult};

use crate::model::pid::Pid;

/// Which of our children.
#[derive(Clone, Copy)]
pub enum Among {
    All,
    Only(Pid),
    Group(Pid),
}

/// How a child ended.
#[derive(Clone, Copy)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
}

/// Returns the child's PID in the parent. The child leads a new session.
///
/// Only for the executable, which has one thread.
pub fn fork_into_session() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, no lock is held across the fork.
    match unsafe { unistd::fork() }? {
        ForkResult::Parent { child } => Ok(Pid::new(child.as_raw())),
        ForkResult::Child => Ok(unistd::setsid().map(|_| None)?),
    }
}

/// Starts `command` in a new session. It writes its PID to `report` itself, before it runs, so
/// that the reader learns it even if we are killed at once.
pub fn spawn_in_session(mut command: Command, mut report: UnixStream) -> io::Result<Pid> {
    let prepare = move || {
        unistd::setsid()?;
        // A reader that has died is noticed by the caller.
        let _ = report.write_all(&Pid::current().get().to_ne_bytes());
        super::signals::reset()
    };
    // SAFETY: `prepare` makes only system calls.
    let child = unsafe { command.pre_exec(prepare) }.spawn()?;
    Ok(Pid::new(child.id()).expect("a child has a PID"))
}

/// Lets go of stdin and stdout, so that the other end sees it when the command closes them.
pub fn release_stdio() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    unistd::dup2_stdin(&null)?;
    Ok(unistd::dup2_stdout(&null)?)
}

/// nix has no `waitid` for macOS, and that of rustix does not say which child it found.
fn wait(among: Among, flags: libc::c_int) -> io::Result<Option<(Pid, Ending)>> {
    let (kind, id) = match among {
        Among::All => (libc::P_ALL, 0),
        Among::Only(pid) => (libc::P_PID, pid.get()),
        Among::Group(group) => (libc::P_PGID, group.get()),
    };
    // SAFETY: all zeros is a valid `siginfo_t`, in which `waitid` sets the fields that are read.
    let (pid, status, code) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let flags = flags | libc::WEXITED | libc::WNOHANG;
        Errno::result(libc::waitid(kind, id as libc::id_t, &mut info, flags))?;
        (info.si_pid(), info.si_status(), info.si_code)
    };
    let ending = match code {
        libc::CLD_EXITED => Ending::Exited(status),
        libc::CLD_KILLED | libc::CLD_DUMPED => Ending::Signalled(status),
        _ => return Ok(None),
    };
    Ok(Pid::new(pid).map(|pid| (pid, ending)))
}

/// One of those children that has ended. It stays a zombie, which keeps its numbers from reuse.
pub fn peek(among: Among) -> Option<(Pid, Ending)> {
    wait(among, libc::WNOWAIT).ok()?
}

pub fn reap(among: Among) -> Option<(Pid, Ending)> {
    wait(among, 0).ok()?
}

/// Zombies count.
pub fn exists(among: Among) -> bool {
    wait(among, libc::WNOWAIT).is_ok()
}

/// Signals the child, or the group, only while an unreaped child of ours proves that it is ours.
pub fn signal(among: Among, signal: i32) {
    let target = match among {
        Among::Only(pid) if exists(among) => pid.get(),
        Among::Group(group) if exists(among) => -group.get(),
        _ => return,
    };
    // SAFETY: no memory is passed.
    unsafe { libc::kill(target, signal) };
}

/// The index of the last of `sources` to be readable. `None` on a signal, or after `timeout`.
pub fn await_any(sources: &[BorrowedFd<'_>], timeout: Option<Duration>) -> Option<usize> {
    let mut sources: Vec<_> =
        sources.iter().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    poll(&mut sources, super::poll_timeout(timeout)).ok()?;
    sources.iter().rposition(|source| source.any() == Some(true))
}
