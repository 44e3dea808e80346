//! Reading `/proc` only where it describes our own PID namespace.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use procfs::ProcError;
use rustix::fs::Dir;

use crate::model::pid::Pid;
use crate::sys::parse::stat::{self, Stat};
use crate::sys::{Doubt, PerProcess};

/// Turns every error but a shortage into `None`: the system does not have the thing, or hides it.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if Doubt::of(&error) == Doubt::Shortage => Err(error),
        result => Ok(result.ok()),
    }
}

pub fn io_error(error: ProcError) -> io::Error {
    match error {
        ProcError::Io(error, _) => error,
        ProcError::PermissionDenied(_) | ProcError::NotFound(_) => Doubt::Refusal.because(error),
        other => Doubt::Malformed.because(other),
    }
}

/// A line of a `status` file. procfs's parser fails on a process name that is not UTF-8.
pub fn status_field<'a>(status: &'a [u8], name: &str) -> Option<&'a str> {
    let mut lines = status.split(|byte| *byte == b'\n');
    Some(str::from_utf8(lines.find_map(|line| line.strip_prefix(name.as_bytes()))?).ok()?.trim())
}

/// Fails if `/proc` is missing, or mounted from another PID namespace.
pub fn verify() -> io::Result<()> {
    let status = optional(File::open("/proc/self/status").and_then(whole))?.unwrap_or_default();
    // NSpid has one number for each namespace from that of /proc down to ours.
    let shown = status_field(&status, "NSpid:").or_else(|| status_field(&status, "Pid:"));
    if shown.and_then(parse_pid) == Some(Pid::current()) {
        return Ok(());
    }
    Err(Doubt::Refusal.because("/proc is not mounted, or is that of another PID namespace"))
}

/// Opens a path under `/proc/PID`, and fails unless that `/proc` is of our PID namespace.
/// Each mount of `/proc` has its own device number, so a mount is verified only once.
pub fn open(path: &str) -> io::Result<File> {
    static VERIFIED: PerProcess<AtomicU64> = PerProcess::new();
    // These two make the C library's calls. rustix's are older ones, which a sandbox may not list.
    let file = File::open(path)?;
    let Some(shown) = optional(nix::sys::stat::fstat(&file).map_err(io::Error::from))? else {
        return verify().map(|()| file);
    };
    #[allow(clippy::useless_conversion, reason = "it has 32 bits on some targets")]
    let device = u64::from(shown.st_dev);
    if VERIFIED.get().load(Ordering::Relaxed) != device {
        verify()?;
        VERIFIED.get().store(device, Ordering::Relaxed);
    }
    Ok(file)
}

/// Reads a file of one of a process's threads.
pub fn read(pid: Pid, thread: Pid, name: &str) -> io::Result<Vec<u8>> {
    whole(open(&format!("/proc/{pid}/task/{thread}/{name}"))?)
}

/// With fewer system calls than `fs::read`, which goes by the size that `/proc` reports as 0.
pub fn whole(file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    // `take` keeps `read_to_end` from asking for the size.
    file.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn stat(pid: Pid, thread: Pid) -> io::Result<Stat> {
    let mut line = [0; 1536];
    let length = open(&format!("/proc/{pid}/task/{thread}/stat"))?.read(&mut line)?;
    stat::parse(&line[..length])
        .ok_or_else(|| Doubt::Malformed.because("its stat file is malformed"))
}

pub fn threads(pid: Pid) -> io::Result<Vec<Pid>> {
    let mut threads = Vec::new();
    for entry in Dir::new(open(&format!("/proc/{pid}/task"))?)? {
        threads.extend(entry?.file_name().to_str().ok().and_then(parse_pid));
    }
    Ok(threads)
}

pub fn parse_pid(text: &str) -> Option<Pid> {
    Pid::new(text.parse::<i32>().ok()?)
}

/// The number in a link such as `pipe:[5]`, whose kind is `pipe`.
pub fn number_in_link(link: &Path, kind: &str) -> Option<u64> {
    link.to_str()?.strip_prefix(kind)?.strip_prefix(":[")?.strip_suffix(']')?.parse().ok()
}
