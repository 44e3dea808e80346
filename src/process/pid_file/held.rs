//! Taking a PID file, and giving it up.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::mem;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use super::claim::Claim;
use super::holder::{Finding, look};
use super::{HELD, PidFileError, RECORDED, at, folder_of, lock_path, shown, with_suffix};
use super::{content, markers, open_existing, without_locks};
use crate::model::foreign::first_pid;
use crate::model::marker::Marker;
use crate::model::pid::Pid;
use crate::model::verdict::{Reason, State};
use crate::process::identity::process_marker;
use crate::process::wait::{self, Deadline, InterruptCheck, soonest};
use crate::sys::{self, LockFile, outwait_readers};

/// How often a file is made again if it is deleted while we set it up. After that it stays
/// deleted, as it would if that had happened a moment later.
const REMAKES: usize = 8;

/// The time between two tries of `acquire_within`. No system can wait for all of the locks.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Dropping it closes the locks, and leaves the files as a crash would.
pub struct HeldPidFile {
    path: PathBuf,
    lock_path: PathBuf,
    lock: LockFile,
    claim: Option<Claim>,
    /// The process whose PID is in the file.
    first_holder: Marker,
}

/// Who has locked the lock file that is at its path now.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Us,
    Another,
    Nobody,
}

impl HeldPidFile {
    /// Never waits for a holder.
    pub fn acquire(path: &Path) -> Result<Self, PidFileError> {
        let (lock_path, holders) = (lock_path(path)?, own_processes());
        let first_holder = process_marker(holders[0])?;
        let mut claim = Claim::open(path).map_err(at(path))?;
        if !claim.as_mut().map_or(Ok(true), Claim::take).map_err(at(path))? {
            return Err(taken(path, look(path, &lock_path).ok()));
        }
        let lock = match lock_if_free(path, &lock_path) {
            Ok(lock) => lock,
            Err(error) => {
                claim.into_iter().for_each(Claim::release);
                return Err(error);
            }
        };
        let mut held = Self { path: path.into(), lock_path, lock, claim, first_holder };
        match held.record(&holders[1..]) {
            Ok(()) => Ok(held),
            Err(error) => {
                held.release();
                Err(error)
            }
        }
    }

    /// Tries until the deadline while the file is taken. The outer error is the interrupt's.
    pub fn acquire_within(
        path: &Path,
        deadline: Deadline,
        interrupt: InterruptCheck<'_>,
    ) -> io::Result<Result<Self, PidFileError>> {
        let sleep = |left| {
            thread::sleep(soonest([left, Some(RETRY_INTERVAL)]).unwrap_or_default());
            true
        };
        let mut last = None;
        wait::until(deadline, interrupt, sleep, || {
            Ok(!matches!(last.insert(Self::acquire(path)), Err(PidFileError::Taken { .. })))
        })?;
        Ok(last.expect("the condition is tried at least once"))
    }

    fn record(&mut self, further_holders: &[Pid]) -> Result<(), PidFileError> {
        // The old PID file goes first. Without its marker it would pass for another program's.
        remove(&self.path).map_err(at(&self.path))?;
        self.replace_markers(self.first_holder).map_err(at(&self.lock_path))?;
        further_holders.iter().try_for_each(|pid| self.add_holder(*pid))?;
        self.lock.lock(RECORDED).map_err(at(&self.lock_path))?;
        self.write_pid_file().map_err(at(&self.path))?;
        self.claim.iter_mut().try_for_each(Claim::announce).map_err(at(&self.path))
    }

