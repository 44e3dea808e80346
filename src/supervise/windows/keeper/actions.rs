//! Carrying out the lifecycle's actions.

use super::Keeper;
use crate::model::kinship::Fate;
use crate::model::lifecycle::Selection;
use crate::model::lifecycle::{Action, Event, Opening};
use crate::model::outcome::Leftover;
use crate::supervise::keeper_core::ProcessView;
use crate::supervise::ledger;
use crate::supervise::windows::cleanup::Cleanup;
use crate::supervise::windows::descendants::living_pids;
use crate::supervise::windows::sweep::Sweep;
use crate::supervise::windows::tree_sweep;
use crate::sys::{self};
use std::time::Duration;

impl Keeper<'_> {
    /// Returns whether there were any.
    pub(super) fn act(&mut self) -> bool {
        let mut has_acted = false;
        while let Some(action) = self.core.next_action() {
            has_acted = true;
            match action {
                Action::Signal(signal) => self.signal(signal, Fate::Terminated),
                Action::SendStopSignal => self.ask_command(),
                // Windows has no stopped processes.
                Action::Continue => {}
                Action::Kill => self.signal(sys::TERM, Fate::Killed),
                Action::EndLeftovers { selection, opening, grace } => {
                    self.start_sweep(selection, opening, grace);
                }
                Action::EndTree => self.start_tree_sweep(),
                Action::Hurry(grace) => self.hurry(grace),
                Action::KillKept => self.core.kill_members(&self.descendants),
                Action::StartCleanup => match Cleanup::start(self.plan) {
                    Ok(cleanup) => self.descendants.cleanup = Some(cleanup),
                    Err(status) => self.core.feed(Event::CleanupExited(status)),
                },
                Action::Record => self.core.write_outcome_file(&self.descendants),
            }
        }
        has_acted
    }

    /// A command that cannot be asked is terminated. The request reaches its descendants too.
    pub(super) fn ask_command(&mut self) {
        self.core.warn_if_for_owner();
        let addressee = self.descendants.choose_addressee();
        let living = self.descendants.living(Selection::Scope);
        let entries = living.iter().filter_map(|(it, _)| ledger::describe(it, Fate::Terminated));
        let mut entries: Vec<Leftover> = entries.collect();
        self.descendants.ask_to_end(self.plan.stop_signal);
        let term_sent = &self.descendants.term_sent;
        entries.retain(|entry| term_sent.iter().any(|process| process.marker == entry.marker));
        self.core.ledger.note(entries);
        if !addressee.is_some_and(|addressee| term_sent.contains(&addressee)) {
            self.signal(sys::TERM, Fate::Terminated);
        }
    }

    /// `fate` is that of the command or the main leftover, if this ends it.
    pub(super) fn signal(&mut self, signal: i32, fate: Fate) {
        let Some(addressee) = self.descendants.choose_addressee() else { return };
        let entry = ledger::describe(&addressee, fate);
        let sent = addressee.signal(signal);
        if sent.is_ok() && matches!(signal, sys::TERM | sys::KILL) {
            self.core.ledger.note(entry);
        }
    }

    pub(super) fn start_sweep(&mut self, selection: Selection, opening: Opening, grace: Duration) {
        if selection == Selection::Cleanup {
            match &self.descendants.cleanup {
                Some(cleanup) => {
                    self.sweep = Some(Sweep::new(selection, &cleanup.job, opening, grace));
                }
                None => self.core.feed(Event::Cleared),
            }
            return;
        }
        self.sweep = Some(Sweep::new(selection, &self.descendants.job, opening, grace));
        if opening == Opening::Kill {
            // The sweep ends the job only once the supervisors in it have run their `cleanup`.
            return self.core.kill_members(&self.descendants);
        }
        if living_pids(&self.descendants.job).next().is_some() {
            self.core.warn_if_for_owner();
        }
        self.descendants.ask_to_end(sys::TERM);
    }

    pub(super) fn start_tree_sweep(&mut self) {
        if let Some((request, grace)) = self.core.next_tree_request() {
            self.tree_sweep = Some(tree_sweep::start(&request, grace, &mut self.descendants));
        }
    }

    pub(super) fn hurry(&mut self, grace: Duration) {
        if let Some(sweep) = &mut self.sweep {
            sweep.hurry(grace);
        }
        if let Some(termination) = &mut self.tree_sweep {
            termination.hurry(grace);
        }
    }
}
