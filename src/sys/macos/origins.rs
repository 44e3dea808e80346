//! Where each process came from, by which a supervisor finds the orphans that launchd has adopted.

use std::collections::BTreeSet;
use std::io::Result;

use super::kernel::{self, Among};
use super::table;
use crate::model::origin::Origin;
use crate::model::pid::Pid;
use crate::sys::parse::kinfo;
use crate::sys::unless_refused;

/// `None` if nothing has the PID. A zombie still has an origin.
pub fn origin(pid: Pid) -> Result<Option<Origin>> {
    let Some(numbers) = unless_refused(kernel::numbers(pid, Among::ZombiesToo))? else {
        return Ok(Some(Origin::hidden(pid)));
    };
    Ok(numbers.map(|numbers| Origin {
        pid,
        unique: Some(numbers.unique),
        parent: Some(numbers.parent),
        version: Some(numbers.version),
        parent_version: Some(numbers.parent_version).filter(|version| *version != 0),
    }))
}

/// The origin of every process or, in a sandbox that will not list them, of those in `groups`.
/// It leaves out the PIDs in `seen`, and adds the others to that.
pub fn origins(groups: &[Pid], seen: &mut BTreeSet<Pid>) -> Result<Vec<Origin>> {
    let pids = match unless_refused(table::all_pids())? {
        Some(pids) => pids,
        None => {
            let replies = groups.iter().map(|group| kernel::group_members(*group));
            kinfo::pids(&replies.collect::<Result<Vec<_>>>()?.concat())?
        }
    };
    pids.into_iter()
        .filter(|pid| seen.insert(*pid))
        .filter_map(|pid| origin(pid).transpose())
        .collect()
}
