//! The two commands that supervise, and the choices that they offer.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::arguments::{Arguments, CLEANUP, CLEANUP_END};

/// Between a request to end and KILL.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(3);
/// The time to end by itself that comes before any signal.
pub const DEFAULT_LINGER: Duration = Duration::from_secs(2);
/// How long a `cleanup` command may run.
pub const CLEANUP_LIMIT: Duration = Duration::from_secs(30);
/// How long KILL may go without ending anyone before the rest count as survivors.
pub const KILL_PATIENCE: Duration = Duration::from_secs(5);

// Exit statuses, as GNU `timeout` and the shells have them.
pub const TIMED_OUT: i32 = 124;
/// `run` has failed by itself, or was used wrongly.
pub const OWN_FAILURE: i32 = 125;
pub const NOT_EXECUTABLE: i32 = 126;
pub const NOT_FOUND: i32 = 127;
/// That of a process that was ended by KILL.
pub const OVER_MEMORY: i32 = 137;
/// That of a process that was ended by TERM.
pub const OWNER_GONE: i32 = 143;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// For a server on pipes: it gets a session of its own, and TERM, INT and HUP end its scope.
    Supervise,
    /// The command behaves as if it were run directly.
    #[default]
    Run,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Supervise => "supervise",
            Self::Run => "run",
        }
    }

    pub fn named(word: &str) -> Option<Self> {
        [Self::Supervise, Self::Run].into_iter().find(|mode| mode.name() == word)
    }

    /// Sorts the words that follow the mode's name. The help does not list `--caller` and those from
    /// `--cleanup-end` on, which only the Python package passes.
    #[rustfmt::skip]
    pub fn arguments(self, words: &[OsString]) -> Result<Arguments, String> {
        let shared = ["--owner", "--parent-pid", "--caller", "--grace", "--linger"];
        let own: &[&str] = match self {
            Self::Supervise => &["--scope", "--launcher"],
            Self::Run => &[
                "--no-owner", "--stop-signal", "--leftovers", "--spare-detached", "--timeout",
                "--max-memory", "--pidfile", "--outcome-file", CLEANUP,
                CLEANUP_END, "--executable", "--channel", "--alone", "--session", "--group",
                "--front", "--keeper", "--forked", "--close", "--quiet", "--inherits-stdin",
                "--callers-peak",
            ],
        };
        Arguments::parse(words, &[&shared, own].concat(), true)
    }
}

/// Which of the command's descendants a supervisor ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Tree,
    /// Those in the command's process group.
    Group,
    /// Those in the command's session.
    Session,
}

impl Scope {
    pub fn of(arguments: &Arguments) -> Result<Self, String> {
        let choices = [("tree", Self::Tree), ("group", Self::Group)];
        let default = if arguments.has("--spare-detached") { Self::Session } else { Self::Tree };
        Ok(arguments.choice("--scope", &choices)?.unwrap_or(default))
    }
}

/// What becomes of the processes that a command leaves when it exits by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Leftovers {
    /// They end with the owner, but daemons live on.
    #[default]
    Auto,
    /// They end with the owner.
    Keep,
    /// They count as the command.
    Wait,
    End,
}

impl Leftovers {
    /// `is_init`: the supervisor is PID 1, which nothing can outlive.
    pub fn of(mode: Mode, arguments: &Arguments, is_init: bool) -> Result<Self, String> {
        use Leftovers::{Auto, End, Keep, Wait};
        let choices = [("auto", Auto), ("keep", Keep), ("wait", Wait), ("end", End)];
        Ok(match arguments.choice("--leftovers", &choices)?.unwrap_or(Auto) {
            Auto if arguments.has("--pidfile") => Wait,
            Auto | Keep if is_init || mode == Mode::Supervise => End,
            chosen => chosen,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str, is_init: bool) -> Result<(Scope, Leftovers), String> {
        let words = Vec::from_iter(line.split(' ').map(OsString::from));
        let mode = Mode::named(line.split(' ').next().unwrap()).ok_or("no mode")?;
        let arguments = mode.arguments(&words[1..])?;
        Ok((Scope::of(&arguments)?, Leftovers::of(mode, &arguments, is_init)?))
    }

    #[test]
    fn the_scope_and_the_leftovers_follow_from_the_supervisors_own_options() {
        use Leftovers::{Auto, End, Keep, Wait};
        for (line, is_init, chosen) in [
            ("supervise --grace 3 --scope group -- x", false, Some((Scope::Group, End))),
            ("supervise x --scope group", false, Some((Scope::Tree, End))),
            ("run --spare-detached -- x --cleanup", false, Some((Scope::Session, Auto))),
            ("run --cleanup a --spare-detached -- ; -- x", false, Some((Scope::Tree, Auto))),
            ("run --cleanup-end + --cleanup a ; b + x", true, Some((Scope::Tree, End))),
            ("run --pidfile p x", true, Some((Scope::Tree, Wait))),
            ("run --pidfile p --leftovers KEEP\r x", false, Some((Scope::Tree, Keep))),
            ("run --leftovers some x", false, None),
            ("run --cleanup a -- x", false, None),
            ("run --cleanup ; -- x", false, None),
            ("run --cleanup a ; --cleanup b ; x", false, None),
            ("run --scope group x", false, None),
            ("kill 5 marker", false, None),
        ] {
            assert_eq!(read(line, is_init).ok(), chosen, "{line}");
        }
    }
}
