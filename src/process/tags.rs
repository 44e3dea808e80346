//! Tags: a variable in the environment by which descendants are found, however they were orphaned.
//!
//! docs/crashes.md specifies the variable.

use std::collections::BTreeMap;
use std::io;

use crate::model::facts::digest;
use crate::model::kinship::birth_order;
use crate::model::pid::Pid;
use crate::model::record::Value;
use crate::model::verdict::State;
use crate::process::identity::check_alone;
use crate::process::{Process, keepers};
use crate::sys::{self, unless_refused};

/// The tag is hashed, since a shell drops a variable whose name is no identifier, and Windows
/// ignores the case of names.
pub fn variable_name(tag: &[u8]) -> String {
    format!("HERMES_PROCID_TAG_{:016X}", digest(tag))
}

/// The live processes that have the variable, oldest first, but never the caller, its ancestors or
/// a supervisor of ours. With `orphaned`, only those whose owner is gone and that do not descend from the caller.
pub fn find(name: &str, orphaned: bool) -> io::Result<Vec<Process>> {
    let (caller, mut found) = (Pid::current(), Vec::new());
    let (mut own_line, mut descent) = (None, Descent::default());
    for pid in sys::all_pids()? {
        if pid == caller || sys::variable(pid, name)?.is_none() {
            continue;
        }
        // Read again once it is identified, or the PID could have passed to a stranger in between.
        let Some((process, status)) = unless_refused(Process::relative(pid))?.flatten() else {
            continue;
        };
        let owner = unless_refused(process.read(|pid| sys::variable(pid, name)))?;
        let Some(owner) = owner.flatten().flatten() else { continue };
        let own_line = match &mut own_line {
            Some(line) => line,
            unread => unread.insert(Process::own_line()?),
        };
        if own_line.contains(&pid) {
            continue;
        }
        let owner = Value::Text(String::from_utf8_lossy(&owner));
        if !orphaned
            || (check_alone(&owner, None).state() == State::Gone
                && !descent.is_from_caller(&process)?)
        {
            found.push((process, status));
        }
    }
    keepers::remove_supervisors(&mut found)?;
    found.sort_by_key(|(process, _)| birth_order(&process.marker));
    Ok(found.into_iter().map(|(process, _)| process).collect())
}

/// Remembers the answer for each ancestor that it passes, so that a long chain is climbed only once.
#[derive(Default)]
struct Descent(BTreeMap<Pid, (Process, bool)>);

impl Descent {
    /// Whether the caller is among the process's ancestors, as far up as the system shows.
    fn is_from_caller(&mut self, process: &Process) -> io::Result<bool> {
        let (mut climbed, mut next) = (BTreeMap::new(), Some(process.unpinned()));
        let answer = loop {
            // On Windows, stale parent PIDs can form a circle.
            let Some(process) = next.filter(|it| !climbed.contains_key(&it.pid())) else {
                break false;
            };
            match self.0.get(&process.pid()) {
                _ if process.pid() == Pid::current() => break true,
                Some((known, answer)) if *known == process => break *answer,
                _ => next = unless_refused(process.parent())?.flatten(),
            }
            climbed.insert(process.pid(), process);
        };
        self.0.extend(climbed.into_iter().map(|(pid, process)| (pid, (process, answer))));
        Ok(answer)
    }
}
