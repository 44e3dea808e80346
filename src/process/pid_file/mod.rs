//! A PID file that is never stale, because kernel locks decide who holds it.
//!
//! The holder locks two bytes of `PATH.lock`, which also holds its marker. It has a claim on the
//! folder too, which outlasts the deletion of both files. docs/crashes.md specifies all of these.

mod claim;
mod held;
mod holder;

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

pub use held::HeldPidFile;
pub use holder::{Finding, holder};

use crate::model::marker::Marker;
use crate::model::pid::Pid;
use crate::model::record::{LONGEST_TEXT, Value, shortened};
use crate::process::error::Error;
use crate::sys::LockFile;

// Two bytes of the lock file are locked. They lie far beyond its text, which a lock on Windows would
// keep others from reading, and apart, since the kernel would merge neighbouring locks.
/// Whoever locks this byte holds the PID file.
const HELD: u64 = 1 << 30;
/// The holder locks this byte once it has written its marker. Until then the text is an older one.
const RECORDED: u64 = HELD + 2;

#[derive(Debug, thiserror::Error)]
pub enum PidFileError {
    /// The PID is `None` for a holder in another container, or one that is not recorded yet.
    #[error("{message}")]
    Taken { message: String, pid: Option<Pid> },
    #[error("{}: {source}. {}", shown(path), remedy(source))]
    File { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Process(#[from] Error),
}

fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => "Create its folder first.",
        ErrorKind::PermissionDenied => {
            "Run as the user who owns it, have that user remove it if nothing runs, or choose a \
             path in a folder of this user's own."
        }
        ErrorKind::ReadOnlyFilesystem => "Choose a path in a folder that can be written to.",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "Free some space.",
        ErrorKind::InvalidInput => "Remove it, or choose another path.",
        ErrorKind::Unsupported => "Choose a path on a local file system.",
        _ => "Choose another path if this lasts.",
    }
}

/// A path, for a message.
fn shown(path: &Path) -> String {
    shortened(path.display(), 400)
}

/// For `map_err`.
fn at(path: &Path) -> impl Fn(io::Error) -> PidFileError {
    move |source| PidFileError::File { path: path.into(), source }
}

/// For `map_err`, after a call that sets or asks about a lock.
fn without_locks(path: &Path) -> impl Fn(io::Error) -> PidFileError {
    move |error| {
        let why = format!("its file system refuses locks: {error}");
        at(path)(io::Error::new(ErrorKind::Unsupported, why))
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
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

/// Opens a file for reading. `None` if it is missing.
fn open_existing(path: &Path) -> io::Result<Option<LockFile>> {
    match LockFile::open(path, false) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

/// The beginning of a file that has just been opened.
fn content(file: &LockFile) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.file().take(LONGEST_TEXT as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The markers in a lock file that has just been opened.
fn markers(lock: &LockFile) -> io::Result<Vec<Marker>> {
    let bytes = content(lock)?;
    Ok(String::from_utf8_lossy(&bytes).lines().filter_map(|it| Value::from(it).marker()).collect())
}
