//! Which machine, boot and PID namespace this is.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;

use super::filesystem::FileSystem;
use super::pidfd::Pidfd;
use super::proc::{io_error, number_in_link, optional};
use crate::model::facts::{INITIAL_NAMESPACE, Os, System, digest};
use crate::model::pid::Pid;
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
    // gVisor makes a new boot id for each mount of `/proc`. With a machine id, a live process
    // that has another mount would seem to be from before a reboot.
    let is_gvisor = namespace.is_some_and(|number| number < FIRST_NAMESPACE);
    let machine = match machine_id(namespace == Some(INITIAL_NAMESPACE))? {
        _ if is_gvisor => None,
        None => wsl_id()?,
        id => id,
    };
    Ok(System { os: Os::Linux, machine, boot, namespace })
}

pub fn is_gvisor() -> bool {
    system().is_ok_and(|system| system.namespace.is_some_and(|number| number < FIRST_NAMESPACE))
}

/// The number of our PID namespace, or 0, without the other reads of `system`, which would delay a
/// command's start.
pub(super) fn namespace_number() -> io::Result<u64> {
    Ok(namespace()?.filter(|inode| *inode >= FIRST_NAMESPACE).unwrap_or(0))
}

/// A container's image may bring `/etc/machine-id` along, the same on every host that runs it. So
/// outside the initial PID namespace, the id counts only if it is on a known local file system.
fn machine_id(in_initial_namespace: bool) -> io::Result<Option<u64>> {
    let Some(file) = optional(File::open("/etc/machine-id"))? else { return Ok(None) };
    let is_local = || optional(FileSystem::of(&file).and_then(|found| found.is_local()));
    if in_initial_namespace || is_local()? == Some(true) {
        id(io::read_to_string(&file))
    } else {
        Ok(None)
    }
}

/// A WSL distribution often has no machine id, so the id of its root disk stands in. A container
/// on WSL's kernel has overlayfs for its root, and gets none.
fn wsl_id() -> io::Result<Option<u64>> {
    let release = optional(fs::read_to_string("/proc/sys/kernel/osrelease"))?.unwrap_or_default();
    if !release.to_ascii_lowercase().contains("microsoft") {
        return Ok(None);
    }
    let disk = optional(File::open("/").and_then(|root| FileSystem::of(&root)?.disk_id()))?;
    Ok(disk.flatten().map(|id| digest(format!("root file system {id:x}").as_bytes())))
}

/// Images leave the machine id empty, zero or "uninitialized" until their first boot.
fn id(read: io::Result<String>) -> io::Result<Option<u64>> {
    let text = optional(read)?.unwrap_or_default().trim().to_ascii_lowercase();
    let unset = text.trim_matches(['0', '-']).is_empty() || text == "uninitialized";
    Ok((!unset).then(|| digest(text.as_bytes())))
}

fn namespace() -> io::Result<Option<u64>> {
    // `self` has no namespaces once the main thread has ended. `thread-self` came in Linux 3.17.
    for folder in ["/proc/thread-self/ns", "/proc/self/ns"] {
        match number_of(&format!("{folder}/pid")) {
            Ok(number) => return Ok(Some(number)),
            // A kernel that is built without PID namespaces shows only the other kinds.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                if optional(fs::metadata(format!("{folder}/mnt")))?.is_some() {
                    return Ok(Some(INITIAL_NAMESPACE));
                }
            }
            Err(error) => drop(optional::<()>(Err(error))?),
        }
    }
    optional(Pidfd::open(Pid::current()).and_then(|pidfd| pidfd.namespace()))
}

/// On Linux the text of a namespace's link and its inode have the same number. On gVisor only the
/// text is the same for every process.
fn number_of(link: &str) -> io::Result<u64> {
    let text = optional(fs::read_link(link))?;
    match text.and_then(|text| number_in_link(&text, "pid")) {
        Some(number) => Ok(number),
        None => Ok(fs::metadata(link)?.ino()),
    }
}
