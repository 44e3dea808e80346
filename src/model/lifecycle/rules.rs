//! What the caller has chosen, and what the command's exit means under those choices.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::events::Selection;
use crate::model::outcome::Ending;
use crate::model::supervisor::{Leftovers, Mode};

/// A command that exits with 0 within this time of its start may be a launcher.
const LAUNCH_TIME: Duration = Duration::from_secs(2);

// These have the same numbers on every POSIX system.
pub const HUP: i32 = 1;
const INT: i32 = 2;
const PIPE: i32 = 13;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    pub mode: Mode,
    pub leftovers: Leftovers,
    pub grace: Duration,
    pub linger: Duration,
    pub timeout: Option<Duration>,
    pub has_cleanup: bool,
    /// The command runs under the wrapper, which a typed Ctrl+C does not reach.
    pub has_front: bool,
    /// The owner's death may give the command an EOF on stdin, on which a server exits with 0.
    pub stdin_ends_with_owner: bool,
    /// `supervise --launcher`: what a command that exits with 0 leaves counts as the command.
    pub waits_after_success: bool,
}

/// How and when the command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub ending: Ending,
    pub at: Duration,
}

impl Rules {
    /// Whether a signal or a crash has ended the command, so that all it started ends too.
    /// `had_hangup` says that the wrapper has passed HUP on.
    pub fn is_fatal(&self, ending: Ending, had_hangup: bool) -> bool {
        match (self.mode, ending) {
            // PIPE is the normal end of a command whose reader has seen enough, as in `yes | head`.
            (Mode::Run, Ending::Signalled(signal)) => signal != PIPE,
            // A shell reports a signal as 128 plus its number.
            (Mode::Run, Ending::Exited(code)) if code == 128 + INT => self.has_front,
            (Mode::Run, Ending::Exited(code)) if code == 128 + HUP => self.has_front && had_hangup,
            // On Windows a crash or Ctrl+C gives an NTSTATUS error code.
            (Mode::Run, Ending::Exited(code)) => code.cast_unsigned() >> 28 == 0xC,
            (Mode::Supervise, Ending::Signalled(_)) => true,
            (Mode::Supervise, Ending::Exited(_)) => false,
        }
    }

    /// Whether the command has done its job, as `nohup job &` has, and has not merely followed its
    /// owner. Its daemons are then spared even if the owner has died.
    pub fn is_launchers(&self, exit: Exit) -> bool {
        self.leftovers == Leftovers::Auto
            && exit.ending == Ending::Exited(0)
            && exit.at <= LAUNCH_TIME
            && !self.stdin_ends_with_owner
    }

    /// What becomes of the leftovers of a command that has ended so by itself.
    pub fn leftovers_after(&self, ending: Ending) -> Leftovers {
        if self.waits_after_success && ending == Ending::Exited(0) {
            return Leftovers::Wait;
        }
        self.leftovers
    }

    /// Those of the kept leftovers that end with the owner, or with the call that waits for them.
    pub fn dependent_leftovers(&self) -> Selection {
        match self.leftovers {
            Leftovers::Auto => Selection::Attached,
            Leftovers::Keep | Leftovers::Wait | Leftovers::End => Selection::Scope,
        }
    }
}
