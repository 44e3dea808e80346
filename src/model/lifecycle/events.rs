//! What goes into the lifecycle, and what comes out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::outcome::Ending;

/// Something has happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Time has passed.
    Tick,
    Exited(Ending),
    /// The leftover that has been signalled in the command's place has ended.
    MainLeftoverExited,
    /// A signal has stopped the command.
    Suspended,
    /// The processes that `Lifecycle::awaits` names are gone, or `EndLeftovers` has finished.
    Cleared,
    /// `Action::EndTree` has finished.
    TreeEnded(Remains),
    CleanupExited(Ending),
    OwnerGone,
    /// The command and its descendants use more than `max_memory`.
    OverMemory,
    /// A client cuts the command short.
    Stop {
        grace: Option<Duration>,
        cause: StopCause,
    },
    /// `terminate_tree` has asked for the keeper's processes to be ended. An ending that is under
    /// way may take `patience` more. With `leave`, the keeper is itself a member of that tree.
    EndTree {
        patience: Option<Duration>,
        leave: bool,
    },
    /// The call of `terminate_tree` whose request comes next has already signalled the owner.
    OwnerWasInTree,
    /// A client is sending TERM or KILL to the command.
    Terminating,
    /// A client has a signal for the command.
    Signal(i32, Urgency),
    /// The supervisor itself has had that TERM, INT or HUP.
    Interrupted(i32),
    /// Whether a client is reading the command's output.
    Reading(bool),
    /// A client has taken the outcome.
    Taken,
}

impl Event {
    /// What `stop()` does.
    pub const STOP: Self = Self::Stop { grace: None, cause: StopCause::Stop };
}

/// Why a client cuts the command short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopCause {
    /// The caller has asked for everything to end.
    #[default]
    Stop,
    /// The call's time is up.
    Timeout,
    /// An exception or a cancellation has ended the call.
    Interrupt,
    /// The command has written more than `max_output`.
    OutputLimit,
}

/// What a signal that is meant for the command says about its leftovers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Nothing,
    /// INT, HUP or QUIT: do not linger for them.
    Impatient,
    /// TERM or KILL: end them.
    Final,
}

/// What `terminate_tree` has left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remains {
    Nothing,
    Leftovers,
    /// The command too, as when it is a supervisor whose own command is spared.
    Command,
}

impl Remains {
    pub fn of(has_left_any: bool, has_command_exited: bool) -> Self {
        match (has_left_any, has_command_exited) {
            (false, _) => Self::Nothing,
            (true, true) => Self::Leftovers,
            (true, false) => Self::Command,
        }
    }
}

/// Something for the keeper to do. None of it blocks.
///
/// The first four go to the command or, once that has exited, to the main leftover: the oldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Signal(i32),
    SendStopSignal,
    /// Send CONT if it is stopped, since a stopped process cannot handle its stop signal.
    Continue,
    Kill,
    /// Send those processes the `opening`, and KILL after the grace. The keeper answers with
    /// `Cleared`.
    EndLeftovers {
        selection: Selection,
        opening: Opening,
        grace: Duration,
    },
    /// Carry out the oldest waiting request of `terminate_tree`. The keeper answers with
    /// `TreeEnded`.
    EndTree,
    /// Let the grace of `EndLeftovers` or `EndTree` end no later than that time from now.
    Hurry(Duration),
    /// Send KILL to what is in the scope, but not to the `cleanup` that runs beside it.
    KillKept,
    /// The keeper answers with `CleanupExited`.
    StartCleanup,
    /// The outcome is settled, so write its file.
    Record,
}

/// The first signal that a process gets when it is ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Opening {
    #[default]
    Term,
    Kill,
    /// None: a keeper had sent TERM before it was killed, and its front now waits out the grace.
    AlreadySent,
}

/// A choice among the command's descendants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selection {
    /// Also those outside the supervisor's scope, which its own rules never end.
    Anyone,
    Scope,
    /// Those in the scope that are no daemons.
    Attached,
    /// The `cleanup`, and what it has left.
    Cleanup,
}
