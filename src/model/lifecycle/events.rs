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
    HeirExited,
    /// A signal has stopped the command.
    Suspended,
    /// The processes that `Lifecycle::awaits` names are gone, or `EndLeftovers` has finished.
    Cleared,
    CleanupExited(Ending),
    OwnerGone,
    /// A client cuts the command short. With `timeout`, the client's own time is up.
    Stop {
        grace: Option<Duration>,
        timeout: bool,
    },
    /// A client is sending TERM or KILL to the command.
    Terminating,
    /// A client has a signal for the command.
    Signal(i32, Urgency),
    /// The supervisor itself has had that TERM, INT or HUP.
    Interrupted(i32),
    /// `terminate_tree` will ask the command and its descendants to end.
    Pause,
    /// It has done so. With `spared`, what is still alive was left on purpose.
    Resume {
        spared: bool,
        grace: Option<Duration>,
    },
    /// Whether a client is reading the command's output.
    Reading(bool),
    /// A client has taken the outcome.
    Taken,
}

/// What a signal that is meant for the command says about its leftovers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Nothing,
    /// INT, HUP or QUIT: do not linger for them.
    Impatient,
    /// TERM or KILL: end them.
    Final,
}

/// Something for the keeper to do. None of it blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Send that to the command. Once the command has exited, send it to the oldest leftover.
    Send(Order),
    /// Send those processes TERM, unless they have been `told` already, and KILL after the grace.
    /// The keeper answers with `Cleared`.
    EndLeftovers { whom: Whom, grace: Duration, told: bool },
    /// Let the grace of `EndLeftovers` end no later than that time from now.
    Hurry(Duration),
    /// The keeper answers with `CleanupExited`.
    StartCleanup,
    /// The outcome is settled, so write its file.
    Record,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Signal(i32),
    /// The stop signal.
    End,
    /// CONT, if it is stopped.
    Continue,
    Kill,
}

/// A choice among the command's descendants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Whom {
    /// Also those outside the supervisor's scope, which are never ended.
    Anyone,
    #[default]
    Scope,
    /// Those in the scope that are no daemons.
    Attached,
    /// The `cleanup`, and what it has left.
    Cleanup,
}

/// What will become of a supervisor that is left to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prospect {
    /// It goes on, since it waits for a process that is alive.
    Running,
    /// It is ending processes, or running its `cleanup`.
    Busy,
    /// The front exits, and the keeper stays with what is kept.
    Keeping,
    Leaving,
}
