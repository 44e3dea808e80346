//! A lock that lasts exactly as long as this process's program.
//!
//! The lock belongs to an open file description that only a memory mapping keeps alive. No
//! descriptor is left to be closed or inherited, a fork skips the mapping, and exec or exit ends it.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::io::ErrorKind::{InvalidInput, NotADirectory, NotFound};
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, munmap};
use rustix::fs::{AtFlags, Mode, OFlags, StatxFlags};
use rustix::rand::{GetRandomFlags, getrandom};

use super::filesystem::FileSystem;
use super::pidfd::on_android;
use crate::model::facts::{LockState, Witness, digest};
use crate::sys::posix::without_forks;
use crate::sys::{PerProcess, lock};

struct WitnessFile {
    file: File,
    id: u64,
    file_system: FileSystem,
}

impl WitnessFile {
    /// Opens read-only, which is enough for a shared lock, so that several users can use one file.
    fn open(path: &Path, create: OFlags) -> io::Result<Self> {
        let flags = create | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::from_raw_mode(0o666))?);
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::new(InvalidInput, "the witness is not a regular file"));
        }
        let file_system = FileSystem::of(&file)?;
        // The creation time tells this file from a later one that reuses its inode number.
        let statx = || rustix::fs::statx(&file, "", AtFlags::EMPTY_PATH, StatxFlags::BTIME).ok();
        let born = (!on_android()).then(statx).flatten().map(|statx| statx.stx_btime);
        let (seconds, nanos) = born.map_or((0, 0), |born| (born.tv_sec, born.tv_nsec));
        let parts = [file_system.volume(), metadata.ino(), seconds as u64, nanos.into()];
        let id = digest(parts.map(u64::to_le_bytes).as_flattened());
        Ok(Self { file, id, file_system })
    }
}

fn byte(kind: libc::c_int, offset: u64) -> io::Result<libc::flock> {
    // SAFETY: all zeros is a valid `flock`, whose padding differs between targets.
    let mut range: libc::flock = unsafe { std::mem::zeroed() };
    range.l_type = kind as _;
    range.l_start = offset.try_into().map_err(io::Error::other)?;
    range.l_len = 1;
    Ok(range)
}

/// Takes the lock, and maps the file so that the lock outlasts the descriptor.
fn lock_for_life(file: File, offset: u64) -> io::Result<()> {
    fcntl(&file, FcntlArg::F_OFD_SETLK(&byte(libc::F_RDLCK, offset)?))?;
    // SAFETY: the mapping is new, and can be neither read nor written.
    unsafe {
        let page =
            mmap(None, NonZeroUsize::MIN, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE, &file, 0)?;
        madvise(page, 1, MmapAdvise::MADV_DONTFORK)
            .or_else(|error| munmap(page, 1).and(Err(error)))?;
    }
    Ok(())
}

pub fn hold_witness(path: &Path) -> io::Result<Option<Witness>> {
    /// Each file that was tried, and whether its lock held.
    static TRIED: PerProcess<Mutex<Vec<(Witness, bool)>>> = PerProcess::new();
    let mut tried = lock(TRIED.get());
    without_forks(|| {
        let opened = WitnessFile::open(path, OFlags::CREATE)?;
        let id = opened.id;
        if let Some((witness, held)) = tried.iter().find(|(witness, _)| witness.file == id) {
            return Ok(held.then_some(*witness));
        }
        let mut random = [0; 8];
        getrandom(&mut random, GetRandomFlags::empty())?;
        let offset = u64::from_ne_bytes(random) >> 2;
        let witness = Witness { file: id, offset, local: opened.file_system.is_local()? };
        if lock_for_life(opened.file, witness.offset).is_err() {
            return Ok(None);
        }
        // On overlayfs a mapping refers to the underlying file, not to the open file description
        // that has the lock, so the lock was lost when the descriptor closed.
        let held = ask_witness(path, &witness)? == LockState::Held;
        tried.push((witness, held));
        Ok(held.then_some(witness))
    })
}

pub fn ask_witness(path: &Path, witness: &Witness) -> io::Result<LockState> {
    let found = match WitnessFile::open(path, OFlags::empty()) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidInput) => {
            return Ok(LockState::Unknown);
        }
        found => found?,
    };
    let asked = byte(libc::F_WRLCK, witness.offset)?;
    let mut holder = asked;
    Ok(match fcntl(&found.file, FcntlArg::F_OFD_GETLK(&mut holder)) {
        Ok(_) if holder.l_type == libc::F_UNLCK as libc::c_short && found.id == witness.file => {
            LockState::Free { local: found.file_system.is_local()? }
        }
        // Someone's lock on the whole file says nothing about ours.
        Ok(_)
            if holder.l_type == libc::F_RDLCK as libc::c_short
                && (holder.l_start, holder.l_len) == (asked.l_start, 1) =>
        {
            LockState::Held
        }
        _ => LockState::Unknown,
    })
}
