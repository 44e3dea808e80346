//! macOS: `sysctl` and `proc_pidinfo` observe, kqueue waits. `crate::sys::parse` decodes the replies.

mod anchor;
mod channel;
pub mod footprint;
mod handle;
mod kernel;
mod kqueue;
mod origins;
mod poller;
mod signals;
mod table;
mod usage;

use std::io::{ErrorKind, Result};

pub use super::non_linux::*;
pub(super) use anchor::LockAnchor;
pub use handle::Handle;
pub(super) use kernel::pipe_handle;
pub use kernel::start_clock;
pub use origins::{origin, origins};
pub use poller::{Poller, Registration};
pub use signals::{Mask, Signals};
pub(super) use signals::{is_crash, set_default_action};
pub(super) use table::live_processes;
pub use table::{all_pids, cmdline, has_stopped, name, parent, status, tracer, variable};
pub use {
    channel::{channel_address, peer_of},
    table::{has_run_exec, ignores_hangup},
    usage::zombie_usage,
};

use super::PerProcess;
use crate::model::facts::{Feature, INITIAL_NAMESPACE, Os, System, digest};
use crate::model::pid::Pid;

pub fn system() -> Result<System> {
    static SYSTEM: PerProcess<System> = PerProcess::new();
    let read = || {
        Ok(System {
            os: Os::MacOs,
            machine: digest_if_shown(kernel::host_uuid())?,
            // Not `kern.boottime`, which moves with the clock.
            boot: digest_if_shown(kernel::boot_session_uuid())?,
            namespace: Some(INITIAL_NAMESPACE),
        })
    };
    SYSTEM.get_or_try(read).copied()
}

/// `None` if a sandbox refuses the id, which lasts. Any other failure may pass, so it is an error.
fn digest_if_shown(id: Result<Vec<u8>>) -> Result<Option<u64>> {
    match id {
        Ok(id) => Ok(Some(digest(&id))),
        Err(error) => match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::NotFound => Ok(None),
            _ => Err(error),
        },
    }
}

/// There is no subreaper: launchd adopts every orphan.
pub fn adopt_orphans() -> bool {
    false
}

pub fn can_adopt_orphans() -> bool {
    false
}

/// Only the whole process table can tell.
pub fn has_one_child() -> bool {
    false
}

/// There is no such signal. `Popen` kills the command once it sees that its keeper has died.
pub fn die_with_parent() {}

/// The name that the kernel shows is always that of the executable.
pub fn rename(_name: &str) {}

pub fn features() -> Vec<Feature> {
    let own = [
        Feature {
            name: "unique_numbers",
            available: kernel::numbers(Pid::current(), kernel::Among::Running).is_ok(),
            without: "processes are told apart by the microsecond of their start",
        },
        Feature {
            name: "process_list",
            available: all_pids().is_ok(),
            without: "the supervisor searches only the command's process group, and tags fail",
        },
        Feature {
            name: "subreaper",
            available: can_adopt_orphans(),
            without: "the supervisor misses an orphan that has lost its parent, its descriptors and its environment",
        },
        Feature {
            name: "memory",
            available: footprint::probe().is_ok(),
            without: "a start with max_memory is an error",
        },
        super::posix::features::channel(),
    ];
    id_features().into_iter().chain(own).collect()
}
