//! The command line. Each command returns its exit status, or says what is wrong with its usage.

mod doctor;
mod records;

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::io::{self, Write};

use crate::model::arguments::Arguments;
use crate::model::record::shortened;
use crate::model::supervisor::Mode;
use crate::supervise::{self, OWN_FAILURE, Plan, fail};
use crate::sys;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const USAGE: i32 = 2;
const DOUBT: i32 = 3;

type Outcome = Result<i32, String>;
type Command = fn(&Arguments) -> Outcome;

/// What `--help` prints for a command.
fn help_of(command: &str) -> Option<&'static str> {
    Some(match command {
        "marker" => include_str!("help/marker.txt"),
        "check" => include_str!("help/check.txt"),
        "signal" => include_str!("help/signal.txt"),
        "kill" => include_str!("help/kill.txt"),
        "run" => include_str!("help/run.txt"),
        "supervise" => include_str!("help/supervise.txt"),
        "doctor" => include_str!("help/doctor.txt"),
        _ => return None,
    })
}

pub fn run(words: Vec<OsString>) -> i32 {
    let name = words.first().and_then(|name| name.to_str()).unwrap_or_default();
    let mode = Mode::named(name);
    let outcome = mode.map_or_else(|| dispatch(&words), |mode| supervise(mode, &words[1..]));
    outcome.unwrap_or_else(|problem| {
        // Under `run`, a status of 2 would look like the command's own.
        let status = if mode == Some(Mode::Run) { OWN_FAILURE } else { USAGE };
        // The problem quotes a word of the command line, which may be of any length.
        let problem = shortened(problem, 200);
        let topic = help_of(name).map(|_| format!(" {name}")).unwrap_or_default();
        fail(status, format_args!("{problem}. For the usage, run: hermes-procid{topic} --help"))
    })
}

fn supervise(mode: Mode, words: &[OsString]) -> Outcome {
    let arguments = mode.arguments(words)?;
    if arguments.has("--help") {
        Ok(help(OsStr::new(mode.name())))
    } else {
        Ok(supervise::run(&Plan::new(mode, &arguments)?))
    }
}

fn dispatch(words: &[OsString]) -> Outcome {
    sys::survive_closed_streams();
    let (name, words) = words.split_first().ok_or("a command is missing")?;
    let (command, options): (Command, &[&str]) = match name.to_str() {
        Some("marker") => (records::marker, &[]),
        Some("check") => (records::check, &["--pidfile", "--witness", "--json"]),
        Some("signal") => (records::signal, &["--pidfile"]),
        Some("kill") => (records::kill, &["--pidfile", "--grace", "--stop-signal", "--spare"]),
        Some("doctor") => (doctor::doctor, &["--json"]),
        Some("--help" | "-h" | "help") => return Ok(help(words.first().unwrap_or(name))),
        Some("--version" | "-V") => (|_| Ok(print(format!("hermes-procid {VERSION}"))), &[]),
        _ => return Err(format!("unknown command {name:?}")),
    };
    let arguments = Arguments::parse(words, options, false)?;
    if arguments.has("--help") { Ok(help(name)) } else { command(&arguments) }
}

/// Returns the exit status for a command whose result is what it prints.
fn print(text: impl Display) -> i32 {
    writeln!(io::stdout(), "{text}").map_or_else(|error| fail(DOUBT, error), |()| 0)
}

/// Prints the help of that command, or else the overview.
fn help(topic: &OsStr) -> i32 {
    print(topic.to_str().and_then(help_of).unwrap_or(include_str!("help/overview.txt")).trim_end())
}
