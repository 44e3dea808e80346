//! The commands `marker`, `check` and `kill`, which make a record of a process and act on one.

use std::path::Path;

use serde_json::json;

use super::{DOUBT, Outcome, print};
use crate::model::arguments::{Arguments, value};
use crate::model::pid::Pid;
use crate::model::record::Value;
use crate::model::supervisor::DEFAULT_GRACE;
use crate::model::verdict::{State, Verdict};
use crate::process::Process;
use crate::process::error::Error;
use crate::process::identity::{self, Detail};
use crate::process::pid_file::{self, PidFileError};
use crate::process::tree::{self, Target};
use crate::supervise::{fail, plan};

/// How the command line names a process.
enum Named<'a> {
    Record(Value<'a>, Value<'a>),
    PidFile(&'a Path),
}

fn named(arguments: &Arguments) -> Result<Named<'_>, String> {
    if let Some(path) = arguments.option("--pidfile") {
        return arguments.exactly([]).map(|[]| Named::PidFile(Path::new(path)));
    }
    if let [word] = &arguments.operands[..] {
        let pid = identity::pid_in(&value(word)).map_err(|_| {
            format!("MARKER is missing: {word:?} is not a whole marker, which alone needs no PID")
        })?;
        return Ok(Named::Record(Value::Number(pid.get().into()), value(word)));
    }
    arguments.exactly(["PID", "MARKER"]).map(|[pid, marker]| Named::Record(pid, marker))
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
    let verdict = match named(arguments)? {
        Named::Record(pid, marker) => {
            identity::check(&pid, &marker, arguments.option("--witness").map(Path::new))
        }
        Named::PidFile(path) => pid_file::check(path),
    };
    let state = verdict.state();
    if arguments.has("--json") {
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

pub fn kill(arguments: &Arguments) -> Outcome {
    let named = named(arguments)?;
    let grace = arguments.seconds("--grace")?.unwrap_or(DEFAULT_GRACE);
    let stop_signal = plan::stop_signal(arguments)?;
    let spare = |word| value(word).pid().ok_or(format!("--spare needs a PID, not {word:?}"));
    let spare: Vec<_> = arguments.all("--spare").map(spare).collect::<Result<_, _>>()?;

    let (process, spared) = match pin(named).and_then(|it| Ok((it, pin_spared(&spare)?))) {
        Ok(pinned) => pinned,
        Err(PidFileError::Process(Error::Gone(verdict))) => {
            print(verdict);
            return Ok(0);
        }
        Err(doubt) => {
            let why = format!("{doubt} Nothing was sent: that needs a marker that matches.");
            return Ok(fail(DOUBT, why));
        }
    };
    let report = match tree::terminate(
        Target::tree(&process, &spared),
        grace,
        stop_signal,
        &mut || Ok(()),
    ) {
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

fn pin(named: Named<'_>) -> Result<Process, PidFileError> {
    Ok(match named {
        Named::PidFile(path) => pid_file::holder(path)?.ok_or(Error::from(pid_file::NOT_HELD))?,
        Named::Record(pid, marker) => {
            let pid = pid.pid().ok_or(Error::from(Verdict::INVALID_PID))?;
            Process::from_record(pid, marker.record(), Detail::Full)?
        }
    })
}

/// A process that has ended needs no sparing.
fn pin_spared(pids: &[Pid]) -> Result<Vec<Process>, Error> {
    let found = pids.iter().map(|pid| Process::relative(*pid).map_err(Error::doubt(*pid)));
    found.filter_map(Result::transpose).map(|found| Ok(found?.0)).collect()
}
