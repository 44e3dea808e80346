//! Finding out who holds a PID file. Nothing here creates a file, or takes a lock that a starter
//! would lose to.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::claim::Claim;
use super::{PidFileError, RECORDED, at, lock_path, shown, without_locks};
use super::{content, markers, open_existing};
use crate::model::foreign;
use crate::model::marker::Marker;
use crate::model::pid::Pid;
use crate::model::record::Record;
use crate::model::verdict::{Reason, Verdict};
use crate::process::Process;
use crate::process::error::Error;
use crate::process::identity::Detail;
use crate::sys::{self, Doubt, LockFile, unless_refused};

/// What is known about the holder of a PID file.
pub struct Finding {
    /// Gone means that nobody holds the file, and `no_marker` that it is another program's.
    pub verdict: Verdict,
    /// A sentence about the file.
    pub message: String,
    /// The pinned holder, if the reason is `match`.
    pub process: Option<Process>,
}

impl Finding {
    /// `predicate` goes on from the file's name.
    fn new(path: &Path, pid: Option<Pid>, reason: Reason, predicate: &str) -> Self {
        let message = format!("{} {predicate}.", shown(path));
        let cause = (reason == Reason::Unreadable).then(|| Doubt::Malformed.because(&*message));
        Self { verdict: Verdict { pid, reason, cause }, message, process: None }
    }

    fn held_by(path: &Path, process: Process) -> Self {
        let predicate = format!("is held by process {}", process.pid());
        let finding = Self::new(path, Some(process.pid()), Reason::Match, &predicate);
        Self { process: Some(process), ..finding }
    }

    /// Whether a holder that is just starting or ending would look like this.
    fn may_pass(&self) -> bool {
        let Verdict { pid, reason, .. } = self.verdict;
        reason == Reason::NoMarker || (reason == Reason::Unreadable && pid.is_none())
    }
}

/// The files and locks cannot be read in one step, so doubt is believed only once it has lasted for
/// a quarter of a second.
pub fn holder(path: &Path) -> Result<Finding, PidFileError> {
    let lock_path = lock_path(path)?;
    for _ in 0..50 {
        let found = look(path, &lock_path);
        let may_pass = match &found {
            Ok(finding) => finding.may_pass(),
            // A starter makes its new lock file readable just after it has created it.
            Err(PidFileError::File { source, .. }) => is_denied(source),
            Err(_) => false,
        };
        if !may_pass {
            return found;
        }
        thread::sleep(Duration::from_millis(5));
    }
    look(path, &lock_path)
}

/// One look at the lock file, the folder and the PID file, in that order.
pub(super) fn look(path: &Path, lock_path: &Path) -> Result<Finding, PidFileError> {
    let mut named = Vec::new();
    if let Some(lock) = open_existing(lock_path).map_err(at(lock_path))? {
        let is_held = lock.is_locked(RECORDED).map_err(without_locks(lock_path))?;
        named = markers(&lock).map_err(at(lock_path))?;
        if is_held {
            return Ok(by_marker(path, &named));
        }
        if let Some(finding) = by_anchor(path, &lock, &named).map_err(at(lock_path))? {
            return Ok(finding);
        }
    }
    if let Some(finding) = by_claim(path).map_err(at(path))? {
        return Ok(finding);
    }
    match by_pid_file(path, &named) {
        Err(error) if is_denied(&error) && !named.is_empty() => Ok(not_held(path)),
        finding => finding.map_err(at(path)),
    }
}

fn is_denied(error: &io::Error) -> bool {
    error.kind() == ErrorKind::PermissionDenied
}

fn not_held(path: &Path) -> Finding {
    Finding::new(path, None, Reason::Exited, "is not held by any process")
}

/// The lock file is locked, and its holder is the first process in it that is not gone.
fn by_marker(path: &Path, named: &[Marker]) -> Finding {
    for marker in named {
        let verdict = match Process::from_record(marker.pid, Record::Marker(*marker), Detail::Full)
        {
            Ok(process) => return Finding::held_by(path, process),
            // The lock is held, so this is no earlier boot but a machine with the same id.
            Err(Error::Gone(verdict)) if verdict.reason == Reason::Rebooted => {
                Verdict::new(marker.pid, Ok(Reason::OtherSystem))
            }
            Err(Error::Gone(_)) => continue,
            Err(Error::Unverified(verdict)) => verdict,
            Err(Error::System { pid, source }) => Verdict::new(pid, Err(source)),
        };
        let message = match verdict.reason {
            Reason::OtherNamespace => "in another container.".into(),
            Reason::OtherSystem => "on another system.".into(),
            _ => format!("that cannot be verified. {verdict}"),
        };
        let message = format!("{} is held by a process {message}", shown(path));
        return Finding { verdict, message, process: None };
    }
    Finding::new(path, None, Reason::Unreadable, "is held, but its lock file names no live process")
}

