//! Which machine, boot and PID namespace this is.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;

use super::pidfd::Pidfd;
use super::proc::{io_error, optional};
use crate::facts::{INITIAL_NAMESPACE, Os, System, digest};
use crate::pid::Pid;
use crate::sys::PerProcess;

/// Linux numbers its namespaces from here up.
const FIRST_NAMESPACE: u64 = 0xEFFF_FFF0;

pub fn system() -> io::Result<System> {
    static SYSTEM: PerProcess<System> = PerProcess::new();
    SYSTEM.get_or_try(read).copied()
}

fn read() -> io::Result<System> {
    let boot = id(procfs::sys::kernel::random::boot_id().map_err(io_error))?;
    // A gVisor that is too old for a boot id makes up a namespace number for each process.
    let namespace = namespace()?.filter(|inode| *inode >= FIRST_NAMESPACE || boot.is_some());
    let machine = id(fs::read_to_string("/etc/machine-id"))?;
    Ok(System { os: Os::Linux, machine, boot, namespace })
}

/// Images leave the machine id empty, zero or "uninitialized" until their first boot.
fn id(read: io::Result<String>) -> io::Result<Option<u64>> {
    let text = optional(read)?.unwrap_or_default().trim().to_ascii_lowercase();
    let unset = text.trim_matches(['0', '-']).is_empty() || text == "uninitialized";
    Ok((!unset).then(|| digest(text.as_bytes())))
}

fn namespace() -> io::Result<Option<u64>> {
    let inode = |path: &str| optional(fs::metadata(path).map(|link| link.ino()));
    // `self` has no namespaces once the main thread has ended. `thread-self` came in Linux 3.17.
    for folder in ["/proc/thread-self/ns", "/proc/self/ns"] {
        match fs::metadata(format!("{folder}/pid")) {
            Ok(link) => return Ok(Some(link.ino())),
            // A kernel that is built without PID namespaces shows only the other kinds.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                if inode(&format!("{folder}/mnt"))?.is_some() {
                    return Ok(Some(INITIAL_NAMESPACE));
                }
            }
            Err(error) => drop(optional::<()>(Err(error))?),
        }
    }
    optional(Pidfd::open(Pid::current()).and_then(|pidfd| pidfd.namespace()))
}
