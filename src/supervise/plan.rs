//! What a supervisor is asked to do, read from its command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::model::arguments::{Arguments, CLEANUP};
use crate::model::record::Value;
use crate::model::supervisor::{DEFAULT_GRACE, Mode, Scope};
use crate::process::owner::OwnerSpec;
use crate::sys;

/// The default `linger` of `run`. That of `supervise` is 0.
const RUN_LINGER: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Plan {
    pub mode: Mode,
    /// Never empty.
    pub command: Vec<OsString>,
    pub owner: OwnerSpec,
    pub grace: Duration,
    /// The time to end by itself that the command has after the owner's death, and that its
    /// leftovers have after it has exited with a status.
    pub linger: Duration,
    pub scope: Scope,

    // The rest is for `Mode::Run`.
    pub stop_signal: i32,
    pub timeout: Option<Duration>,
    pub pidfile: Option<PathBuf>,
    /// Empty if there is none.
    pub cleanup: Vec<OsString>,
    /// From `Popen`: the program to run, which is searched for as `subprocess` does it.
    pub executable: Option<OsString>,
    /// From `Popen`: the descriptor on which it waits to hear how the start went.
    pub report: Option<i32>,
}

impl Plan {
    /// The error says what is wrong with the usage.
    pub fn new(mode: Mode, arguments: &Arguments) -> Result<Self, String> {
        if arguments.operands.is_empty() {
            return Err("COMMAND is missing".into());
        }
        let linger = if mode == Mode::Run { RUN_LINGER } else { Duration::ZERO };
        Ok(Self {
            mode,
            command: arguments.operands.clone(),
            owner: owner(arguments)?,
            grace: arguments.seconds("--grace")?.unwrap_or(DEFAULT_GRACE),
            linger: arguments.seconds("--linger")?.unwrap_or(linger),
            scope: Scope::of(arguments)?,
            stop_signal: stop_signal(arguments)?.unwrap_or(sys::TERM),
            timeout: arguments.seconds("--timeout")?,
            pidfile: arguments.option("--pidfile").map(PathBuf::from),
            cleanup: arguments.all(CLEANUP).map(OsString::from).collect(),
            executable: arguments.option("--executable").map(OsString::from),
            report: arguments.value("--report").number().map(|fd| fd as i32),
        })
    }
}

fn owner(arguments: &Arguments) -> Result<OwnerSpec, &'static str> {
    let (owner, parent_pid) = (arguments.value("--owner"), arguments.value("--parent-pid"));
    match (arguments.has("--no-owner"), arguments.value("--caller").pid()) {
        (true, _) if owner.is_empty() && parent_pid == Value::Missing => Ok(OwnerSpec::Nobody),
        (true, _) => Err("give an owner or --no-owner, not both"),
        (false, Some(caller)) => Ok(OwnerSpec::Caller(caller)),
        (false, None) => OwnerSpec::new(&owner, &parent_pid),
    }
}

/// The options from which `Plan::new` reads `owner` again.
pub fn owner_options(owner: OwnerSpec) -> Vec<String> {
    match owner {
        OwnerSpec::Owner(marker) => vec!["--owner".into(), marker.to_string()],
        OwnerSpec::Parent(Some(pid)) => vec!["--parent-pid".into(), pid.to_string()],
        OwnerSpec::Parent(None) => Vec::new(),
        OwnerSpec::Caller(pid) => vec!["--caller".into(), pid.to_string()],
        OwnerSpec::Nobody => vec!["--no-owner".into()],
    }
}

pub fn stop_signal(arguments: &Arguments) -> Result<Option<i32>, String> {
    let read = |word| {
        let number = sys::signal_number(&arguments.value("--stop-signal"));
        number.ok_or(format!("--stop-signal must be {}, not {word:?}", sys::SIGNAL_CHOICE))
    };
    arguments.option("--stop-signal").map(read).transpose()
}
