//! The file of `--outcome-file`. It appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::warnings::warn;
use crate::model::outcome::Outcome;
use crate::model::pid::Pid;
use crate::sys::outwait_readers;

/// Why no outcome file can be written at the path.
pub struct Unusable(pub io::Error);

/// Calls `start` with the older file out of the way, and removes that only if `start` succeeds. It
/// fails first if the new file could not be written.
pub fn replacing<T, E: From<Unusable>>(
    path: Option<&Path>,
    start: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    let Some(path) = path else { return start() };
    let older = set_aside(path).map_err(Unusable)?;
    let started = start();
    if let Some(older) = older {
        let _ = match started {
            Ok(_) => fs::remove_file(older),
            Err(_) => fs::rename(older, path),
        };
    }
    started
}

/// Returns where the older file is now, if there was one.
fn set_aside(path: &Path) -> io::Result<Option<PathBuf>> {
    match fs::symlink_metadata(path) {
        Ok(found) if !found.is_file() => {
            return Err(io::Error::other(
                "it is a link, a folder or a device, and no regular file",
            ));
        }
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let (aside, file) = create_draft(path)?;
    drop(file);
    let Err(error) = outwait_readers(|| fs::rename(path, &aside)) else { return Ok(Some(aside)) };
    fs::remove_file(&aside)?;
    if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) }
}

/// Creates an empty file beside `path`, under a name that nothing has. The PID alone would not do:
/// containers that share the folder can have the same PIDs.
fn create_draft(path: &Path) -> io::Result<(PathBuf, File)> {
    let mut attempt = 0_u64;
    loop {
        let draft = path.with_file_name(format!(".hermes-procid-{}-{attempt}.tmp", Pid::current()));
        match File::create_new(&draft) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => attempt += 1,
            created => return Ok((draft, created?)),
        }
    }
}

/// A failure is only a warning, since the command has run.
pub fn write(path: &Path, outcome: &Outcome) {
    if let Err(error) = write_through_draft(path, outcome) {
        warn(format_args!("cannot write the outcome file {}: {error}", path.display()));
    }
}

fn write_through_draft(path: &Path, outcome: &Outcome) -> io::Result<()> {
    let line = format!("{}\n", serde_json::to_string(outcome)?);
    let (draft, file) = create_draft(path)?;
    let written = fill(file, &line).and_then(|()| outwait_readers(|| fs::rename(&draft, path)));
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written
}

fn fill(mut file: File, text: &str) -> io::Result<()> {
    file.write_all(text.as_bytes())?;
    // Without the sync only a power cut can lose the text, so a sandbox may refuse it.
    match file.sync_all() {
        Err(error) if is_refusal(&error) => Ok(()),
        synced => synced,
    }
}

fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported)
}
