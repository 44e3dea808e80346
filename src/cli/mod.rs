//! The command line. Each command returns its exit status, or says what is wrong with its usage.

mod arguments;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use serde_json::json;

use crate::model::pid::Pid;
use crate::model::verdict::{State, Verdict};
use crate::process::Process;
use crate::process::error::Error;
use crate::process::identity;
use crate::process::identity::Detail;
use crate::process::owner::OwnerSpec;
use crate::process::tree::{self, Target};
use crate::supervise::{self, Plan, Scope, warn};
use crate::sys;
use arguments::Arguments;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const USAGE: i32 = 2;
const DOUBT: i32 = 3;

type Outcome = Result<i32, String>;
type Command = fn(&Arguments) -> Outcome;

pub fn run(words: Vec<OsString>) -> i32 {
    dispatch(&words).unwrap_or_else(|problem| {
        warn(format_args!("{problem}. For the usage, run: hermes-procid --help"));
        USAGE
    })
}

fn dispatch(words: &[OsString]) -> Outcome {
    let (name, words) = words.split_first().ok_or("a command is missing")?;
    let (command, options): (Command, &[&str]) = match name.to_str() {
        Some("marker") => (marker, &[]),
        Some("check") => (check, &["--witness", "--json"]),
        Some("kill") => (kill, &["--grace"]),
        Some("supervise") => {
            (supervise, &["--owner", "--parent-pid", "--caller", "--grace", "--scope", "--linger"])
        }
        Some("doctor") => (doctor, &["--json"]),
        Some("--help" | "-h" | "help") => (help, &[]),
        Some("--version" | "-V") => (|_| Ok(print(format!("hermes-procid {VERSION}"))), &[]),
        _ => return Err(format!("unknown command {name:?}")),
    };
    let arguments = Arguments::parse(words, options, name == "supervise")?;
    if arguments.option("--help").is_some() { help(&arguments) } else { command(&arguments) }
}

/// Returns the exit status for a command whose result is what it prints.
fn print(text: impl Display) -> i32 {
    writeln!(io::stdout(), "{text}").map_or_else(|error| fail(DOUBT, error), |()| 0)
}

fn fail(status: i32, why: impl Display) -> i32 {
    warn(why);
    status
}

fn help(_: &Arguments) -> Outcome {
    Ok(print(include_str!("help.txt").trim_end()))
}

fn marker(arguments: &Arguments) -> Outcome {
    let [pid] = arguments.exactly(["PID"])?;
    let pid =
        pid.pid().ok_or(format!("no process can have the PID {:?}", arguments.operands[0]))?;
    Ok(match identity::process_marker(pid) {
        Ok(marker) => print(marker),
        Err(Error::Gone(verdict)) => fail(1, verdict),
        Err(error) => fail(DOUBT, error),
    })
}

fn check(arguments: &Arguments) -> Outcome {
    let [pid, marker] = arguments.exactly(["PID", "MARKER"])?;
    let verdict = identity::check(&pid, &marker, arguments.option("--witness").map(Path::new));
    let state = verdict.state();
    if arguments.option("--json").is_some() {
        print(json!({
            "state": state.name(),
            "reason": verdict.reason.name(),
            "alive": state == State::Alive,
            "gone": state == State::Gone,
            "unknown": state == State::Unknown,
            "message": verdict.to_string(),
        }));
    } else {
        print(verdict);
    }
    Ok(match state {
        State::Alive => 0,
        State::Gone => 1,
        State::Unknown => DOUBT,
    })
}

fn kill(arguments: &Arguments) -> Outcome {
    let [pid, marker] = arguments.exactly(["PID", "MARKER"])?;
    let grace = arguments.grace()?;
    let pid = pid.pid().ok_or(Error::from(Verdict::INVALID_PID));
    let process = match pid.and_then(|pid| Process::from_record(pid, marker.record(), Detail::Full))
    {
        Ok(process) => process,
        Err(Error::Gone(verdict)) => {
            print(verdict);
            return Ok(0);
        }
        Err(doubt) => {
            return Ok(fail(
                DOUBT,
                format!("{doubt} Nothing was sent: that needs a marker that matches."),
            ));
        }
    };
    let report = match tree::terminate(&Target::tree(&process), grace, &mut || Ok(())) {
        Ok(report) => report,
        Err(error) => return Ok(fail(1, Error::system(process.pid())(error))),
    };
    let lists = [
        ("terminated", &report.terminated),
        ("killed", &report.killed),
        ("survivors", &report.survivors),
    ];
    for (name, pids) in lists.into_iter().filter(|(_, pids)| !pids.is_empty()) {
        print(format!("{name}: {}", Vec::from_iter(pids.iter().map(Pid::to_string)).join(" ")));
    }
    Ok((!report.survivors.is_empty()).into())
}

fn supervise(arguments: &Arguments) -> Outcome {
    if arguments.operands.is_empty() {
        return Err("COMMAND is missing".into());
    }
    let scope = arguments.option("--scope").map(|scope| scope.to_string_lossy().parse());
    Ok(supervise::run(&Plan {
        command: arguments.operands.clone(),
        owner_spec: match arguments.value("--caller").pid() {
            Some(caller) => OwnerSpec::Caller(caller),
            None => OwnerSpec::new(&arguments.value("--owner"), &arguments.value("--parent-pid"))?,
        },
        linger: arguments.seconds("--linger")?.unwrap_or_default(),
        grace: arguments.grace()?,
        scope: scope.unwrap_or(Ok(Scope::Tree))?,
    }))
}

fn doctor(arguments: &Arguments) -> Outcome {
    arguments.exactly([])?;
    let (os, features) = (std::env::consts::OS, sys::features().into_iter());
    if arguments.option("--json").is_some() {
        let entries =
            features.map(|it| (it.name, json!({"available": it.available, "without": it.without})));
        let features = serde_json::Value::from_iter(entries);
        return Ok(print(json!({"version": VERSION, "os": os, "features": features})));
    }
    let lines = features.map(|feature| match feature.available {
        true => format!("\n{:<16}yes", feature.name),
        false => format!("\n{:<16}no: {}", feature.name, feature.without),
    });
    Ok(print(format!("hermes-procid {VERSION} on {os}{}", String::from_iter(lines))))
}
