//! Where a command's life stands.

use serde::{Deserialize, Serialize};

use super::events::Selection;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Running,
    /// The command has exited, and its leftovers count as the command.
    WaitingForLeftovers,
    /// The owner has died, and the command may end by itself.
    CommandLingers,
    /// The command has had its stop signal.
    Stopping,
    /// The command has had KILL.
    Killing,
    /// A request of `terminate_tree` is carried out. It may have come after the command's end.
    EndingTree {
        has_command: bool,
    },
    /// Those leftovers may end by themselves.
    LeftoversLinger(Selection),
    /// Those leftovers get TERM, the grace and KILL.
    EndingLeftovers(Selection),
    RunningCleanup,
    /// What the `cleanup` has left gets TERM, the grace and KILL. So does one that is overdue.
    EndingCleanup,
    /// The outcome is ready, and descendants may be alive.
    Keeping,
    /// The outcome is ready, and only the command's zombie is left.
    HoldingZombie,
    Over,
}

impl Phase {
    /// Whether the command, or what counts as it, runs and has had no signal to end from us.
    pub fn is_undisturbed(self) -> bool {
        matches!(self, Self::Running | Self::WaitingForLeftovers | Self::CommandLingers)
    }

    /// Whether the command, or what counts as it, may still be alive.
    pub fn has_command(self) -> bool {
        self.is_undisturbed()
            || matches!(self, Self::Stopping | Self::Killing)
            || self == Self::EndingTree { has_command: true }
    }

    /// Whether the keeper is ending processes or running the `cleanup`, which both take a bounded
    /// time.
    pub fn is_busy(self) -> bool {
        matches!(
            self,
            Self::Stopping
                | Self::Killing
                | Self::EndingTree { .. }
                | Self::EndingLeftovers(_)
                | Self::RunningCleanup
                | Self::EndingCleanup
        )
    }

    /// Whether a client can take the outcome.
    pub fn is_ready(self) -> bool {
        matches!(self, Self::Keeping | Self::HoldingZombie | Self::Over)
    }
}
