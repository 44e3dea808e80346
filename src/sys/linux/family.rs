//! Listing a process's children.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::proc::{self, optional};
use super::table::hidden;
use crate::model::pid::Pid;
use crate::sys::PerProcess;

/// How often a list that keeps changing is read.
const ATTEMPTS: usize = 4;

#[derive(Default)]
pub struct Family {
    /// Every process's children, from one scan of `/proc`. It is made only if the `children` files
    /// are missing or keep changing.
    scan: Option<BTreeMap<i32, Vec<Pid>>>,
}

pub fn has_children_files() -> bool {
    static FOUND: PerProcess<bool> = PerProcess::new();
    let pid = Pid::current();
    *FOUND.get_or(|| Path::new(&format!("/proc/{pid}/task/{pid}/children")).exists())
}

/// A quick look, for a process that has one thread. False also if it cannot be told.
pub fn has_one_child() -> bool {
    let mut list = [0; 32];
    let read = File::open("/proc/thread-self/children").and_then(|mut file| file.read(&mut list));
    // A space follows each PID. Their number is right even in the `/proc` of an outer namespace.
    read.is_ok_and(|length| list[..length].iter().filter(|byte| **byte == b' ').count() == 1)
}

/// The children of all its threads, and whether it has only one thread. `None` if the main
/// thread's list is missing.
fn listed(pid: Pid) -> io::Result<Option<(BTreeSet<Pid>, bool)>> {
    // The folder's link count is 2 plus the threads, and is cheaper to read than its entries.
    let alone = std::fs::metadata(format!("/proc/{pid}/task")).map_err(hidden)?.nlink() == 3;
    let threads = if alone { vec![pid] } else { proc::threads(pid).map_err(hidden)? };
    let mut children = BTreeSet::new();
    // A thread that ends hands its children to the oldest live thread, so that is read last.
    for thread in threads.into_iter().rev() {
        match optional(proc::read(pid, thread, "children"))? {
            Some(list) => children.extend(
                String::from_utf8_lossy(&list).split_whitespace().flat_map(proc::parse_pid),
            ),
            None if thread == pid => return Ok(None),
            None => {}
        }
    }
    Ok(Some((children, alone)))
}

/// A fast forker can replace all its children before their turn comes. So the newest processes are
/// read first, unlike in procfs's `all_processes`, and if one has vanished, `/proc` is listed again.
fn scan() -> io::Result<BTreeMap<i32, Vec<Pid>>> {
    let mut parents = BTreeMap::new();
    for _ in 0..ATTEMPTS {
        let mut missed = false;
        for pid in super::all_pids()?.into_iter().rev() {
            if let Entry::Vacant(unread) = parents.entry(pid) {
                missed |=
                    unread.insert(optional(proc::stat(pid, pid))?.map(|it| it.parent)).is_none();
            }
        }
        if !missed {
            break;
        }
    }
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for (pid, parent) in parents {
        parent.into_iter().for_each(|parent| children.entry(parent).or_default().push(pid));
    }
    Ok(children)
}

impl Family {
    pub fn children(&mut self, pid: Pid) -> io::Result<Vec<Pid>> {
        // The kernel skips an entry only when one that it has just listed is reaped. So a list is
        // whole if all that it names are still there afterwards. With several threads even an
        // empty list is read again, since a child moves when the thread that spawned it ends.
        let mut earlier: Option<BTreeSet<Pid>> = None;
        for _ in 0..if has_children_files() { ATTEMPTS } else { 0 } {
            let later = listed(pid)?;
            if let Some((later, alone)) = &later
                && earlier.map_or(*alone && later.is_empty(), |earlier| earlier.is_subset(later))
            {
                return Ok(later.iter().copied().collect());
            }
            earlier = later.map(|(children, _)| children);
        }
        let scan = match &mut self.scan {
            Some(scan) => scan,
            unread => unread.insert(scan()?),
        };
        Ok(scan.get(&pid.get()).cloned().unwrap_or_default())
    }
}
