//! The two commands that supervise, and what their command lines say about what they will end.

use std::ffi::OsString;
use std::time::Duration;

use crate::model::arguments::{Arguments, CLEANUP, CLEANUP_END};
use crate::model::facts::Status;
use crate::model::kinship::Fence;

/// Between a request to end and KILL.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(3);

/// How long a `cleanup` command may run.
pub const CLEANUP_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// For a server on pipes: it gets a session of its own, and TERM, INT and HUP end its scope.
    Supervise,
    /// The command behaves as if it were run directly.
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

    /// Sorts the words that follow the mode's name. help.txt does not list `--caller`,
    /// `--cleanup-end`, `--executable` and `--report`, which only the Python package passes.
    #[rustfmt::skip]
    pub fn arguments(self, words: &[OsString]) -> Result<Arguments, String> {
        let shared = ["--owner", "--parent-pid", "--caller", "--grace", "--linger"];
        let own: &[&str] = match self {
            Self::Supervise => &["--scope"],
            Self::Run => &[
                "--no-owner", "--stop-signal", "--spare-detached", "--timeout", "--pidfile",
                CLEANUP, CLEANUP_END, "--executable", "--report",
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
        match arguments.option("--scope").map(|word| word.to_string_lossy()) {
            None if arguments.has("--spare-detached") => Ok(Self::Session),
            None => Ok(Self::Tree),
            Some(word) => match word.trim() {
                "tree" => Ok(Self::Tree),
                "group" => Ok(Self::Group),
                _ => Err(format!("the scope must be tree or group, not {word:?}")),
            },
        }
    }

    pub fn around(self, command: Status) -> Fence {
        match self {
            Self::Tree => Fence::Everything,
            Self::Group => Fence::Group(command.group),
            Self::Session => Fence::Session(command.session),
        }
    }
}

/// What `terminate_tree` needs to know about a supervisor that it meets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Supervisor {
    pub mode: Mode,
    pub scope: Scope,
    pub cleans_up: bool,
    /// The two processes of one supervisor have the same.
    pub argv: Vec<OsString>,
}

impl Supervisor {
    /// `None` if our executable, run with `argv`, does not supervise.
    pub fn with_argv(argv: Vec<OsString>) -> Option<Self> {
        let mode = Mode::named(argv.get(1)?.to_str()?)?;
        let arguments = mode.arguments(&argv[2..]).ok()?;
        let (scope, cleans_up) = (Scope::of(&arguments).ok()?, arguments.has(CLEANUP));
        Some(Self { mode, scope, cleans_up, argv })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_supervisor_is_known_by_its_own_options_alone() {
        use Mode::{Run, Supervise};
        for (line, known) in [
            ("supervise --grace 3 --scope group -- x", Some((Supervise, Scope::Group, false))),
            ("supervise x --scope group", Some((Supervise, Scope::Tree, false))),
            ("run --spare-detached -- x --cleanup", Some((Run, Scope::Session, false))),
            ("run --cleanup a --spare-detached -- ; -- x", Some((Run, Scope::Tree, true))),
            ("run --cleanup-end + --cleanup a ; b + x", Some((Run, Scope::Tree, true))),
            ("run --cleanup a -- x", None),
            ("run --cleanup ; -- x", None),
            ("run --cleanup a ; --cleanup b ; x", None),
            ("run --scope group x", None),
            ("kill 5 marker", None),
        ] {
            let argv = format!("exe {line}").split(' ').map(OsString::from).collect();
            let found = Supervisor::with_argv(argv).map(|it| (it.mode, it.scope, it.cleans_up));
            assert_eq!(found, known, "{line}");
        }
    }
}
