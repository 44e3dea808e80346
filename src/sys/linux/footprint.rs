//! A process's memory, for `max_memory`.
//!
//! procfs is not used here: its `Status` fails on a name that is not UTF-8, and parses 60 fields.
#![allow(unsafe_code)]

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use nix::errno::Errno;

use super::proc;
use crate::model::memory::Footprint;
use crate::model::pid::Pid;
use crate::sys::Doubt;

/// Fails where memory cannot be measured: without `/proc`, before Linux 5.3, and in gVisor.
pub fn probe() -> io::Result<()> {
    let own = Pid::current();
    let rollup = proc::optional(proc::read(own, own, "smaps_rollup"))?.unwrap_or_default();
    if size(&rollup, "Pss_Anon:").is_none() {
        let cause = "memory cannot be measured here: /proc/self/smaps_rollup shows no Pss_Anon";
        return Err(io::Error::new(ErrorKind::Unsupported, cause));
    }
    resident(own).map(drop)
}

/// The bytes of anonymous and shared memory that it maps, whoever else maps them.
pub fn resident(pid: Pid) -> io::Result<u64> {
    let status = Status::read(pid)?;
    Ok(status.anonymous + status.shared)
}

/// The processor time of all its threads.
pub fn processor_time(pid: Pid) -> io::Result<Duration> {
    // The clock that `clock_getcpuclockid` names, without that function's extra system call.
    const CPUCLOCK_SCHED: libc::clockid_t = 2;
    let clock = (!pid.get() << 3) | CPUCLOCK_SCHED;
    // SAFETY: all zeros is a valid `timespec`, and the call writes one.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        Errno::result(libc::clock_gettime(clock, &mut time))?;
        time
    };
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// The kernel walks the process's page tables for this, which takes about 14 ms for each GB.
pub fn measure(pid: Pid) -> io::Result<Footprint> {
    // A process stops being forked and stops using its parent's memory, but never starts. So these
    // two are read first, and the sizes that follow are never older.
    let before = Stat::read(pid)?;
    if before.is_forked && before.parent.is_some_and(|parent| is_one_address_space(pid, parent)) {
        return Ok(Footprint::default());
    }
    let status = Status::read(pid)?;
    let sizes = match proc::read(pid, status.thread, "smaps_rollup") {
        Ok(rollup) => divided(&rollup).ok_or_else(|| malformed("smaps_rollup"))?,
        // It is not dumpable, or is another user's.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Footprint {
            anonymous: status.anonymous,
            shared: status.shared,
            is_hidden: true,
            ..Footprint::default()
        },
        Err(error) => return Err(error),
    };
    Ok(Footprint {
        is_forked: before.is_forked,
        faulted_before: before.faulted,
        faulted_after: Stat::read(pid)?.faulted,
        ..sizes
    })
}

fn divided(rollup: &[u8]) -> Option<Footprint> {
    let share = size(rollup, "Pss_Anon:")?;
    let freed = size(rollup, "LazyFree:")?;
    // A page that others map too adds at most half of itself to the share.
    let private = (2 * share).saturating_sub(size(rollup, "Anonymous:")?);
    Some(Footprint {
        anonymous: share.saturating_sub(freed),
        private: private.saturating_sub(freed),
        shared: size(rollup, "Pss_Shmem:")?,
        ..Footprint::default()
    })
}

/// True for a child between `vfork` and exec, which shows all of its parent's memory as its own.
fn is_one_address_space(child: Pid, parent: Pid) -> bool {
    let Ok(before) = Status::read(parent) else { return false };
    if let Some(is_same) = compare_address_spaces(child, before.thread) {
        return is_same;
    }
    // Docker refuses the comparison. A child of a real `fork` starts with no file's pages mapped,
    // so these two counters all but always tell it from its parent.
    let (Ok(own), Ok(after)) = (Status::read(child), Status::read(parent)) else { return false };
    let files = before.files.min(after.files)..=before.files.max(after.files);
    (before.peak..=after.peak).contains(&own.peak) && files.contains(&own.files)
}

