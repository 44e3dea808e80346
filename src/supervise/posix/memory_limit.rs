//! Holding `max_memory`: which of the keeper's descendants count.

use std::io;
use std::time::Duration;

use super::descendants::Descendants;
use crate::model::lifecycle::Selection;
use crate::model::pid::Pid;
use crate::process::keepers;
use crate::process::memory::{self, MemoryMeter};
use crate::supervise::keeper_core::ProcessView;

pub struct MemoryLimit {
    meter: MemoryMeter,
    /// Those of the supervisors below this one. Like our own `cleanup`, they run unlimited.
    nested_cleanups: Vec<Pid>,
}

impl MemoryLimit {
    /// Fails where memory cannot be read.
    pub fn new(limit: u64) -> io::Result<Self> {
        Ok(Self { meter: MemoryMeter::new(limit)?, nested_cleanups: Vec::new() })
    }

    pub fn time_to_next_step(&self) -> Duration {
        self.meter.time_to_next_step()
    }

    /// Does a slice of the measuring, if one is due. Returns whether the tree is over the limit.
    pub fn step(&mut self, descendants: &Descendants<'_>) -> bool {
        let is_over = self.meter.step(|| counted(descendants, &self.nested_cleanups));
        if !is_over {
            return false;
        }
        // Asking other keepers is too slow for every sample. If they name a `cleanup` that was
        // counted, the tree is measured again without it.
        let running = keepers::running_cleanups(&descendants.living(Selection::Scope));
        let running = running.unwrap_or_default();
        let has_counted_one = running.iter().any(|it| !self.nested_cleanups.contains(it));
        self.nested_cleanups = running;
        !has_counted_one
    }
}

fn counted(descendants: &Descendants<'_>, nested_cleanups: &[Pid]) -> Vec<Pid> {
    if descendants.is_every_descendant(Selection::Scope) && nested_cleanups.is_empty() {
        return memory::descendants(&[Pid::current()], descendants.cleanup());
    }
    let mut living = descendants.living(Selection::Scope);
    keepers::remove_subtrees(&mut living, nested_cleanups.iter().copied());
    living.iter().map(|(process, _)| process.pid()).collect()
}
