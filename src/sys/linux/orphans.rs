//! A supervisor's orphans: adopting them or, where a sandbox refuses that, where to search for them.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::fd::RawFd;

use rustix::process::{child_subreaper, getpid, set_child_subreaper};

use super::environment::all_pids;
use super::proc::{self, optional};
use crate::model::origin::Origin;
use crate::model::pid::Pid;
use crate::sys::Doubt;

pub fn adopt_orphans() -> bool {
    set_child_subreaper(Some(getpid())).is_ok()
}

/// A sandbox may answer the question and refuse the change, so this sets the value that is there.
pub fn can_adopt_orphans() -> bool {
    set_child_subreaper(child_subreaper().unwrap_or(None)).is_ok()
}

/// Linux keeps no record of an orphan's parent.
pub fn origin(_pid: Pid) -> io::Result<Option<Origin>> {
    Ok(None)
}

/// Every process that is no older than this one, or none without `/proc`. It leaves out the PIDs in
/// `seen`, and adds the others to that.
pub fn origins(_groups: &[Pid], seen: &mut BTreeSet<Pid>) -> io::Result<Vec<Origin>> {
    let start_of = |pid| optional(proc::stat(pid, pid).map(|stat| stat.ticks));
    let own_start = start_of(Pid::current())?;
    let mut younger = Vec::new();
    for pid in optional(all_pids())?.unwrap_or_default() {
        let is_new = seen.insert(pid);
        if is_new && start_of(pid)? >= own_start {
            younger.push(Origin::hidden(pid));
        }
    }
    Ok(younger)
}

/// The inode of the pipe at that descriptor. It is an error if there is no pipe. The link's text is
/// read, since following it could wait for a stranger's network file system.
pub fn pipe_handle(pid: Pid, descriptor: RawFd) -> io::Result<u64> {
    let link = fs::read_link(format!("/proc/{pid}/fd/{descriptor}"))?;
    proc::number_in_link(&link, "pipe").ok_or_else(|| Doubt::Other.because("it is no pipe"))
}