/// `None` if the kernel will not say.
fn compare_address_spaces(one: Pid, other: Pid) -> Option<bool> {
    const KCMP_VM: libc::c_int = 1;
    // Android kills an app that makes a system call outside its list.
    if cfg!(target_os = "android") {
        return None;
    }
    // SAFETY: no memory is passed. nix and rustix have no `kcmp`.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, one.get(), other.get(), KCMP_VM, 0, 0) };
    (order >= 0).then_some(order == 0)
}

/// Sizes in bytes from a `status` file.
struct Status {
    /// Whose file it was.
    thread: Pid,
    anonymous: u64,
    shared: u64,
    files: u64,
    /// The largest that its address space has been.
    peak: u64,
}

impl Status {
    fn read(pid: Pid) -> io::Result<Self> {
        if let Some(status) = Self::parse(pid, &proc::read(pid, pid, "status")?) {
            return Ok(status);
        }
        // A main thread that has ended shows no memory, though the other threads still use it.
        for thread in proc::threads(pid)? {
            let text = proc::read(pid, thread, "status").unwrap_or_default();
            if let Some(status) = Self::parse(thread, &text) {
                return Ok(status);
            }
        }
        Err(malformed("status"))
    }

    fn parse(thread: Pid, text: &[u8]) -> Option<Self> {
        Some(Self {
            thread,
            anonymous: size(text, "RssAnon:")?,
            shared: size(text, "RssShmem:")?,
            files: size(text, "RssFile:")?,
            peak: size(text, "VmPeak:")?,
        })
    }
}

/// From the `stat` file of the whole process, which adds up the page faults of its threads.
#[derive(Debug, PartialEq, Eq)]
struct Stat {
    parent: Option<Pid>,
    is_forked: bool,
    /// A page for each page fault, in bytes.
    faulted: u64,
}

impl Stat {
    fn read(pid: Pid) -> io::Result<Self> {
        let mut line = [0; 512];
        let length = proc::open(&format!("/proc/{pid}/stat"))?.read(&mut line)?;
        // SAFETY: the call takes no pointer.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
        Self::parse(&line[..length], page as u64).ok_or_else(|| malformed("stat"))
    }

    fn parse(line: &[u8], page: u64) -> Option<Self> {
        const PF_FORKNOEXEC: u64 = 0x40;
        // The name may hold any byte, but no later field holds a parenthesis.
        let name_end = line.iter().rposition(|byte| *byte == b')')?;
        let fields = str::from_utf8(&line[name_end..]).ok()?;
        // The numbers are those of proc_pid_stat(5).
        let field = |number: usize| fields.split(' ').nth(number - 2)?.parse::<u64>().ok();
        Some(Self {
            parent: Pid::new(field(4)?),
            is_forked: field(9)? & PF_FORKNOEXEC != 0,
            faulted: (field(10)? + field(12)?) * page,
        })
    }
}

/// The bytes in a line such as `RssAnon:   120 kB`.
fn size(text: &[u8], name: &str) -> Option<u64> {
    let kibibytes: u64 = proc::status_field(text, name)?.strip_suffix(" kB")?.parse().ok()?;
    Some(kibibytes * 1024)
}

fn malformed(file: &str) -> io::Error {
    Doubt::Malformed.because(format!("its {file} file shows no memory"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollup_leaves_out_files_and_lazily_freed_pages() {
        let rollup = b"Rss:  900 kB\nPss:  700 kB\nPss_Anon:  300 kB\nPss_File:  360 kB\n\
            Pss_Shmem:  40 kB\nAnonymous:  400 kB\nLazyFree:  50 kB\n";
        let Footprint { anonymous, private, shared, .. } = divided(rollup).unwrap();
        assert_eq!([anonymous, private, shared], [250 << 10, 150 << 10, 40 << 10]);
        assert_eq!(divided(b"Rss:  900 kB\nPss:  700 kB\n"), None);
    }

    #[test]
    fn any_name_leaves_the_fields_of_stat_in_place() {
        let stat = Stat { parent: Pid::new(4), is_forked: true, faulted: 2200 };
        assert_eq!(Stat::parse(b"1 () Z \xff) S 4 5 6 7 -1 64 10 11 12 13", 100), Some(stat));
        assert_eq!(Stat::parse(b"1 (cut) S 4 5", 100), None);
    }
}
