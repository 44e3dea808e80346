//! A PID file that is never stale: a kernel lock in `PATH.lock` decides who holds it.
//!
//! docs/crashes.md specifies both files.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use crate::model::pid::Pid;
use crate::model::record::{LONGEST_TEXT, Record, Value};
use crate::model::verdict::{Reason, Verdict};
use crate::process::Process;
use crate::process::error::Error;
use crate::process::identity::{Detail, process_marker};
use crate::process::wait::Deadline;
use crate::sys::{Doubt, LockFile, outwait_readers};

// Two bytes of the lock file are locked. They lie far beyond its text, which a lock on Windows would
// keep others from reading, and apart, since the kernel would merge neighbouring locks.
/// Whoever locks this byte holds the PID file.
const HELD: u64 = 1 << 30;
/// The holder locks this byte once it has written its marker. Until then the text is an older one.
const RECORDED: u64 = HELD + 2;

/// How long `holder` waits for a lock to be freed whose recorded holder has just ended.
const EXIT_PATIENCE: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub enum PidFileError {
    /// The PID is `None` for a holder in another container, or one that is not recorded yet.
    #[error("{} is held by {}.", path.display(), pid.map_or("another process".into(), |pid| format!("process {pid}")))]
    Taken { path: PathBuf, pid: Option<Pid> },
    #[error("{}: {source}. {}", path.display(), remedy(source))]
    File { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Process(#[from] Error),
}

fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => "Create its folder first.",
        ErrorKind::PermissionDenied => {
            "Run as the user who owns it, or choose a path in a folder that this user can write to."
        }
        ErrorKind::ReadOnlyFilesystem => "Choose a path in a folder that can be written to.",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "Free some space.",
        ErrorKind::InvalidInput => "Remove it, or choose another path.",
        ErrorKind::Unsupported => "Choose a path on a local file system.",
        _ => "Choose another path if this lasts.",
    }
}

