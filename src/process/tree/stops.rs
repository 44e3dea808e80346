//! Stopping the members that fork fast, while their tree is listed and signalled.
//!
//! No other member is stopped, because a parent outside the tree (`su`, `script`, a shell) sees a
//! stop and acts on it, and because a stop outlives a caller that is killed.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use crate::model::pid::Pid;
use crate::process::Process;
use crate::sys::{self, ExitHold, unless_refused};

/// How long a stop may take. After `vfork`, a parent cannot stop until its child has called `exec`.
const STOP_PATIENCE: Duration = Duration::from_secs(1);

/// Dropping it continues all that it has stopped, so an error or a panic leaves nothing stopped.
pub struct Stops {
    stopped: Vec<Process>,
    /// Keeps other threads from ending this process meanwhile.
    _exit: ExitHold,
}

impl Stops {
    /// `None` if this process is already exiting, and so must stop nothing.
    pub fn new() -> Option<Self> {
        Some(Self { stopped: Vec::new(), _exit: sys::hold_exit()? })
    }

    /// Whether the process was stopped. If so, it forks no more until it is continued.
    pub fn stop(&mut self, process: &Process) -> io::Result<bool> {
        // A stopped debugger would stop us with it.
        if sys::tracer()? == Some(process.pid()) {
            return Ok(false);
        }
        let delivered = unless_refused(process.signal(sys::STOP))?;
        if delivered != Some(true) {
            return Ok(false);
        }
        self.stopped.push(process.unpinned());
        await_stop(process.pid())?;
        Ok(true)
    }

    pub fn has_stopped(&self, process: &Process) -> bool {
        self.stopped.contains(process)
    }

    /// Continues the process now, if it was we who stopped it.
    pub fn release(&mut self, process: &Process) {
        if let Some(at) = self.stopped.iter().position(|stopped| stopped == process) {
            resume(&self.stopped.remove(at));
        }
    }
}

impl Drop for Stops {
    fn drop(&mut self) {
        for process in self.stopped.iter().rev() {
            resume(process);
        }
    }
}

fn resume(process: &Process) {
    let sent = process.signal(sys::CONT);
    if sent.is_err() {
        sys::resume(process.pid());
    }
}

/// A fork that is under way when STOP arrives still adds a child, so wait until the stop is complete.
fn await_stop(pid: Pid) -> io::Result<()> {
    let since = Instant::now();
    while !sys::has_stopped(pid)? {
        match since.elapsed() {
            waited if waited > STOP_PATIENCE => break,
            waited if waited < Duration::from_micros(200) => thread::yield_now(),
            waited => thread::sleep(Duration::from_millis(5).min(waited / 4)),
        }
    }
    Ok(())
}
