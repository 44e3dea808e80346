//! The commands `marker`, `check`, `signal` and `kill`, which make a record of a process and act on one.

use std::ffi::OsString;
use std::path::Path;

use serde_json::json;

use super::{DOUBT, Outcome, print};
use crate::model::arguments::{Arguments, value};
use crate::model::pid::Pid;
use crate::model::record::Value;
use crate::model::verdict::{Reason, State, Verdict};
use crate::process::Process;
use crate::process::error::Error;
use crate::process::identity::{self, Detail};
use crate::process::pid_file::{self, Finding};
use crate::process::tree::{self, Target};
use crate::supervise::{fail, plan};
use crate::sys;

/// How the command line names a process.
enum Named<'a> {
    Record(Value<'a>, Value<'a>),
    PidFile(&'a Path),
}

/// `operands` are those that name the process.
fn named<'a>(arguments: &'a Arguments, operands: &'a [OsString]) -> Result<Named<'a>, String> {
    match (arguments.option("--pidfile"), operands) {
        (Some(path), []) => Ok(Named::PidFile(Path::new(path))),
        (None, []) => Err("PID is missing: give a marker, with or without it, or --pidfile".into()),
        (None, [word]) => {
            let pid = identity::pid_in(&value(word)).map_err(|_| {
                format!(
                    "MARKER is missing: {word:?} is not a whole marker, which alone needs no PID"
                )
            })?;
            Ok(Named::Record(Value::Number(pid.get().into()), value(word)))
        }
        (None, [pid, marker]) => Ok(Named::Record(value(pid), value(marker))),
        (Some(_), [extra, ..]) | (None, [_, _, extra, ..]) => {
            Err(format!("unexpected argument {extra:?}"))
        }
    }
}

pub fn marker(arguments: &Arguments) -> Outcome {
    let [pid] = arguments.exactly(["PID"])?;
    let pid =
        pid.pid().ok_or(format!("no process can have the PID {:?}", arguments.operands[0]))?;
    Ok(match identity::process_marker(pid) {
        Ok(marker) => print(marker),
        Err(Error::Gone(verdict)) => fail(1, verdict),
        Err(error) => fail(DOUBT, error),
    })
}

pub fn check(arguments: &Arguments) -> Outcome {
    let (verdict, message) = match named(arguments, &arguments.operands)? {
        Named::Record(pid, marker) => {
            let witness = arguments.option("--witness").map(Path::new);
            let verdict = identity::check(&pid, &marker, witness);
            let message = verdict.to_string();
            (verdict, message)
        }
        Named::PidFile(path) => check_holder(path),
    };
    let state = verdict.state();
    if arguments.has("--json") {
        print(json!({
            "state": state.name(),
            "reason": verdict.reason.name(),
            "alive": state == State::Alive,
            "gone": state == State::Gone,
            "unknown": state == State::Unknown,
            "message": message,
        }));
    } else {
        print(message);
    }
    Ok(match state {
        State::Alive => 0,
        State::Gone => 1,
        State::Unknown => DOUBT,
    })
}

fn check_holder(path: &Path) -> (Verdict, String) {
    let (mut verdict, message) = match pid_file::holder(path) {
        Ok(finding) => (finding.verdict, finding.message),
        Err(error) => {
            (Verdict { pid: None, reason: Reason::Unreadable, cause: None }, error.to_string())
        }
    };
    // The lock is a witness for a holder in another container.
    if matches!(verdict.reason, Reason::OtherNamespace | Reason::OtherSystem) {
        verdict.reason = Reason::WitnessHeld;
    }
    let (state, reason) = (verdict.state().name(), verdict.reason.name());
    (verdict, format!("{state} ({reason}): {message}"))
}

pub fn signal(arguments: &Arguments) -> Outcome {
    let (name, operands) = arguments.operands.split_first().ok_or("NAME is missing")?;
    let number = sys::signal_number(&value(name))
        .ok_or_else(|| format!("NAME must be {}, not {name:?}", sys::SIGNAL_CHOICE))?;
    let send = |process: Process| match process.signal(number) {
        Ok(true) => Ok(0),
        Ok(false) => Err(Error::exited(process.pid()).into()),
        Err(error) => Err(Error::system(process.pid())(error).into()),
    };
    Ok(pin(named(arguments, operands)?).and_then(send).unwrap_or_else(|why| why.report(1)))
}

pub fn kill(arguments: &Arguments) -> Outcome {
    let named = named(arguments, &arguments.operands)?;
    let grace = arguments.seconds("--grace")?;
    let stop_signal = plan::stop_signal(arguments)?;
    let spare = |word| value(word).pid().ok_or(format!("--spare needs a PID, not {word:?}"));
    let spare: Vec<_> = arguments.all("--spare").map(spare).collect::<Result<_, _>>()?;

    let (process, spared) = match pin(named).and_then(|it| Ok((it, pin_spared(&spare)?))) {
        Ok(pinned) => pinned,
        Err(why) => return Ok(why.report(0)),
    };
    let target = Target { stop_signal, ..Target::trees(vec![&process], &spared, grace) };
    let report = match tree::terminate(target, &mut || Ok(())) {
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

/// Why no signal was sent.
enum NotSent {
    Gone(String),
    Doubt(String),
}

impl NotSent {
    /// Prints it, and returns the exit status.
    fn report(self, status_if_gone: i32) -> i32 {
        match self {
            Self::Gone(message) => {
                print(message);
                status_if_gone
            }
            Self::Doubt(message) => {
                fail(DOUBT, format_args!("{}. Nothing was sent.", message.trim_end_matches('.')))
            }
        }
    }
}

impl From<Error> for NotSent {
    fn from(error: Error) -> Self {
        match error {
            Error::Gone(verdict) => Self::Gone(verdict.to_string()),
            doubt => Self::Doubt(doubt.to_string()),
        }
    }
}

fn pin(named: Named<'_>) -> Result<Process, NotSent> {
    match named {
        Named::PidFile(path) => match pid_file::holder(path) {
            Ok(Finding { process: Some(process), .. }) => Ok(process),
            Ok(found) if found.verdict.state() == State::Gone => Err(NotSent::Gone(found.message)),
            Ok(found) => Err(NotSent::Doubt(found.message)),
            Err(error) => Err(NotSent::Doubt(error.to_string())),
        },
        Named::Record(pid, marker) => {
            let pid = pid.pid().ok_or(Error::from(Verdict::INVALID_PID))?;
            Ok(Process::from_record(pid, marker.record(), Detail::Full)?)
        }
    }
}

/// A process that has ended needs no sparing.
fn pin_spared(pids: &[Pid]) -> Result<Vec<Process>, Error> {
    let found = pids.iter().map(|pid| Process::relative(*pid).map_err(Error::doubt(*pid)));
    found.filter_map(Result::transpose).map(|found| Ok(found?.0)).collect()
}
