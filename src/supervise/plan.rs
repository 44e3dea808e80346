//! What a supervisor is asked to do, read from its command line.

use std::ffi::OsString;
use std::path::{self, PathBuf};

use crate::model::arguments::{Arguments, CLEANUP, value};
use crate::model::lifecycle::Rules;
use crate::model::pid::Pid;
use crate::model::record::Value;
use crate::model::supervisor::{DEFAULT_GRACE, DEFAULT_LINGER, Leftovers, Mode, Scope};
use crate::process::owner::OwnerSpec;
use crate::sys::{self, StreamKind};

#[derive(Debug)]
#[cfg_attr(windows, expect(dead_code, reason = "Windows has no sessions and no fork"))]
pub struct Plan {
    pub rules: Rules,
    /// Never empty.
    pub command: Vec<OsString>,
    pub owner: OwnerSpec,
    pub scope: Scope,

    // The rest is for `Mode::Run`.
    pub stop_signal: i32,
    /// In bytes.
    pub max_memory: Option<u64>,
    pub pidfile: Option<PathBuf>,
    pub outcome_file: Option<PathBuf>,
    /// Empty if there is none.
    pub cleanup: Vec<OsString>,

    // The rest comes from `Popen`.
    /// The program to run, which is searched for as `subprocess` does it.
    pub executable: Option<OsString>,
    /// The descriptor of our end of its channel. On Windows, the number in the name of its pipe.
    pub channel: Option<i32>,
    /// A descriptor that only served to start us.
    pub close: Option<i32>,
    /// Stderr is not one that the owner holds anyway, so we let go of it as soon as we can.
    pub is_quiet: bool,
    /// With a `preexec_fn`, the caller's peak memory in bytes. Otherwise 0.
    pub callers_peak: u64,
    /// This process is the keeper, and there is no front.
    pub is_alone: bool,
    /// The command is to lead a new session.
    pub new_session: bool,
    /// The process group for the command. `Some(None)` is a new one.
    pub group: Option<Option<Pid>>,
    /// With a `preexec_fn`, Python forks our processes before the exec. These are the others.
    pub front: Option<Link>,
    pub keeper: Option<Link>,
    pub forked: Option<Link>,
}

/// A process, and the descriptor of a socket that leads to it.
pub type Link = (Pid, i32);

impl Plan {
    /// The error says what is wrong with the usage.
    pub fn new(mode: Mode, arguments: &Arguments) -> Result<Self, String> {
        if arguments.operands.is_empty() {
            return Err("COMMAND is missing".into());
        }
        let rules = Rules {
            mode,
            leftovers: Leftovers::of(mode, arguments, Pid::current().get() == 1)?,
            grace: arguments.seconds("--grace")?.unwrap_or(DEFAULT_GRACE),
            linger: arguments.seconds("--linger")?.unwrap_or(DEFAULT_LINGER),
            timeout: arguments.seconds("--timeout")?,
            has_cleanup: arguments.has(CLEANUP),
            has_front: !arguments.has("--alone"),
            stdin_ends_with_owner: stdin_ends_with_owner(arguments),
            waits_after_success: arguments.has("--launcher"),
        };
        // A keeper that stays with leftovers lets go of its working directory.
        let path = |name| {
            let path = arguments.option(name).map(path::absolute).transpose();
            path.map_err(|error| format!("{name} needs a path: {error}"))
        };
        let link = |name| {
            let (pid, fd) = arguments.option(name)?.to_str()?.split_once(':')?;
            Value::from(pid).pid().zip(fd.parse().ok())
        };
        Ok(Self {
            rules,
            command: arguments.operands.clone(),
            owner: owner(mode, arguments)?,
            scope: Scope::of(arguments)?,
            stop_signal: stop_signal(arguments)?.unwrap_or(sys::TERM),
            max_memory: arguments.size("--max-memory")?,
            pidfile: path("--pidfile")?,
            outcome_file: path("--outcome-file")?,
            cleanup: arguments.all(CLEANUP).map(OsString::from).collect(),
            executable: arguments.option("--executable").map(OsString::from),
            channel: arguments.value("--channel").number().map(|fd| fd as i32),
            close: arguments.value("--close").number().map(|fd| fd as i32),
            is_quiet: arguments.has("--quiet"),
            callers_peak: arguments.size("--callers-peak")?.unwrap_or(0),
            is_alone: arguments.has("--alone"),
            new_session: arguments.has("--session"),
            group: arguments.option("--group").map(|group| value(group).pid()),
            front: link("--front"),
            keeper: link("--keeper"),
            forked: link("--forked"),
        })
    }
}

/// `Popen` knows whether it has made the command's stdin. The wrapper can only tell its kind.
fn stdin_ends_with_owner(arguments: &Arguments) -> bool {
    if arguments.has("--inherits-stdin") {
        return false;
    }
    match sys::stdin_kind() {
        StreamKind::PipeOrSocket => true,
        StreamKind::Terminal => arguments.has("--channel"),
        StreamKind::Other => false,
    }
}

fn owner(mode: Mode, arguments: &Arguments) -> Result<OwnerSpec, &'static str> {
    let (owner, parent_pid) = (arguments.value("--owner"), arguments.value("--parent-pid"));
    let is_unnamed = owner.is_empty() && parent_pid == Value::Missing;
    match (arguments.has("--no-owner"), arguments.value("--caller").pid()) {
        (true, _) if is_unnamed => Ok(OwnerSpec::Nobody),
        (true, _) => Err("give an owner or --no-owner, not both"),
        (false, Some(caller)) => Ok(OwnerSpec::Caller(caller)),
        // Whoever writes `nohup` wants the command to outlive the shell.
        (false, None) if is_unnamed && mode == Mode::Run && sys::is_under_nohup() => {
            Ok(OwnerSpec::Nobody)
        }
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
