//! Searching other processes' environments.

use std::fs::{self, File};
use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use super::proc::{self, optional};
use crate::model::pid::Pid;
use crate::model::record::LONGEST_TEXT;

pub fn all_pids() -> io::Result<Vec<Pid>> {
    proc::verify()?;
    let mut pids = Vec::new();
    for entry in fs::read_dir("/proc")? {
        pids.extend(entry?.file_name().to_str().and_then(proc::parse_pid));
    }
    Ok(pids)
}

/// `None` also if the process is another user's, or its environment cannot be read. Call it after
/// `all_pids`, which verifies that `/proc` is ours.
pub fn variable(pid: Pid, name: &str) -> io::Result<Option<Vec<u8>>> {
    let needle = format!("\0{name}=");
    let read = |path: &str| optional(search(File::open(path), needle.as_bytes()));
    let path = format!("/proc/{pid}/environ");
    let mut found = read(&path)?;
    if is_blank(&found) {
        match optional(proc::stat(pid, pid))? {
            // The main thread has ended, and only the other threads still show the environment.
            Some(stat) if stat.state == b'Z' => {
                for thread in optional(proc::threads(pid))?.unwrap_or_default() {
                    if is_blank(&found) {
                        found = read(&format!("/proc/{pid}/task/{thread}/environ"))?;
                    }
                }
            }
            Some(stat) if found.is_some() => {
                if stat.in_exec {
                    await_exec(pid)?;
                }
                found = read(&path)?;
            }
            _ => {}
        }
    }
    match found {
        Some(Found::Value(value)) if is_our_users(pid)? => Ok(Some(value)),
        _ => Ok(None),
    }
}

enum Found {
    Value(Vec<u8>),
    Nothing,
    /// There is no variable at all.
    Empty,
}

fn is_blank(found: &Option<Found>) -> bool {
    matches!(found, None | Some(Found::Empty))
}

/// Reads in pieces, so that a huge environment takes no more memory than a small one.
fn search(file: io::Result<File>, needle: &[u8]) -> io::Result<Found> {
    const PIECE: usize = 4 * LONGEST_TEXT;
    let mut file = file?;
    // The NUL in front makes the first variable look like the others.
    let (mut buffer, mut kept) = ([0; PIECE], 1);
    loop {
        // `/proc` fills the buffer unless the environment ends first.
        let length = kept + file.read(&mut buffer[kept..])?;
        if let Some(at) = memchr::memmem::find(&buffer[..length], needle) {
            let rest = buffer[at + needle.len()..length].chain(file).take(LONGEST_TEXT as u64);
            let mut value = Vec::new();
            io::BufRead::read_until(&mut io::BufReader::new(rest), 0, &mut value)?;
            value.pop_if(|last| *last == 0);
            return Ok(Found::Value(value));
        }
        if length < PIECE {
            return Ok(if length == 1 { Found::Empty } else { Found::Nothing });
        }
        // The name may straddle two pieces.
        kept = needle.len();
        buffer.copy_within(PIECE - kept.., 0);
    }
}

/// A spawn returns before its exec is complete, and until then the environment reads as empty.
fn await_exec(pid: Pid) -> io::Result<()> {
    for patience in (0..10).map(|step| Duration::from_micros(250 << step)) {
        if !optional(proc::stat(pid, pid))?.is_some_and(|stat| stat.in_exec) {
            break;
        }
        thread::sleep(patience);
    }
    Ok(())
}

/// Root can read every environment. The owner of `/proc/PID` would not do for this, as it is root
/// for a process that has changed its user.
fn is_our_users(pid: Pid) -> io::Result<bool> {
    let status = optional(proc::read(pid, pid, "status"))?.unwrap_or_default();
    let ids = proc::status_field(&status, "Uid:").unwrap_or_default();
    let real = ids.split_whitespace().next().and_then(|id| id.parse().ok());
    Ok(real == Some(rustix::process::getuid().as_raw()))
}
