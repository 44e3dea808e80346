//! The file of `--outcome-file`. It appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::start::Failure;
use super::warn;
use crate::model::message::Step;
use crate::model::outcome::Outcome;
use crate::model::pid::Pid;
use crate::sys::outwait_readers;

fn draft(path: &Path) -> PathBuf {
    path.with_file_name(format!(".hermes-procid-{}.tmp", Pid::current()))
}

/// Calls `start` with the older file out of the way, and removes that only if `start` succeeds. It
/// fails first if the new file could not be written.
pub fn replacing<T>(
    path: Option<&Path>,
    start: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let Some(path) = path else { return start() };
    let had_older = set_aside(path).map_err(|error| Failure(Step::OutcomeFile, error))?;
    let started = start();
    if had_older {
        let aside = draft(path);
        let _ = if started.is_ok() { fs::remove_file(aside) } else { fs::rename(aside, path) };
    }
    started
}

fn set_aside(path: &Path) -> io::Result<bool> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_file() => {
            outwait_readers(|| fs::rename(path, draft(path))).map(|()| true)
        }
        Ok(_) => Err(io::Error::other("it is a link, a folder or a device, and no regular file")),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        Err(_) => create_draft(path).map(drop).and(fs::remove_file(draft(path))).map(|()| false),
    }
}

/// A draft that a killed supervisor has left is replaced, and a link in its place is not followed.
fn create_draft(path: &Path) -> io::Result<File> {
    let _ = fs::remove_file(draft(path));
    File::create_new(draft(path))
}

pub fn write(path: &Path, outcome: &Outcome) {
    let written = create_draft(path).and_then(|mut file| {
        file.write_all(format!("{}\n", serde_json::to_string(outcome)?).as_bytes())?;
        file.sync_all()
    });
    if let Err(error) = written.and_then(|()| outwait_readers(|| fs::rename(draft(path), path))) {
        let _ = fs::remove_file(draft(path));
        warn(format_args!("cannot write the outcome file {}: {error}", path.display()));
    }
}
