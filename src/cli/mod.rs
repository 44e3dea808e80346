//! The command line. Each command returns its exit status, or says what is wrong with its usage.

mod doctor;
mod records;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};

use crate::model::arguments::Arguments;
use crate::model::supervisor::Mode;
use crate::supervise::{self, OWN_FAILURE, Plan, fail};
use crate::sys;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const USAGE: i32 = 2;
const DOUBT: i32 = 3;

type Outcome = Result<i32, String>;
type Command = fn(&Arguments) -> Outcome;

pub fn run(words: Vec<OsString>) -> i32 {
    let mode = words.first().and_then(|name| Mode::named(name.to_str()?));
    let outcome = mode.map_or_else(|| dispatch(&words), |mode| supervise(mode, &words[1..]));
    outcome.unwrap_or_else(|problem| {
        // Under `run`, a status of 2 would look like the command's own.
        let status = if mode == Some(Mode::Run) { OWN_FAILURE } else { USAGE };
        fail(status, format_args!("{problem}. For the usage, run: hermes-procid --help"))
    })
}

fn supervise(mode: Mode, words: &[OsString]) -> Outcome {
    let arguments = mode.arguments(words)?;
    if arguments.has("--help") {
        help(&arguments)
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
        Some("kill") => (records::kill, &["--pidfile", "--grace", "--stop-signal", "--spare"]),
        Some("doctor") => (doctor::doctor, &["--json"]),
        Some("--help" | "-h" | "help") => (help, &[]),
        Some("--version" | "-V") => (|_| Ok(print(format!("hermes-procid {VERSION}"))), &[]),
        _ => return Err(format!("unknown command {name:?}")),
    };
    let arguments = Arguments::parse(words, options, false)?;
    if arguments.has("--help") { help(&arguments) } else { command(&arguments) }
}

/// Returns the exit status for a command whose result is what it prints.
fn print(text: impl Display) -> i32 {
    writeln!(io::stdout(), "{text}").map_or_else(|error| fail(DOUBT, error), |()| 0)
}

fn help(_: &Arguments) -> Outcome {
    Ok(print(include_str!("help.txt").trim_end()))
}
