//! Tags: a variable in the environment by which descendants are found, however they were orphaned.
//!
//! docs/crashes.md specifies the variable.

use std::collections::BTreeSet;
use std::io;

use crate::model::facts::digest;
use crate::model::kinship::birth_order;
use crate::model::pid::Pid;
use crate::model::record::Value;
use crate::model::verdict::State;
use crate::process::Process;
use crate::process::identity::check_alone;
use crate::sys::{self, unless_refused};

/// The tag is hashed, since a shell drops a variable whose name is no identifier, and Windows
/// ignores the case of names.
pub fn variable_name(tag: &[u8]) -> String {
    format!("HERMES_PROCID_TAG_{:016X}", digest(tag))
}

/// The live processes that have the variable, oldest first, but never the caller or its ancestors.
/// With `orphaned`, only those whose owner is gone and that do not descend from the caller.
pub fn find(name: &str, orphaned: bool) -> io::Result<Vec<Process>> {
    let (caller, mut found) = (Pid::current(), Vec::new());
    let mut own_line = None;
    for pid in sys::all_pids()? {
        if pid == caller || sys::variable(pid, name)?.is_none() {
            continue;
        }
        // Read again once it is identified, or the PID could have passed to a stranger in between.
        let Some((process, _)) = unless_refused(Process::relative(pid))?.flatten() else {
            continue;
        };
        let owner = unless_refused(process.read(|pid| sys::variable(pid, name)))?;
        let Some(owner) = owner.flatten().flatten() else { continue };
        let own_line = match &mut own_line {
            Some(line) => line,
            unread => unread.insert(ancestors(caller)?),
        };
        if own_line.contains(&pid) {
            continue;
        }
        let owner = Value::Text(String::from_utf8_lossy(&owner));
        if !orphaned
            || (check_alone(&owner, None).state() == State::Gone
                && !ancestors(pid)?.contains(&caller))
        {
            found.push(process);
        }
    }
    found.sort_by_key(|process| birth_order(&process.marker));
    Ok(found)
}

/// As far up as the system shows.
fn ancestors(pid: Pid) -> io::Result<BTreeSet<Pid>> {
    let mut line = BTreeSet::new();
    let mut next = unless_refused(Process::relative(pid))?.flatten().map(|(process, _)| process);
    while let Some(process) = next {
        let parent = unless_refused(process.parent())?.flatten();
        next = parent.filter(|parent| line.insert(parent.pid()));
    }
    Ok(line)
}
