//! What macOS and Windows have in common: one PID namespace, exact start times, and a process
//! table that can only be listed whole.

use std::collections::HashMap;
use std::fs::File;
use std::io::Result;
use std::path::Path;

use crate::model::facts::{Feature, LockState, Witness};
use crate::model::pid::Pid;

/// Answers from one snapshot of the process table, taken on first use.
#[derive(Default)]
pub struct Family(HashMap<Option<Pid>, Vec<Pid>>);

impl Family {
    pub fn children(&mut self, parent: Pid) -> Result<Vec<Pid>> {
        if self.0.is_empty() {
            for (pid, status) in super::live_processes()? {
                self.0.entry(status.parent).or_default().push(pid);
            }
        }
        Ok(self.0.get(&Some(parent)).cloned().unwrap_or_default())
    }
}

pub fn boot_time() -> Result<u64> {
    Ok(0)
}

pub fn clock_offset() -> Result<i64> {
    Ok(0)
}

pub fn outlast_start(_start: u64) {}

pub fn hold_witness(_file: &Path) -> Result<Option<Witness>> {
    Ok(None)
}

pub fn ask_witness(_file: &Path, _witness: &Witness) -> Result<LockState> {
    Ok(LockState::Unknown)
}

pub fn has_lock(_pid: Pid, _file: &File, _byte: u64) -> Result<bool> {
    Ok(false)
}

pub fn loses_anchored_locks(_file: &File) -> bool {
    false
}

pub fn has_anchor(_pid: Pid, _file: &File) -> Result<bool> {
    Ok(false)
}

pub(super) fn id_features() -> [Feature; 2] {
    let system = super::system().ok();
    [
        Feature {
            name: "boot_id",
            available: system.is_some_and(|system| system.boot.is_some()),
            without: "a marker from an earlier boot is exited or reused, never rebooted",
        },
        Feature {
            name: "machine_id",
            available: system.is_some_and(|system| system.machine.is_some()),
            without: "a marker from another machine is judged as if it came from this one",
        },
    ]
}
