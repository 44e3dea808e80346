//! What this kernel and sandbox offer, for `doctor`. Each feature is tried, and not inferred.

use std::fs::{self, File};
use std::os::fd::AsFd;

use super::pidfd::{self, Pidfd};
use super::{family, footprint, orphans, proc, signals, system};
use crate::model::facts::Feature;
use crate::model::pid::Pid;
use crate::sys::posix::byte_lock;
use crate::sys::posix::features::channel;

#[rustfmt::skip]
pub fn features() -> Vec<Feature> {
    let pidfd = Pidfd::open(Pid::current()).ok();
    let unique = pidfd.as_ref().is_some_and(|pidfd| matches!(pidfd.unique(), Ok(Some(_))));
    let system = system().ok();
    let proc = can_read_proc();
    // PID 1 is another user's, unless we are root or alone in a namespace, where nothing is hidden.
    let others = Pid::new(1).is_some_and(|init| proc::stat(init, init).is_ok());
    [
        ("proc", proc, "Start times, command lines and trees cannot be read; the supervisor ends only its command and the process group that the command leads."),
        ("other_users", others, "Other users' processes are hidden: without unique numbers they are unknown, and their descendants are not found."),
        ("pidfd", pidfd.is_some(), "Watches and waits poll five times a second."),
        ("pidfd_signals", can_signal_without_a_race(), "A signal can race with reuse of its PID."),
        ("unique_numbers", unique, "Processes are told apart by their start, so the marker of a process under 10 ms old waits out that tick."),
        ("boot_id", system.is_some_and(|system| system.boot.is_some()), "A reboot is not noticed: a process with the same PID and start is taken for the old one."),
        ("machine_id", system.is_some_and(|system| system.machine.is_some()), "A marker from an earlier boot is unknown, unless both sides are in the initial PID namespace or it has a witness."),
        ("pid_namespace", system.is_some_and(|system| system.namespace.is_some()), "Every marker from this boot is unknown (unreadable), so no owner is followed by its marker."),
        ("children_files", proc && family::has_children_files(), "Listing children scans every process, which is slower."),
        ("subreaper", orphans::can_adopt_orphans(), "The supervisor searches for orphans, and misses one that has lost its descriptors and its environment and is in no group or session of the command's."),
        ("death_signal", signals::can_die_with_parent(), "If the keeper is killed, its command runs on until the Popen next looks."),
        ("ignored_signals", shows_ignored_signals(), "A job under nohup is not known for a daemon, and ends with the owner. Start it with setsid."),
        ("file_locks", has_byte_locks(), "A PID file is an error, and a marker gets no witness."),
        ("memory", footprint::probe().is_ok(), "A start with max_memory is an error."),
    ]
    .map(|(name, available, without)| Feature { name, available, without })
    .into_iter()
    .chain([channel()])
    .collect()
}

fn can_read_proc() -> bool {
    let own = Pid::current();
    proc::stat(own, own).is_ok() && super::all_pids().is_ok_and(|pids| pids.contains(&own))
}

fn can_signal_without_a_race() -> bool {
    let Ok(own) = File::open("/proc/self") else { return Pidfd::open(Pid::current()).is_ok() };
    pidfd::send_signal(own.as_fd(), 0).is_some()
}

/// gVisor has no such line, and gives 0 for the same field of `stat`.
fn shows_ignored_signals() -> bool {
    let status = fs::read("/proc/self/status").unwrap_or_default();
    proc::status_field(&status, "SigIgn:").is_some()
}

/// Asking takes no lock, and any file will do.
fn has_byte_locks() -> bool {
    File::open("/").and_then(|folder| byte_lock::get(&folder, 0)).is_ok()
}
