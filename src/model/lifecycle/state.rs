//! All of the lifecycle's state, and what a keeper can read from it. step.rs changes it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::duty::Duty;
use super::events::Selection;
use super::phase::Phase;
use super::rules::{Exit, Rules};
use crate::model::outcome::{Ending, Reason};
use crate::model::supervisor::{Mode, OVER_MEMORY, OWN_FAILURE, OWNER_GONE, TIMED_OUT};

/// A dying owner's pipes close before its death is reported. So a command that exits up to this long
/// before that report has exited with its owner.
pub const WITH_THE_OWNER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cleanup {
    #[default]
    NotStarted,
    Started,
    Ended(Ending),
}

/// A TERM, INT or HUP to the supervisor itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interruption {
    pub signal: i32,
    /// When it is to be passed on to the command. `None` once it has been, or if it never is.
    pub due: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifecycle {
    pub(super) rules: Rules,
    pub(super) phase: Phase,
    pub(super) phase_ends: Option<Duration>,
    pub(super) duty: Duty,
    /// What cut the command short first.
    pub(super) cause: Option<Reason>,
    pub(super) exit: Option<Exit>,
    pub(super) cleanup: Cleanup,
    pub(super) interruption: Option<Interruption>,
    /// The requests of `terminate_tree` that wait for their turn.
    pub(super) waiting_trees: usize,

    // Each of these is a fact that stays true once it is.
    /// The grace is one that a client has chosen.
    pub(super) grace_chosen: bool,
    pub(super) timed_out: bool,
    pub(super) owner_gone: bool,
    pub(super) over_memory: bool,
    /// The wrapper has passed HUP on to the command.
    pub(super) had_hangup: bool,
    /// `terminate_tree` waits for the keeper's exit, so the keeper holds no zombie for its caller.
    pub(super) asked_to_leave: bool,
    pub(super) taken: bool,
    pub(super) recorded: bool,

    /// A client reads the command's output, and its timeout could still change the reason.
    pub(super) reading: bool,
}

impl Lifecycle {
    pub fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn has_exited(&self) -> bool {
        self.exit.is_some()
    }

    pub fn has_started_cleanup(&self) -> bool {
        self.cleanup != Cleanup::NotStarted
    }

    pub fn has_timed_out(&self) -> bool {
        self.timed_out
    }

    /// Whether the keeper's own timeout or memory limit has taken effect.
    pub fn has_met_a_limit(&self) -> bool {
        self.timed_out || self.over_memory
    }

    pub fn is_over_memory(&self) -> bool {
        self.over_memory
    }

    pub fn is_taken(&self) -> bool {
        self.taken
    }

    pub fn is_owner_gone(&self) -> bool {
        self.owner_gone
    }

    /// Whether the memory limit has something to hold, and has not been exceeded yet.
    pub fn needs_memory_measured(&self) -> bool {
        !self.over_memory && !matches!(self.phase, Phase::HoldingZombie | Phase::Over)
    }

    /// The processes whose end the keeper is to report as `Cleared`.
    pub fn awaits(&self) -> Option<Selection> {
        match self.phase {
            Phase::LeftoversLinger(selection) => Some(selection),
            Phase::Keeping => Some(Selection::Anyone),
            Phase::WaitingForLeftovers
            | Phase::CommandLingers
            | Phase::Stopping
            | Phase::Killing
                if self.has_exited() =>
            {
                Some(Selection::Scope)
            }
            _ => None,
        }
    }

    /// When the next `Tick` is due.
    pub fn deadline(&self) -> Option<Duration> {
        let times = [self.phase_ends, self.timeout(), self.interruption_time(), self.record_time()];
        times.into_iter().flatten().min()
    }

    pub fn reason(&self) -> Reason {
        match (self.cause, self.ending()) {
            (Some(cause), _) => cause,
            (None, Ending::Exited(_)) => Reason::Exited,
            (None, Ending::Signalled(_)) => Reason::Signalled,
        }
    }

    /// The command's own. One that could not be ended has none, which is a failure of ours.
    pub fn ending(&self) -> Ending {
        self.exit.map_or(Ending::Exited(OWN_FAILURE), |exit| exit.ending)
    }

    pub fn cleanup_ending(&self) -> Option<Ending> {
        match self.cleanup {
            Cleanup::NotStarted => None,
            Cleanup::Started => Some(Ending::Exited(OWN_FAILURE)),
            Cleanup::Ended(ending) => Some(ending),
        }
    }

    /// How the wrapper is to end.
    pub fn status(&self) -> Ending {
        match self.rules.mode {
            Mode::Run => self.status_of_run(),
            Mode::Supervise => Ending::Exited(self.status_of_supervise()),
        }
    }

    fn status_of_run(&self) -> Ending {
        if self.reason() == Reason::MemoryLimit {
            Ending::Exited(OVER_MEMORY)
        } else if self.timed_out {
            Ending::Exited(TIMED_OUT)
        } else {
            self.ending()
        }
    }

    fn status_of_supervise(&self) -> i32 {
        if let Some(interruption) = self.interruption {
            128 + interruption.signal
        } else if self.reason() == Reason::OwnerGone {
            OWNER_GONE
        } else {
            self.ending().exit_code()
        }
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        if self.phase.is_undisturbed() { self.rules.timeout } else { None }
    }

    /// When a signal to the keeper is to be passed on.
    pub(super) fn interruption_time(&self) -> Option<Duration> {
        if self.phase.is_undisturbed() { self.interruption?.due } else { None }
    }

    /// When the outcome is settled though nobody has taken it.
    pub(super) fn record_time(&self) -> Option<Duration> {
        if !self.phase.is_ready() || self.recorded || self.reading {
            return None;
        }
        let exited_at = self.exit.map_or(Duration::ZERO, |exit| exit.at);
        Some(exited_at + WITH_THE_OWNER)
    }
}
