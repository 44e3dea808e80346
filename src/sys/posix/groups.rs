//! Process groups, sessions and the terminal's foreground, for the supervisor.
//!
//! An id is `None` if its leader is outside our PID namespace, or the process has been reaped.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;

use nix::unistd::{self, getpgid, getsid, setpgid, tcgetpgrp, tcsetpgrp};

use crate::model::pid::Pid;

fn raw(pid: Pid) -> unistd::Pid {
    unistd::Pid::from_raw(pid.get())
}

pub fn own_group() -> Option<Pid> {
    Pid::new(unistd::getpgrp().as_raw())
}

pub fn group_of(pid: Pid) -> Option<Pid> {
    Pid::new(getpgid(Some(raw(pid))).ok()?.as_raw())
}

pub fn session_of(pid: Pid) -> Option<Pid> {
    Pid::new(getsid(Some(raw(pid))).ok()?.as_raw())
}

/// Moves `pid`, which is this process or its child, into `group`. If that is `pid`, it is created.
pub fn join(pid: Pid, group: Pid) -> io::Result<()> {
    Ok(setpgid(raw(pid), raw(group))?)
}

pub fn new_session() -> io::Result<()> {
    Ok(unistd::setsid().map(drop)?)
}

/// `new_session`, for a process that leaves a child behind in its group. If that group is orphaned,
/// `setsid` deadlocks all of gVisor, so there the process only starts a new group.
pub fn leave_session() -> io::Result<()> {
    #[cfg(not(target_os = "macos"))]
    if crate::sys::is_gvisor() {
        return join(Pid::current(), Pid::current());
    }
    new_session()
}

fn terminal() -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty")
}

/// Whether our session has a controlling terminal.
pub fn has_terminal() -> bool {
    terminal().is_ok()
}

/// Gives the foreground of our terminal to the group `to`, if the group `from` has it. Returns
/// whether it did. TTOU must be blocked.
pub fn pass_terminal(from: Pid, to: Pid) -> bool {
    terminal().is_ok_and(|tty| tcgetpgrp(&tty) == Ok(raw(from)) && tcsetpgrp(&tty, raw(to)).is_ok())
}
