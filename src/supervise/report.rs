//! Says how the start went: to `Popen` through a pipe, or else on stderr.
//!
//! The pipe gets the lines `keeper MARKER` and `command MARKER`, and last `errno NUMBER`, where 0
//! means that the command has started. python/hermes_procid/_running.py reads them.

use std::fs::File;
use std::io::{self, Write};

use super::{NOT_EXECUTABLE, NOT_FOUND, OWN_FAILURE, Plan, warn};
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::process::identity::child_marker;
use crate::sys;

pub struct StartReport(Option<File>);

fn line(role: &str, pid: Pid) -> String {
    child_marker(pid).map(|marker| format!("{role} {marker}\n")).unwrap_or_default()
}

impl StartReport {
    pub fn open(plan: &Plan) -> io::Result<Self> {
        plan.report.map(sys::take_descriptor).transpose().map(Self)
    }

    fn write(&self, text: impl FnOnce() -> String) {
        // A reader that has died is the owner's death, which is noticed elsewhere.
        let _ = self.0.as_ref().map(|mut pipe| pipe.write_all(text().as_bytes()));
    }

    /// Identifies the process that outlasts the command, whatever happens. The first marker is slow
    /// to take, so this can be done while the command is still being started.
    pub fn keeper_line(&self, keeper: Pid) -> String {
        self.0.as_ref().map_or(String::new(), |_| line("keeper", keeper))
    }

    /// The command must not have been reaped.
    pub fn processes(&self, keeper_line: &str, command: Pid) {
        self.write(|| keeper_line.to_owned() + &line("command", command));
    }

    pub fn started(&self) {
        self.write(|| "errno 0\n".into());
    }

    /// For an owner that is already gone: this process stands in for the command.
    pub fn nothing_to_start(&self) {
        self.processes(&self.keeper_line(Pid::current()), Pid::current());
        self.started();
    }

    /// The command's program could not be run. Returns the exit status for that.
    pub fn cannot_run(&self, plan: &Plan, error: &io::Error) -> i32 {
        match error.raw_os_error().filter(|_| self.0.is_some()) {
            Some(number) => self.write(|| format!("errno {number}\n")),
            None => warn(format_args!("cannot run {:?}: {error}", plan.command[0])),
        }
        if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }
    }

    /// The supervisor could not set itself up. Returns the exit status for that.
    pub fn failed(&self, plan: &Plan, error: &io::Error) -> i32 {
        let status = self.cannot_run(plan, error);
        if plan.mode == Mode::Run { OWN_FAILURE } else { status }
    }
}
