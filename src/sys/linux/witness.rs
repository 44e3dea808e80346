//! The witness: a lock that lasts until this process exits or calls exec.

use std::fs::File;
use std::io;
use std::io::ErrorKind::{InvalidInput, NotADirectory, NotFound};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;

use rustix::fs::{AtFlags, CWD, FlockOperation, Mode, OFlags, StatxFlags, flock};
use rustix::rand::{GetRandomFlags, getrandom};

use super::anchor::LockAnchor;
use super::filesystem::FileSystem;
use super::pidfd::on_android;
use crate::model::facts::{LockState, Witness, digest};
use crate::sys::posix::byte_lock::{self, Lock};
use crate::sys::posix::lock_file::{STICKY, add_to_mode};
use crate::sys::posix::private_file::PrivateFile;
use crate::sys::{PerProcess, lock};

struct WitnessFile {
    file: PrivateFile,
    id: u64,
    file_system: FileSystem,
}

impl WitnessFile {
    /// Opens read-only, which is enough for a shared lock, so that several users can use one file.
    fn open(path: &Path, create: OFlags) -> io::Result<Self> {
        let flags = create | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let mode = Mode::from_raw_mode(0o666);
        let file =
            PrivateFile::open(|| Ok(File::from(rustix::fs::openat(CWD, path, flags, mode)?)))?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::new(InvalidInput, "the witness is not a regular file"));
        }
        let file_system = FileSystem::of(&file)?;
        // The creation time tells this file from a later one that reuses its inode number.
        let statx = || rustix::fs::statx(&*file, "", AtFlags::EMPTY_PATH, StatxFlags::BTIME).ok();
        let born = (!on_android()).then(statx).flatten().map(|statx| statx.stx_btime);
        let (seconds, nanos) = born.map_or((0, 0), |born| (born.tv_sec, born.tv_nsec));
        let parts = [file_system.volume(), metadata.ino(), seconds as u64, nanos.into()];
        let id = digest(parts.map(u64::to_le_bytes).as_flattened());
        Ok(Self { file, id, file_system })
    }
}

pub fn hold_witness(path: &Path) -> io::Result<Option<Witness>> {
    /// A file that was tried, and the anchor of its lock if that held.
    type Tried = (Witness, Option<LockAnchor>);
    static TRIED: PerProcess<Mutex<Vec<Tried>>> = PerProcess::new();
    let mut tried = lock(TRIED.get());
    let WitnessFile { file, id, file_system } = WitnessFile::open(path, OFlags::CREATE)?;
    if let Some((witness, anchor)) = tried.iter().find(|(witness, _)| witness.file == id) {
        return Ok(anchor.as_ref().map(|_| *witness));
    }
    let mut random = [0; 8];
    getrandom(&mut random, GetRandomFlags::empty())?;
    let offset = u64::from_ne_bytes(random) >> 2;
    let witness = Witness { file: id, offset, local: file_system.is_local()? };
    let (Ok(true), Ok(anchor)) =
        (byte_lock::set(&file, offset, Lock::Shared), LockAnchor::new(&file))
    else {
        return Ok(None);
    };
    // systemd-tmpfiles spares a file that has the sticky bit or, from version 254, a `flock`. On a
    // network file system a `flock` would cover every byte, and hide the other holders' locks.
    add_to_mode(&file, STICKY);
    if witness.local {
        let _ = flock(&*file, FlockOperation::NonBlockingLockShared);
    }
    drop(file);
    // On overlayfs the anchor has no effect, so the lock went with the descriptor.
    let held = ask_witness(path, &witness)? == LockState::Held;
    tried.push((witness, held.then_some(anchor)));
    Ok(held.then_some(witness))
}

pub fn ask_witness(path: &Path, witness: &Witness) -> io::Result<LockState> {
    let found = match WitnessFile::open(path, OFlags::empty()) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidInput) => {
            return Ok(LockState::Unknown);
        }
        found => found?,
    };
    Ok(match byte_lock::get(&found.file, witness.offset) {
        Ok(Some(Lock::Free)) if found.id == witness.file => {
            LockState::Free { local: found.file_system.is_local()? }
        }
        Ok(Some(Lock::Shared)) => LockState::Held,
        _ => LockState::Unknown,
    })
}
