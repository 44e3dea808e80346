//! What has become of the processes that a keeper has ended, or has tried to.

use std::collections::BTreeMap;

use crate::model::kinship::{Fate, birth_order};
use crate::model::outcome::Leftover;
use crate::model::pid::Pid;
use crate::process::Process;

/// The process as a leftover with that fate. `None` if it has ended.
pub fn describe(process: &Process, fate: Fate) -> Option<Leftover> {
    let name = process.name().unwrap_or(Some("".into()))?.to_string_lossy().into();
    Some(Leftover { pid: process.pid(), marker: process.marker, name, fate })
}

pub struct Ledger {
    command: Pid,
    /// In the order in which they were noted. A later entry for a process replaces an earlier one.
    entries: Vec<Leftover>,
}

impl Ledger {
    pub fn new(command: Pid) -> Self {
        Self { command, entries: Vec::new() }
    }

    pub fn note(&mut self, fates: impl IntoIterator<Item = Leftover>) {
        self.entries.extend(fates);
    }

    /// A position, from which `since` gives what is noted later.
    pub fn end(&self) -> usize {
        self.entries.len()
    }

    pub fn since(&self, position: usize) -> &[Leftover] {
        &self.entries[position..]
    }

    /// One entry for each process of the ledger and of `running`. The command is no leftover, unless
    /// it could not be ended.
    pub fn leftovers(&self, running: impl IntoIterator<Item = Leftover>) -> Vec<Leftover> {
        let mut latest = BTreeMap::new();
        for entry in running.into_iter().chain(self.entries.iter().cloned()) {
            latest.insert(birth_order(&entry.marker), entry);
        }
        let is_leftover = |it: &Leftover| {
            it.pid != self.command || matches!(it.fate, Fate::Survived | Fate::Running)
        };
        latest.into_values().filter(is_leftover).collect()
    }
}
