//! What the process table says about one PID.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;

use super::pidfd::Pidfd;
use super::{clock, proc};
use crate::model::facts::{Parent, Sighting, Status};
use crate::model::pid::Pid;

/// Asks the kernel, without `/proc`, what has the PID. A zombie counts as live here.
fn probe(pid: Pid) -> Sighting<()> {
    // SAFETY: no memory is passed, and signal 0 is not sent. nix and rustix have no `tgkill`.
    let as_process = unsafe { libc::syscall(libc::SYS_tgkill, pid.get(), pid.get(), 0) };
    let as_process = Errno::result(as_process);
    match nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.get()), None) {
        Err(Errno::ESRCH) => Sighting::Absent,
        _ if as_process == Err(Errno::ESRCH) => Sighting::Thread,
        _ => Sighting::Live(()),
    }
}

/// Rewords a failure to read `/proc` for a process that exists. Passed on as it is, ENOENT or
/// ESRCH would tell the caller that the process is gone.
pub fn hidden(error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::ESRCH) => proc::verify().err().unwrap_or_else(|| {
            io::Error::new(io::ErrorKind::PermissionDenied, "/proc does not show the process")
        }),
        _ => error,
    }
}

pub fn status(pid: Pid) -> io::Result<Sighting<Status>> {
    let mut read = proc::stat(pid, pid);
    if !read.as_ref().is_ok_and(|stat| !stat.has_ended() && stat.exit_signal > 0) {
        match probe(pid) {
            Sighting::Absent => return Ok(Sighting::Absent),
            Sighting::Thread => return Ok(Sighting::Thread),
            // Read again: while another thread calls exec, the main thread looks dead for an instant.
            Sighting::Live(()) => read = proc::stat(pid, pid),
        }
    }
    match read {
        Ok(stat) if stat.has_ended() && !stat.is_thread() => Ok(Sighting::Absent),
        Ok(stat) => Ok(Sighting::Live(Status {
            start: clock::start_of(stat.ticks)?,
            parent: Pid::new(stat.parent),
            group: Pid::new(stat.group),
            session: Pid::new(stat.session),
            stopped: stat.state == b'T',
            busy: matches!(stat.state, b'R' | b'D'),
            may_be_keeper: stat.may_be_keeper,
        })),
        Err(_) if has_ended_unseen(pid) => Ok(Sighting::Absent),
        Err(error) => Err(hidden(error)),
    }
}

/// Whether a process that `/proc` does not show has ended. Its pidfd works under `hidepid` too.
fn has_ended_unseen(pid: Pid) -> bool {
    let pidfd = Pidfd::open(pid);
    pidfd.is_ok_and(|pidfd| pidfd.has_ended().unwrap_or(false)) || probe(pid) == Sighting::Absent
}

pub fn has_stopped(pid: Pid) -> io::Result<bool> {
    let main = proc::optional(proc::stat(pid, pid))?;
    let mut states = Vec::from_iter(main.map(|stat| stat.state));
    // One thread can still be inside `fork` when the main one has stopped.
    if main.is_some_and(|stat| stat.threads > 1) {
        for thread in proc::optional(proc::threads(pid))?.unwrap_or_default() {
            states.extend(proc::optional(proc::stat(pid, thread))?.map(|stat| stat.state));
        }
    }
    // `fork` can sleep on a lock or for memory, so an uninterruptible sleep is no stop either.
    Ok(!states.iter().any(|state| b"RSDI".contains(state)))
}

pub fn parent() -> io::Result<Parent> {
    Ok(Pid::new(std::os::unix::process::parent_id()).map_or(Parent::Outside, Parent::Is))
}

pub fn tracer() -> io::Result<Option<Pid>> {
    let status = std::fs::File::open("/proc/thread-self/status").and_then(proc::whole);
    let status = proc::optional(status)?.unwrap_or_default();
    Ok(proc::status_field(&status, "TracerPid:").and_then(proc::parse_pid))
}

pub fn has_run_exec() -> io::Result<bool> {
    // The main thread's flag counts: every other thread has it set.
    const PF_FORKNOEXEC: u32 = 0x40;
    Ok(super::usage::whole_stat(Pid::current())?.flags & PF_FORKNOEXEC == 0)
}

/// True also on doubt, which keeps a daemon alive.
pub fn ignores_hangup(pid: Pid) -> bool {
    super::usage::whole_stat(pid).map_or(true, |stat| stat.sigignore & 1 != 0)
}

/// Makes `name` this process's name and its whole command line. Only for the executable.
pub fn rename(name: &str) {
    let _ = CString::new(name).map(|name| nix::sys::prctl::set_name(&name));
    crate::sys::posix::entry::overwrite_arguments(|area| {
        area.fill(0);
        let length = name.len().min(area.len().saturating_sub(2));
        area[..length].copy_from_slice(&name.as_bytes()[..length]);
        // If the last byte is no NUL, the kernel takes the area for a title, and shows it only up to
        // the first NUL. Otherwise each further NUL would be an empty argument.
        area.last_mut().into_iter().for_each(|last| *last = b' ');
    });
}

pub fn name(pid: Pid) -> io::Result<OsString> {
    let line = proc::read(pid, pid, "comm").map_err(hidden)?;
    Ok(OsStr::from_bytes(line.strip_suffix(b"\n").unwrap_or(&line)).into())
}

/// Not procfs's `cmdline`, which drops empty arguments and fails on invalid UTF-8.
pub fn cmdline(pid: Pid) -> io::Result<Vec<OsString>> {
    // The file is empty for a kernel thread, but also in the middle of an exec or an exit, and for
    // a main thread that has ended before the others.
    for patience in [0, 1, 2, 4, 8, 16, 32] {
        thread::sleep(Duration::from_millis(patience));
        let threads = if patience == 0 { vec![pid] } else { proc::threads(pid).map_err(hidden)? };
        for thread in threads {
            let bytes = proc::optional(proc::read(pid, thread, "cmdline"))?.unwrap_or_default();
            if !bytes.is_empty() {
                let arguments =
                    bytes.strip_suffix(b"\0").unwrap_or(&bytes).split(|byte| *byte == 0);
                return Ok(arguments.map(|argument| OsStr::from_bytes(argument).into()).collect());
            }
        }
    }
    proc::read(pid, pid, "cmdline").map(|_| Vec::new()).map_err(hidden)
}
