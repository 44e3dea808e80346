//! macOS: `sysctl` and `proc_pidinfo` observe, kqueue waits. `crate::sys::parse` decodes the replies.

mod handle;
mod kernel;
mod poller;
mod table;

use std::io::{ErrorKind, Result};

pub use super::non_linux::*;
pub use handle::Handle;
pub use poller::{Poller, Registration};
pub(super) use table::live_processes;
pub use table::{activity, cmdline, parent, status};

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

/// A sandbox refuses for good. Any other failure may pass.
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

pub fn features() -> Vec<Feature> {
    let own = [
        Feature {
            name: "unique_numbers",
            available: kernel::unique_id(Pid::current()).is_ok(),
            without: "processes are told apart by the microsecond of their start",
        },
        Feature {
            name: "subreaper",
            available: adopt_orphans(),
            without: "the supervisor misses an orphan that has left the process group",
        },
    ];
    id_features().into_iter().chain(own).collect()
}
