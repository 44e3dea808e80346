//! This process's parent. Windows records the parent's PID at creation and never updates it, so by
//! now it may belong to nobody, or to a younger process.
//!
//! Windows has no exec either. A venv's `python.exe`, and each script's `.exe` beside it, is a
//! launcher that starts the interpreter and waits for it. The parent that matters is the launcher's.
//! A supervisor's front is such a launcher too.

use std::ffi::OsString;
use std::io::Result;
use std::path::PathBuf;

use windows_sys::Win32::System::Threading::PROCESS_QUERY_LIMITED_INFORMATION;

use super::{FRONT, Handle, cmdline, raw, status};
use crate::model::facts::{Identity, Os, Parent};
use crate::model::kinship;
use crate::model::pid::Pid;

pub fn parent() -> Result<Parent> {
    parent_or_launcher(None)
}

/// Like `parent`, but it does not step past a launcher whose PID is `named`.
pub fn parent_or_launcher(named: Option<Pid>) -> Result<Parent> {
    let Some(mut child) = identify(Pid::current())? else { return Ok(Parent::Outside) };
    loop {
        let Some(pid) = child.parent else { return Ok(Parent::Outside) };
        let is_older = |it: &Known| kinship::born_after(Os::Windows, child.identity, it.identity);
        let Some(parent) = identify(pid)?.filter(is_older) else { return Ok(Parent::Ended) };
        let is_front = FRONT.get() == Some(&pid);
        if named == Some(pid) || !(is_front || is_launcher_of(pid, child.pid) == Some(true)) {
            return Ok(Parent::Is(pid));
        }
        child = parent;
    }
}

struct Known {
    pid: Pid,
    identity: Identity,
    parent: Option<Pid>,
    /// Keeps the PID from being reused while we read about it.
    _handle: Handle,
}

/// The live process that has `pid`.
fn identify(pid: Pid) -> Result<Option<Known>> {
    let Some(handle) = Handle::open(pid)?.live() else { return Ok(None) };
    let Some(status) = status(pid)?.live() else { return Ok(None) };
    let identity = Identity { start: status.start, unique: handle.unique()? };
    Ok(Some(Known { pid, identity, parent: status.parent, _handle: handle }))
}

/// A launcher lies in a venv, and runs another executable with its own arguments. A script's
/// launcher puts its own path before them. `None` if either process cannot be read.
fn is_launcher_of(parent: Pid, child: Pid) -> Option<bool> {
    let launcher = image(parent)?;
    let in_venv = launcher.ancestors().skip(1).take(2).any(|it| it.join("pyvenv.cfg").is_file());
    if !in_venv || launcher == image(child)? {
        return Some(false);
    }
    let (given, passed) = (cmdline(parent).ok()?, cmdline(child).ok()?);
    let added = passed.get(1..)?.strip_suffix(given.get(1..)?)?;
    let is_launcher = |word: &OsString| word.eq_ignore_ascii_case(&launcher);
    Some(added.last().is_none_or(is_launcher))
}

fn image(pid: Pid) -> Option<PathBuf> {
    raw::image(&raw::open(pid, PROCESS_QUERY_LIMITED_INFORMATION).ok()??).ok()
}
