//! Carrying out the lifecycle's actions.

use super::Keeper;
use crate::model::kinship::Fate;
use crate::model::lifecycle::Selection;
use crate::model::lifecycle::{Action, Opening};
use crate::supervise::ledger;
use crate::supervise::posix::cleanup;
use crate::supervise::posix::descendants::Cleanup;
use crate::supervise::posix::sweep::Sweep;
use crate::sys::{self};
use std::time::Duration;

impl Keeper<'_> {
    /// Returns whether there were any.
    pub(super) fn act(&mut self) -> bool {
        let mut has_acted = false;
        while let Some(action) = self.core.next_action() {
            has_acted = true;
            match action {
                Action::Signal(signal) => self.descendants.signal(signal),
                Action::SendStopSignal => {
                    self.core.warn_if_for_owner();
                    self.descendants.signal(self.setup.plan.stop_signal);
                }
                Action::Continue => self.continue_command(),
                Action::Kill => self.kill_command(),
                Action::EndLeftovers { selection, opening, grace } => {
                    self.start_sweep(selection, opening, grace);
                }
                Action::EndTree => self.start_tree_sweep(),
                Action::Hurry(grace) => {
                    if let Some(sweep) = &mut self.sweep {
                        sweep.hurry(grace);
                    }
                }
                Action::KillKept => self.core.kill_members(&self.descendants),
                Action::StartCleanup => self.start_cleanup(),
                Action::Record => self.core.write_outcome_file(&self.descendants),
            }
        }
        has_acted
    }

    pub(super) fn continue_command(&mut self) {
        if self.descendants.is_stopped() {
            self.descendants.signal(sys::CONT);
        }
    }

    pub(super) fn kill_command(&mut self) {
        if let Some(command) = self.descendants.command_process() {
            self.core.ledger.note(ledger::describe(&command, Fate::Killed));
        }
        self.descendants.signal(sys::KILL);
    }

    pub(super) fn start_sweep(&mut self, selection: Selection, opening: Opening, grace: Duration) {
        self.descendants.reap();
        if self.core.life.is_owner_gone() && opening == Opening::Term {
            let has_living = self.descendants.look_for_living(selection);
            if has_living {
                self.core.warn_if_for_owner();
            }
        }
        let filter = self.descendants.filter(selection);
        self.sweep = Some(Sweep::new(selection, filter, opening, grace));
    }

    pub(super) fn start_tree_sweep(&mut self) {
        self.descendants.reap();
        if let Some((request, grace)) = self.core.next_tree_request() {
            self.sweep = Some(Sweep::for_tree(request, grace, &self.descendants));
        }
    }

    pub(super) fn start_cleanup(&mut self) {
        let Some(output) = &self.setup.cleanup_output else { return };
        // A keeper that was killed may have started it, and not lived to say that it has.
        if self.descendants.cleanup != Cleanup::NotStarted {
            return;
        }
        self.descendants.reap();
        self.descendants.has_kept = self.descendants.look_for_living(Selection::Anyone);
        let start = match (self.descendants.has_kept, self.descendants.adopts) {
            (false, _) => cleanup::start,
            (true, true) => cleanup::start_guarded,
            (true, false) => cleanup::start_tagged,
        };
        let front = self.core.clients.front().map(|front| &front.stream);
        self.descendants.cleanup = match start(self.setup.plan, output, front) {
            Ok(pid) => Cleanup::Running(pid),
            Err(status) => Cleanup::Ended(status),
        };
        self.descendants.has_any = true;
    }
}