/// Finds a holder that has lost its locks by closing every descriptor, as it does on overlayfs. Its
/// memory still maps the lock file, until it releases the file or calls exec.
fn by_anchor(path: &Path, lock: &LockFile, named: &[Marker]) -> io::Result<Option<Finding>> {
    if !sys::loses_anchored_locks(lock.file()) {
        return Ok(None);
    }
    for marker in named {
        let process = match Process::from_record(marker.pid, Record::Marker(*marker), Detail::Full)
        {
            Ok(process) => process,
            Err(Error::System { source, .. }) => return Err(source),
            // A marker from another container must not block that container's next start.
            Err(Error::Gone(_) | Error::Unverified(_)) => continue,
        };
        match unless_refused(process.read(|pid| sys::has_anchor(pid, lock.file())))? {
            Some(Some(true)) => return Ok(Some(Finding::held_by(path, process))),
            // Its memory is hidden from us. A release would have removed the PID file.
            None if path.exists() => {
                let predicate = format!(
                    "may still be held by process {}, which took it and cannot be inspected. Stop \
                     that process, or delete the file if it has become another program",
                    marker.pid
                );
                return Ok(Some(Finding::new(path, None, Reason::Unreadable, &predicate)));
            }
            _ => {}
        }
    }
    Ok(None)
}

/// Finds a holder whose lock file has been deleted.
fn by_claim(path: &Path) -> io::Result<Option<Finding>> {
    let Some(claim) = Claim::open(path)? else { return Ok(None) };
    let Some(announcement) = claim.announcement()? else { return Ok(None) };
    let prove = |pid| {
        let process = Process::open(pid, Detail::Full).ok()?;
        let has_lock = process.read(|pid| claim.is_made_by(&announcement, pid)).ok()??;
        has_lock.then_some(process)
    };
    if let Some(process) = announcement.pid.and_then(prove) {
        return Ok(Some(Finding::held_by(path, process)));
    }
    let hint = announcement.pid.map(|pid| format!(" (perhaps {pid}, where that process runs)"));
    let predicate = format!(
        "is held, but its lock file was deleted, so the holder's PID{} cannot be verified. \
         Stop the holder by other means",
        hint.unwrap_or_default()
    );
    Ok(Some(Finding::new(path, None, Reason::Unreadable, &predicate)))
}

/// No process of ours holds the file, but another program may. `named` is what the lock file holds.
fn by_pid_file(path: &Path, named: &[Marker]) -> io::Result<Finding> {
    let Some(file) = open_existing(path)? else {
        return Ok(Finding::new(path, None, Reason::Exited, "is missing, and nobody holds it"));
    };
    let is_locked = file.has_any_exclusive_lock();
    let pid = match content(&file) {
        // On Windows a lock keeps others from reading.
        Err(_) if is_locked => None,
        bytes => foreign::first_pid(&bytes?),
    };
    let writer = match pid.filter(|pid| named.iter().all(|marker| marker.pid != *pid)) {
        Some(pid) if may_have_written(pid, file.file().metadata()?.modified()?)? => Some(pid),
        _ => None,
    };
    let who = writer.map_or("a process".into(), |pid| format!("process {pid}"));
    let predicate = match (is_locked, writer) {
        (false, None) => return Ok(not_held(path)),
        (true, _) => format!(
            "is another program's PID file, and locked by {who}. Stop that program first, in its \
             own way"
        ),
        (false, Some(_)) => format!(
            "is another program's PID file, and names {who}, which is running. Stop that program \
             first, in its own way, or delete the file if {who} is something else"
        ),
    };
    Ok(Finding::new(path, writer, Reason::NoMarker, &predicate))
}

/// Whether the PID is that of a live process that is older than the file. The caller and its
/// ancestors do not count: a start script often writes the PID of what it starts, or its own.
fn may_have_written(pid: Pid, modified: SystemTime) -> io::Result<bool> {
    // A process whose start is hidden from us may be as old as the boot.
    let start = match unless_refused(sys::status(pid))?.map(|sighting| sighting.live()) {
        Some(None) => return Ok(false),
        status => status.flatten().and_then(|status| status.start).unwrap_or(0),
    };
    let age = Duration::from_nanos(sys::start_clock().saturating_sub(start));
    let [modified, now] =
        [modified, SystemTime::now()].map(|it| it.duration_since(UNIX_EPOCH).unwrap_or_default());
    Ok(foreign::may_have_written(age, modified, now) && !Process::own_line()?.contains(&pid))
}