    /// The file is renamed into place, so it is never seen half written. Only the holder uses the
    /// draft's name, and a draft that a crash has left is replaced.
    fn write_pid_file(&self) -> io::Result<()> {
        let draft = with_suffix(&self.lock_path, ".new");
        for _ in 0..REMAKES {
            let _ = fs::remove_file(&draft);
            let mut file = File::create_new(&draft)?;
            sys::let_everyone_read(&file);
            let written = file.write_all(format!("{}\n", self.first_holder.pid).as_bytes());
            drop(file);
            match written.and_then(|()| outwait_readers(|| fs::rename(&draft, &self.path))) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                done => return done.inspect_err(|_| drop(fs::remove_file(&draft))),
            }
        }
        Ok(())
    }

    /// Records another process that shares the locks, and is the holder once those before it end.
    pub fn add_holder(&self, pid: Pid) -> Result<(), PidFileError> {
        self.add_marker(process_marker(pid)?)
    }

    /// The old text is overwritten, and only then cut. ext4 flushes a file that has been emptied when
    /// it is closed, which would take ten times as long as all the rest.
    fn replace_markers(&self, marker: Marker) -> io::Result<()> {
        let (mut file, line) = (self.lock.file(), format!("{marker}\n"));
        file.rewind()?;
        file.write_all(line.as_bytes())?;
        file.set_len(line.len() as u64)
    }

    fn add_marker(&self, marker: Marker) -> Result<(), PidFileError> {
        self.lock.file().write_all(format!("{marker}\n").as_bytes()).map_err(at(&self.lock_path))
    }

    /// Makes children that are forked from now on share the locks, until they call exec.
    #[cfg(unix)]
    pub fn share(&mut self) {
        self.lock.share();
        self.claim.iter_mut().for_each(Claim::share);
    }

    /// Does nothing in a forked child, unless the locks were shared.
    pub fn release(self) {
        if !self.lock.is_ours() {
            return;
        }
        let owner = self.remove_pid_file();
        self.claim.iter().for_each(Claim::withdraw_announcement);
        // The lock file stays wherever another user can replace it. It alone keeps hosts apart that
        // share the folder, and a host may not see at once that it was deleted.
        let discard = owner == Owner::Us && sys::keeps_others_from_deleting(folder_of(&self.path));
        self.lock.close(&[RECORDED, HELD], discard.then_some(&self.lock_path));
        self.claim.into_iter().for_each(Claim::release);
    }

    /// For a process that is exiting without `release`. The locks last until it has ended. The files
    /// go now if no other user could replace them, and the claim then excludes other starters.
    pub fn keep_until_exit(self) {
        let must_remove = cfg!(unix) && sys::keeps_others_from_deleting(folder_of(&self.path));
        if must_remove && self.lock.is_ours() && self.remove_pid_file() == Owner::Us {
            let _ = remove(&self.lock_path);
        }
        mem::forget(self);
    }

    /// Leaves another holder's PID file alone. Returns the owner of the lock file.
    fn remove_pid_file(&self) -> Owner {
        let owner = self.lock_file_owner().unwrap_or(Owner::Another);
        // If the PID file cannot be read for lack of descriptors, the lock file's word must do.
        if owner != Owner::Another && self.has_our_pid().unwrap_or(owner == Owner::Us) {
            let _ = remove(&self.path);
        }
        owner
    }

    /// After the loss of the folder, or of our descriptors, another holder may be at our path. One
    /// in another container can even have our PID.
    fn lock_file_owner(&self) -> io::Result<Owner> {
        if self.lock.is_at(&self.lock_path) {
            return Ok(Owner::Us);
        }
        Ok(match open_existing(&self.lock_path)? {
            Some(lock) if markers(&lock)?.contains(&self.first_holder) => Owner::Us,
            Some(lock) if is_held(&lock) => Owner::Another,
            _ => Owner::Nobody,
        })
    }

    fn has_our_pid(&self) -> io::Result<bool> {
        let bytes = open_existing(&self.path)?.as_ref().map(content).transpose()?;
        Ok(bytes.is_some_and(|bytes| first_pid(&bytes) == Some(self.first_holder.pid)))
    }
}

/// This process, after the one that its caller knows it by if that is another.
fn own_processes() -> Vec<Pid> {
    #[cfg(windows)]
    if let Some(front) = sys::FRONT.get() {
        return vec![*front, Pid::current()];
    }
    vec![Pid::current()]
}

/// The refusal, with all that is known about the holder.
fn taken(path: &Path, finding: Option<Finding>) -> PidFileError {
    match finding.filter(|finding| finding.verdict.state() != State::Gone) {
        Some(Finding { verdict, message, .. }) => {
            let is_here = matches!(verdict.reason, Reason::Match | Reason::NoMarker);
            PidFileError::Taken { message, pid: verdict.pid.filter(|_| is_here) }
        }
        None => {
            let message = format!("{} is held by another process.", shown(path));
            PidFileError::Taken { message, pid: None }
        }
    }
}

/// Locks the lock file, unless the PID file is held by a process without a claim: one of another
/// host, another program, or one that has closed its descriptors.
fn lock_if_free(path: &Path, lock_path: &Path) -> Result<LockFile, PidFileError> {
    let finding = look(path, lock_path)?;
    if finding.verdict.state() != State::Gone {
        return Err(taken(path, Some(finding)));
    }
    let mut remakes = 0..REMAKES;
    loop {
        let mut lock = open_or_replace(lock_path).map_err(at(lock_path))?;
        let locked = lock.as_mut().map_or(Ok(false), |lock| lock.lock(HELD));
        match (locked.map_err(without_locks(lock_path))?, lock) {
            // The holder before us may have removed the file after we opened it.
            (true, Some(lock)) if !lock.is_at(lock_path) && remakes.next().is_some() => {}
            (true, Some(lock)) => return Ok(lock),
            _ => return Err(taken(path, look(path, lock_path).ok())),
        }
    }
}

/// Opens the lock file for writing, and replaces one that another user has left. `None` if that
/// user's is locked.
fn open_or_replace(lock_path: &Path) -> io::Result<Option<LockFile>> {
    let lock = match LockFile::open(lock_path, true) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            if open_existing(lock_path)?.is_some_and(|old| is_held(&old)) {
                return Ok(None);
            }
            remove(lock_path)?;
            LockFile::open(lock_path, true)?
        }
        opened => opened?,
    };
    sys::let_everyone_read(lock.file());
    Ok(Some(lock))
}

fn is_held(lock: &LockFile) -> bool {
    lock.is_locked(HELD).unwrap_or(true)
}

/// A file that is missing is no error.
fn remove(path: &Path) -> io::Result<()> {
    match outwait_readers(|| fs::remove_file(path)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