/// For `map_err`.
fn at(path: &Path) -> impl Fn(io::Error) -> PidFileError {
    move |source| PidFileError::File { path: path.into(), source }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The lock file's path, unless it or the PID file exists and is no regular file.
fn lock_path(path: &Path) -> Result<PathBuf, PidFileError> {
    let lock = with_suffix(path, ".lock");
    for file in [path, &lock] {
        if file.file_name().is_none() || fs::symlink_metadata(file).is_ok_and(|it| !it.is_file()) {
            let why = "it is not a regular file, but a link, a folder, a FIFO or a device";
            return Err(at(file)(io::Error::new(ErrorKind::InvalidInput, why)));
        }
    }
    Ok(lock)
}

fn without_locks(error: io::Error) -> io::Error {
    io::Error::new(ErrorKind::Unsupported, format!("its file system refuses locks: {error}"))
}

/// This process, after the one that its caller knows it by if that is another.
fn own_processes() -> Vec<Pid> {
    #[cfg(windows)]
    if let Some(front) = crate::sys::front() {
        return vec![front.pid, Pid::current()];
    }
    vec![Pid::current()]
}

/// Dropping it closes the lock file, and leaves the PID file as a crash would.
pub struct HeldPidFile {
    path: PathBuf,
    lock: LockFile,
}

impl HeldPidFile {
    /// Never waits.
    pub fn acquire(path: &Path) -> Result<Self, PidFileError> {
        let lock_path = lock_path(path)?;
        let taken = |holder: Result<Option<Process>, _>| {
            let pid = holder.ok().flatten().map(|holder| holder.pid());
            PidFileError::Taken { path: path.into(), pid }
        };
        let mut lock = LockFile::open(&lock_path, true).map_err(|error| {
            // The holder may be another user, whose lock file we can read and not write.
            match look(&lock_path) {
                Ok(None) | Err(PidFileError::File { .. }) => at(&lock_path)(error),
                holder => taken(holder),
            }
        })?;
        if !lock.lock(HELD).map_err(without_locks).map_err(at(&lock_path))? {
            return Err(taken(look(&lock_path)));
        }
        let mut held = Self { path: path.into(), lock };
        let result = held.record(&lock_path);
        if result.is_err() {
            held.unlock();
        }
        result.map(|()| held)
    }

    fn record(&mut self, lock_path: &Path) -> Result<(), PidFileError> {
        self.lock.file().set_len(0).map_err(at(lock_path))?;
        let holders = own_processes();
        holders.iter().try_for_each(|pid| self.add_holder(*pid))?;
        self.lock.lock(RECORDED).map_err(at(lock_path))?;
        // The PID file is renamed into place, so it is never seen half written. Only the holder
        // uses the draft's name, and one that a crash has left is replaced.
        let draft = with_suffix(lock_path, ".new");
        let _ = fs::remove_file(&draft);
        let written = File::create_new(&draft)
            .and_then(|mut file| file.write_all(format!("{}\n", holders[0]).as_bytes()))
            .and_then(|()| outwait_readers(|| fs::rename(&draft, &self.path)));
        written.inspect_err(|_| drop(fs::remove_file(&draft))).map_err(at(&self.path))
    }

    /// Records another process that shares the lock, and is the holder once those before it end.
    pub fn add_holder(&self, pid: Pid) -> Result<(), PidFileError> {
        let line = format!("{}\n", process_marker(pid)?);
        self.lock.file().write_all(line.as_bytes()).map_err(at(&with_suffix(&self.path, ".lock")))
    }

    /// Makes children that are forked from now on share the lock, until they call exec.
    #[cfg(unix)]
    pub fn share(&mut self) {
        self.lock.share();
    }

    /// Does nothing in a forked child.
    pub fn release(self) {
        // If other code has closed the lock file, the PID file may be another holder's by now.
        let is_us = |holder: Option<Process>| holder.is_some_and(|it| it.pid() == Pid::current());
        if self.lock.is_open() || look(&with_suffix(&self.path, ".lock")).is_ok_and(is_us) {
            let _ = outwait_readers(|| fs::remove_file(&self.path));
        }
        self.unlock();
    }

    fn unlock(&self) {
        [RECORDED, HELD].into_iter().for_each(|byte| self.lock.unlock(byte));
    }
}

/// The pinned holder. It creates nothing, and takes no lock that a starter would lose to.
pub fn holder(path: &Path) -> Result<Option<Process>, PidFileError> {
    let (lock_path, limit) = (lock_path(path)?, Deadline::after(EXIT_PATIENCE));
    loop {
        match look(&lock_path) {
            Err(PidFileError::Process(Error::Unverified(verdict)))
                if verdict.pid.is_none() && !limit.has_passed() =>
            {
                thread::sleep(Duration::from_millis(2));
            }
            result => return result,
        }
    }
}

/// The verdict on a PID file that nobody holds.
pub const NOT_HELD: Verdict = Verdict { pid: None, reason: Reason::Exited, cause: None };

/// The verdict on the holder. The lock is a witness for one in another container.
pub fn check(path: &Path) -> Verdict {
    match holder(path) {
        Ok(holder) => holder.map_or(NOT_HELD, |it| Verdict::new(it.pid(), Ok(Reason::Match))),
        Err(PidFileError::Process(Error::Unverified(verdict))) => match verdict.reason {
            Reason::OtherNamespace | Reason::OtherSystem => {
                Verdict { reason: Reason::WitnessHeld, ..verdict }
            }
            _ => verdict,
        },
        Err(error) => {
            Verdict { reason: Reason::Unreadable, cause: Some(io::Error::other(error)), ..NOT_HELD }
        }
    }
}

/// One look at the lock file. If it is locked and names no process that may be alive, the verdict
/// has no PID: the holder is just ending or changing, or the text was damaged.
fn look(lock_path: &Path) -> Result<Option<Process>, PidFileError> {
    let lock = match LockFile::open(lock_path, false) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(at(lock_path))?,
    };
    if !lock.is_locked(RECORDED).map_err(without_locks).map_err(at(lock_path))? {
        return Ok(None);
    }
    let mut text = Vec::new();
    lock.file().take(LONGEST_TEXT as u64).read_to_end(&mut text).map_err(at(lock_path))?;
    for marker in
        String::from_utf8_lossy(&text).lines().filter_map(|line| Value::from(line).marker())
    {
        match Process::from_record(marker.pid, Record::Marker(marker), Detail::Full) {
            // The lock is held, so this is no earlier boot but a machine with the same id.
            Err(Error::Gone(verdict)) if verdict.reason == Reason::Rebooted => {
                return Err(Error::from(Verdict::new(marker.pid, Ok(Reason::OtherSystem))).into());
            }
            Err(Error::Gone(_)) => {}
            found => return Ok(Some(found?)),
        }
    }
    let why = format!("{} is locked, but names no live process", lock_path.display());
    let cause = Some(Doubt::Malformed.because(why));
    Err(Error::from(Verdict { pid: None, reason: Reason::Unreadable, cause }).into())
}
