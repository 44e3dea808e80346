//! The `cleanup` command of `run`.
//!
//! It has a job of its own, so that what it leaves is told from what the command has left. It writes
//! to a pipe that we copy to stderr, so a stderr that is full or closed cannot block or fail it.

use std::io::{self, PipeReader, Read};
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};

use super::launch;
use crate::model::outcome::Ending;
use crate::supervise::plan::Plan;
use crate::supervise::start::Failure;
use crate::supervise::warnings::fail_cleanup;
use crate::sys::{self, Job};

pub struct Cleanup {
    pub child: Child,
    pub job: Job,
    /// It finishes once all the output has been copied.
    pub copier: JoinHandle<()>,
}

impl Cleanup {
    /// The error is the status of a `cleanup` that cannot be run.
    pub fn start(plan: &Plan) -> Result<Self, Ending> {
        Self::spawn(plan).map_err(|Failure(_, error)| fail_cleanup(plan, &error))
    }

    fn spawn(plan: &Plan) -> Result<Self, Failure> {
        let (reader, writer) = io::pipe()?;
        let copier = thread::Builder::new().spawn(|| copy(reader))?;
        let output = || writer.try_clone().map_or_else(|_| Stdio::null(), Stdio::from);
        let prepare = |command: &mut Command| {
            command.args(&plan.cleanup[1..]).stdin(Stdio::null()).stdout(output()).stderr(output());
        };
        // A process group of its own keeps Ctrl+C from it.
        let group = sys::CREATE_NEW_PROCESS_GROUP;
        let (job, child, _) = launch::spawn_in_job(&plan.cleanup[0], group, prepare, |_| false)?;
        Ok(Self { child, job, copier })
    }
}

/// Once stderr has refused a piece, the rest is dropped.
fn copy(mut output: PipeReader) {
    let mut buffer = [0; 4096];
    let mut is_heard = true;
    while let Ok(count @ 1..) = output.read(&mut buffer) {
        // A console takes only UTF-8 from Rust, and most programs write another code page to a pipe.
        let text = String::from_utf8_lossy(&buffer[..count]);
        let is_console = io::IsTerminal::is_terminal(&io::stderr());
        let piece = if is_console { text.as_bytes() } else { &buffer[..count] };
        if is_heard {
            is_heard = matches!(sys::write_stderr(piece), Ok(1..));
        }
    }
}
