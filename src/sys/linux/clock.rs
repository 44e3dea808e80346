//! The clock that starts are measured on, and what a time namespace does to it.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::thread;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::proc;
use crate::model::facts::TICK;
use crate::sys::{Doubt, PerProcess};

const INITIAL_TIME_NAMESPACE: u64 = 0xEFFF_FFFA;

/// The numbers on the line of the file that begins with `name`.
fn line_of(path: &str, name: &str) -> io::Result<Vec<i64>> {
    let text = fs::read_to_string(path)?;
    let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    line.split_whitespace()
        .map(|word| word.parse::<i64>().map_err(|error| Doubt::Malformed.because(error)))
        .collect()
}

/// `btime` in `/proc/stat`, read on every call because a clock step moves it. procfs's
/// `boot_time_secs` caches the value, and its `KernelStats` fails if any other line is missing.
pub fn boot_time() -> io::Result<u64> {
    let seconds = line_of("/proc/stat", "btime ")?.first().and_then(|n| u64::try_from(*n).ok());
    seconds.ok_or_else(|| Doubt::Malformed.because("/proc/stat has no btime"))
}

fn read_offset() -> io::Result<Option<i64>> {
    let namespace = |pid: i32, name: &str| {
        proc::optional(fs::metadata(format!("/proc/{pid}/ns/{name}")).map(|link| link.ino()))
    };
    let this_thread = nix::unistd::gettid().as_raw();
    let ours = namespace(this_thread, "time")?;
    if ours.is_none_or(|ours| ours == INITIAL_TIME_NAMESPACE) {
        return Ok(Some(0));
    }
    // `timens_offsets` describes the time namespace of a process's children, which after `unshare`
    // is not its own. So look for a process whose children's namespace is ours.
    for pid in [this_thread, nix::unistd::getppid().as_raw()] {
        if namespace(pid, "time_for_children")? == ours
            && let [seconds, nanos] =
                line_of(&format!("/proc/{pid}/timens_offsets"), "boottime")?[..]
        {
            return Ok(Some(seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos)));
        }
    }
    Ok(None)
}

/// The offset, cached. Call it only after `proc::open` has succeeded: it trusts `/proc`.
fn known_offset() -> io::Result<Option<i64>> {
    static OFFSET: PerProcess<Option<i64>> = PerProcess::new();
    OFFSET.get_or_try(read_offset).copied()
}

pub fn clock_offset() -> io::Result<i64> {
    known_offset()?
        .ok_or_else(|| Doubt::Refusal.because("the time namespace's offset cannot be read"))
}

/// Takes the offset out of a start in `/proc`. The kernel adds it modulo 2^64, and so do we.
pub fn start_of(ticks: u64) -> io::Result<Option<u64>> {
    let shown = ticks.wrapping_mul(TICK) as i64;
    Ok(known_offset()?.map(|offset| shown.wrapping_sub(offset).max(0) as u64))
}

pub fn start_clock() -> u64 {
    let shown = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    (shown.as_nanos() as u64).saturating_add_signed(clock_offset().unwrap_or(0).saturating_neg())
}

/// Sleeps until the clock tick of `start` is over, so that no new process can get the same start.
pub fn outlast_start(start: u64) {
    let left = start.saturating_add(TICK).saturating_sub(start_clock());
    thread::sleep(Duration::from_nanos(left.min(TICK)));
}
