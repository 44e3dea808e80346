//! xnu's `struct proc`, read from Linux's `/proc`.

use std::collections::BTreeSet;
use std::io::Read;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, io};

use linux::{CLOCK_BOOTTIME, CLOCK_REALTIME, ENOENT, ESRCH, c_int, c_void, timeval};

use crate::{Result, errno_of};

const PF_EXITING: u64 = 0x4;
const PF_FORKNOEXEC: u64 = 0x40;
const PF_KTHREAD: u64 = 0x20_0000;

/// What a process records of its parent.
#[derive(Clone, Copy, Default)]
pub struct Parent {
    /// `p_puniqueid`
    pub unique: u64,
    /// `p_orig_ppidversion`
    pub version: u32,
}

/// What xnu keeps of a process that has exited, and Linux does not.
pub struct Exit {
    /// All of the argument of `exit`.
    pub code: i32,
    /// Its own largest size in bytes.
    pub peak: u64,
}

pub struct Process {
    pub pid: i32,
    pub name: Vec<u8>,
    pub parent: i32,
    pub group: i32,
    pub running: bool,
    pub stopped: bool,
    /// From `proc_prepareexit` on. Its descriptors are closed later, in `proc_exit`.
    pub exiting: bool,
    /// From the end of `proc_exit` on.
    pub zombie: bool,
    pub in_exec: bool,
    pub has_run_exec: bool,
    /// The lowest bit is for signal 1.
    pub ignored: u32,
    /// User and system time, and then those of its reaped children, in hundredths of a second.
    pub times: [u64; 4],
    ticks: u64,
    /// Its address differs after each exec.
    stack: u64,
}

impl Process {
    /// As `proc_find_zombref`: any process, until it is reaped. A thread has no PID in xnu.
    pub fn find_any(pid: i32) -> Result<Self> {
        let stat = read(pid, "stat")?;
        let open = stat.iter().position(|byte| *byte == b'(').ok_or(ESRCH)?;
        let close = stat.iter().rposition(|byte| *byte == b')').ok_or(ESRCH)?;
        let rest = String::from_utf8_lossy(&stat[close + 2..]);
        let fields = Vec::from_iter(rest.split(' '));
        // The numbers are those of proc_pid_stat(5).
        let field = |number: usize| fields[number - 3].parse::<u64>().unwrap_or(0);
        let (state, is_alone, is_thread) = (fields[0], field(20) <= 1, fields[38 - 3] == "-1");
        if is_thread || state == "X" || field(9) & PF_KTHREAD != 0 {
            return Err(ESRCH);
        }
        Ok(Self {
            pid,
            name: stat[open + 1..close].into(),
            parent: field(4) as i32,
            group: field(5) as i32,
            running: state == "R",
            stopped: matches!(state, "T" | "t"),
            exiting: is_alone && field(9) & PF_EXITING != 0,
            zombie: is_alone && state == "Z",
            in_exec: state != "Z" && field(26) == 0,
            has_run_exec: field(9) & PF_FORKNOEXEC == 0,
            ignored: field(33) as u32,
            times: [14, 15, 16, 17].map(field),
            ticks: field(22),
            stack: field(28),
        })
    }

    /// As `proc_find`, which misses a process once `proc_prepareexit` has marked it.
    pub fn find(pid: i32) -> Result<Self> {
        Some(Self::find_any(pid)?).filter(|process| !process.exiting).ok_or(ESRCH)
    }

    /// `proc_iterate` over the lists `allproc` and `zombproc`. Reading `/proc` is far slower than
    /// xnu, so if a process has vanished meanwhile, those that were born meanwhile are read too.
    pub fn all<T>(read: impl Fn(Self) -> Result<T>) -> Result<Vec<T>> {
        let (mut all, mut seen) = (Vec::new(), BTreeSet::new());
        for _ in 0..8 {
            let new = Vec::from_iter(Self::pids()?.into_iter().filter(|pid| seen.insert(*pid)));
            let (count, found) = (all.len() + new.len(), new.into_iter().map(Self::find_any));
            all.extend(found.map(|it| read(it?)).filter(|it| !matches!(it, Err(ESRCH))));
            if all.len() == count {
                break;
            }
        }
        all.into_iter().collect()
    }

