//! What this kernel and sandbox offer, for `doctor`.

use super::pidfd::Pidfd;
use super::{family, proc, system};
use crate::model::facts::Feature;
use crate::model::pid::Pid;

#[rustfmt::skip]
pub fn features() -> Vec<Feature> {
    let pidfd = Pidfd::open(Pid::current()).ok();
    let unique = pidfd.as_ref().is_some_and(|pidfd| matches!(pidfd.unique(), Ok(Some(_))));
    let system = system().ok();
    let proc = proc::verify().is_ok();
    // PID 1 is another user's, unless we are root or alone in a namespace, where nothing is hidden.
    let others = Pid::new(1).is_some_and(|init| proc::stat(init, init).is_ok());
    [
        ("proc", proc, "Start times, command lines and trees cannot be read; the supervisor ends only the process group of its command."),
        ("other_users", others, "Other users' processes are hidden: without unique numbers they are unknown, and their descendants are not found."),
        ("pidfd", pidfd.is_some(), "Watches and waits poll five times a second; before Linux 5.1, or under a filter, a signal can race with reuse of its PID."),
        ("unique_numbers", unique, "Processes are told apart by their start, so the marker of a process under 10 ms old waits out that tick."),
        ("boot_id", system.is_some_and(|system| system.boot.is_some()), "A reboot is not noticed: a process with the same PID and start is taken for the old one."),
        ("machine_id", system.is_some_and(|system| system.machine.is_some()), "A marker from an earlier boot is unknown, unless both sides are in the initial PID namespace or it has a witness."),
        ("pid_namespace", system.is_some_and(|system| system.namespace.is_some()), "Every marker from this boot is unknown (unreadable)."),
        ("children_files", proc && family::has_children_files(), "Listing children scans every process, which is slower."),
        ("subreaper", rustix::process::child_subreaper().is_ok(), "An orphan outside the process group of its command escapes the supervisor."),
    ]
    .map(|(name, available, without)| Feature { name, available, without })
    .into()
}
