//! Windows: an open handle pins a process and its PID, and is what we wait on.

mod cmdline;
mod console;
mod handle;
mod job;
mod parent;
mod poller;
mod raw;
mod snapshot;

use std::io::Result;
use std::time::Duration;

pub use super::non_linux::*;
pub use cmdline::cmdline;
pub use console::on_console_signal;
pub use handle::{CONT, Handle, KILL, STOP, TERM, status};
pub use job::Job;
pub use parent::parent;
pub use poller::{Poller, Registration};
pub use raw::exit_now;
pub(super) use snapshot::live_processes;
pub use windows_sys::Win32::System::Threading::CREATE_NEW_PROCESS_GROUP;

use super::PerProcess;
use crate::model::facts::{Activity, Feature, INITIAL_NAMESPACE, Os, Sighting, System, digest};
use crate::model::pid::Pid;

/// Ctrl+C is handled on another thread, and ends no wait.
pub const SIGNAL_SLICE: Option<Duration> = Some(Duration::from_millis(100));

pub fn system() -> Result<System> {
    static SYSTEM: PerProcess<System> = PerProcess::new();
    let read = || {
        // PID 4 is the kernel's own process. Its creation time is written once in a boot, whereas
        // the boot time that Windows reports moves with the clock. Not every user may open it.
        let kernel = snapshot::find(Pid::new(4).expect("4 is positive"))?;
        let boot = kernel.and_then(|kernel| kernel.start);
        Ok(System {
            os: Os::Windows,
            machine: raw::machine_guid()?.map(|guid| digest(&guid)),
            boot: boot.map(|start| digest(&start.to_le_bytes())),
            namespace: Some(INITIAL_NAMESPACE),
        })
    };
    SYSTEM.get_or_try(read).copied()
}

pub fn features() -> Vec<Feature> {
    let own = Handle::open(Pid::current()).ok().and_then(Sighting::live);
    let numbers = Feature {
        name: "unique_numbers",
        available: own.is_some_and(|own| matches!(own.unique(), Ok(Some(_)))),
        without: "a step back of the clock can make a parent look younger than its child",
    };
    id_features().into_iter().chain([numbers]).collect()
}

/// A suspended thread runs none of its own code again, so there is nothing to wait for.
pub fn activity(_pid: Pid) -> Result<Activity> {
    Ok(Activity::Stopped)
}

pub fn fork_count() -> u64 {
    0
}

pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    work()
}