    /// As of one moment, or nearly. Linux's own threads are among them, and `find_any` finds none.
    pub fn pids() -> Result<Vec<i32>> {
        let names = fs::read_dir("/proc").map_err(errno_of)?.flatten();
        Ok(names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }

    /// The first number on each of those lines of `/proc/PID/status`, or 0.
    pub fn status<const N: usize>(&self, lines: [&str; N]) -> Result<[u32; N]> {
        let status = read(self.pid, "status")?;
        let status = String::from_utf8_lossy(&status);
        Ok(lines.map(|line| {
            let words = status.lines().find_map(|each| each.strip_prefix(line));
            words.and_then(|it| it.split_whitespace().next()?.parse().ok()).unwrap_or(0)
        }))
    }

    /// `CHECK_SAME_USER` in `proc_security_policy`, which root always passes.
    pub fn is_same_user(&self) -> Result<bool> {
        let user = unsafe { linux::geteuid() };
        Ok(user == 0 || [user] == self.status(["Uid:"])?)
    }

    /// `p_start`, which `forkproc` sets to the time of day. Here it has only Linux's 10 ms.
    pub fn start(&self) -> Duration {
        let stepped_at = env::var("XNU_CLOCK_STEP").ok().and_then(|pid| pid.parse().ok());
        let step = if stepped_at.is_some_and(|first| self.pid >= first) { 3600 } else { 0 };
        boot_time() + Duration::from_millis(self.ticks * 10) - Duration::from_secs(step)
    }

    /// `p_uniqueid`, which `forkproc` counts up. Within one clock tick the PIDs give the order, and
    /// the pidfd's inode (from Linux 6.9 on) tells apart two that a test has given the same PID.
    pub fn unique(&self) -> Result<u64> {
        let inode = fs::File::from(pidfd(self.pid)?).metadata().map_err(errno_of)?.ino();
        Ok((self.ticks << 38) | ((self.pid as u64) << 16) | (inode & 0xffff))
    }

    /// `p_idversion`, which `forkproc` and `exec_mach_imgact` each renew. A zombie keeps its last.
    pub fn version(&self) -> Result<u32> {
        let mixed = (self.unique()? ^ self.stack).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let noted = if self.exiting { self.noted() } else { None };
        Ok(noted.map_or((mixed >> 32) as u32, |(version, _)| version))
    }

    /// As ../../preload has noted it. Without a note it is the present parent.
    pub fn recorded_parent(&self) -> Result<Parent> {
        self.noted().map_or_else(|| self.present_parent(), |(_, parent)| Ok(parent))
    }

    /// The process that is its parent now.
    pub fn present_parent(&self) -> Result<Parent> {
        match Self::find_any(self.parent).and_then(|parent| parent.as_parent()) {
            Err(ESRCH) => Ok(Parent::default()),
            found => found,
        }
    }

    pub fn as_parent(&self) -> Result<Parent> {
        Ok(Parent { unique: self.unique()?, version: self.version()? })
    }

    /// Notes its own version too. The note is a symbolic link, which is never seen half written.
    pub fn note_parent(&self, Parent { unique, version }: Parent) -> Option<()> {
        let (note, text) = (self.note()?, format!("{} {unique} {version}", self.version().ok()?));
        let draft = note.with_extension("new");
        symlink(text, &draft).and_then(|()| fs::rename(draft, note)).ok()
    }

    fn noted(&self) -> Option<(u32, Parent)> {
        let text = fs::read_link(self.note()?).ok()?;
        let mut numbers = text.to_str()?.split(' ').flat_map(str::parse::<u64>);
        let (own, unique, version) = (numbers.next()?, numbers.next()?, numbers.next()?);
        Some((own as u32, Parent { unique, version: version as u32 }))
    }

    /// For the process itself, as it exits.
    pub fn note_exit(&self, code: i32) -> Option<()> {
        let [kibibytes] = self.status(["VmHWM:"]).ok()?;
        symlink(format!("{code} {kibibytes}"), self.note()?.with_extension("exit")).ok()
    }

    pub fn noted_exit(&self) -> Option<Exit> {
        let text = fs::read_link(self.note()?.with_extension("exit")).ok()?;
        let (code, kibibytes) = text.to_str()?.split_once(' ')?;
        Some(Exit { code: code.parse().ok()?, peak: kibibytes.parse::<u64>().ok()? * 1024 })
    }

    /// Tests that run side by side, each in a PID namespace of its own, can have the same numbers.
    fn note(&self) -> Option<PathBuf> {
        let name = format!("{}-{}", namespace(), self.unique().ok()?);
        Some(PathBuf::from(env::var_os("XNU_PARENTS")?).join(name))
    }
}

pub fn read(pid: i32, file: &str) -> Result<Vec<u8>> {
    // With room from the start, most files take one read.
    let mut bytes = Vec::with_capacity(4096);
    let file = fs::File::open(format!("/proc/{pid}/{file}")).map_err(lost)?;
    file.take(u64::MAX).read_to_end(&mut bytes).map_err(lost)?;
    Ok(bytes)
}

pub fn pidfd(pid: i32) -> Result<OwnedFd> {
    match unsafe { linux::syscall(linux::SYS_pidfd_open, pid, 0) } {
        -1 => Err(lost(io::Error::last_os_error())),
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd as c_int) }),
    }
}

/// Linux has several errors for a process that has just been reaped.
fn lost(error: io::Error) -> c_int {
    match errno_of(error) {
        ENOENT | linux::EINVAL => ESRCH,
        other => other,
    }
}

fn clock(id: linux::clockid_t) -> Duration {
    let mut now = linux::timespec { tv_sec: 0, tv_nsec: 0 };
    unsafe { linux::clock_gettime(id, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

fn namespace() -> u64 {
    fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino())
}

/// Within a millisecond of Linux's `btime`, so that a start is the one that psutil gives. It differs
/// between PID namespaces, or two tests could have the same PID and start, and so the same socket.
fn boot_time() -> Duration {
    // A delay between the two readings can only raise the difference.
    let read = |_| {
        let uptime = clock(CLOCK_BOOTTIME);
        (clock(CLOCK_REALTIME) - uptime).as_secs()
    };
    Duration::new((0..3).map(read).min().unwrap_or(0), (namespace() % 400) as u32 * 1000)
}

/// As `microtime`, on the same clock as `Process::start`.
pub unsafe fn gettimeofday(time: *mut timeval, _zone: *mut c_void) -> c_int {
    let now = boot_time() + clock(CLOCK_BOOTTIME);
    unsafe { *time = timeval { tv_sec: now.as_secs() as _, tv_usec: now.subsec_micros() as _ } };
    0
}
