//! The claim: locks on a PID file's folder, which exclude a second holder even if the files are
//! deleted.
//!
//! A folder cannot be opened for writing, so it takes only shared locks. A starter therefore locks
//! a byte and then asks the kernel whether anybody else has locked it too. Of two who do so at
//! once, at least one sees the other, and steps back to try again.

use std::io;
use std::path::Path;
use std::thread;
use std::time::Duration;

use super::folder_of;
use crate::model::facts::digest;
use crate::model::pid::Pid;
use crate::sys::{self, Doubt, LockFile};

/// Each file name has a range of this many bytes of the folder. Starters and the holder lock its
/// first byte. Once the files are written, the holder announces itself by locking byte 1 + PID.
const RANGE: u64 = 1 << 23;

/// How often a starter steps back for another that is neither finished nor gone: half a second.
const TRIES: u64 = 400;

pub struct Claim {
    folder: LockFile,
    first_byte: u64,
    /// The process that has opened it. After a fork, the other one may withdraw it.
    pid: Pid,
}

/// What the folder says about a holder.
pub struct Announcement {
    /// Whoever can read the folder can lock any number, so this proves nothing by itself.
    pub pid: Option<Pid>,
    byte: u64,
}

/// `None` where the folder or the system cannot do this. The lock file then decides alone.
fn if_possible<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if Doubt::of(&error) == Doubt::Shortage => Err(error),
        result => Ok(result.ok()),
    }
}

impl Claim {
    /// Takes no lock yet. `None` if the folder cannot be opened.
    pub fn open(pid_file: &Path) -> io::Result<Option<Self>> {
        let name = pid_file.file_name().unwrap_or_default().as_encoded_bytes();
        let (first_byte, pid) = ((digest(name) >> 25) * RANGE, Pid::current());
        let folder = if_possible(LockFile::open_folder(folder_of(pid_file)))?;
        Ok(folder.map(|folder| Self { folder, first_byte, pid }))
    }

    /// False if another process has the claim. Also true if the folder takes no locks.
    pub fn take(&mut self) -> io::Result<bool> {
        for attempt in 0..TRIES {
            if self.announcement()?.is_some() {
                break;
            }
            if !self.is_contested()? {
                if_possible(self.folder.lock_shared(self.first_byte))?;
                if !self.is_contested()? {
                    return Ok(true);
                }
                self.folder.unlock(self.first_byte);
            }
            // Starters that have met must not come back together.
            let jitter = digest(&(sys::start_clock() ^ attempt).to_le_bytes()) % 2000;
            thread::sleep(Duration::from_micros(250 + jitter));
        }
        Ok(false)
    }

    fn is_contested(&self) -> io::Result<bool> {
        Ok(if_possible(self.folder.find_lock(self.first_byte, 1))?.flatten().is_some())
    }

    fn own_byte(&self) -> u64 {
        self.first_byte + 1 + u64::from(self.pid.get().unsigned_abs())
    }

    /// Tells other starters that there is no use in waiting, and `holder` whom to look for.
    pub fn announce(&mut self) -> io::Result<()> {
        if_possible(self.folder.lock_shared(self.own_byte())).map(drop)
    }

    /// That of another `Claim`, if there is one.
    pub fn announcement(&self) -> io::Result<Option<Announcement>> {
        let found = if_possible(self.folder.find_lock(self.first_byte + 2, RANGE - 2))?.flatten();
        let pid_at = |byte: u64| byte.checked_sub(self.first_byte + 1).and_then(Pid::new);
        Ok(found.map(|byte| Announcement { pid: pid_at(byte), byte }))
    }

    /// Whether the kernel shows that this process has the lock which makes the announcement.
    pub fn is_made_by(&self, announcement: &Announcement, pid: Pid) -> io::Result<bool> {
        sys::has_lock(pid, self.folder.file(), announcement.byte)
    }

    /// Makes other starters wait for the claim instead of giving up.
    pub fn withdraw_announcement(&self) {
        self.folder.unlock(self.own_byte());
    }

    #[cfg(unix)]
    pub fn share(&mut self) {
        self.folder.share();
    }

    /// Frees the claim at once, also for a process that shares it.
    pub fn release(self) {
        self.folder.unlock(self.first_byte);
    }
}
