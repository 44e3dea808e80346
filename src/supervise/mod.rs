//! Runs a command, and ends all that it started when its owner is gone.

#[cfg(unix)]
mod posix;
#[cfg(unix)]
mod scope;
#[cfg(windows)]
mod windows;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::str::FromStr;
use std::time::Duration;

use crate::process::owner::{Lookup, OwnerSpec};
#[cfg(unix)]
use posix as native;
#[cfg(windows)]
use windows as native;

pub const DEFAULT_GRACE: Duration = Duration::from_secs(3);

/// The exit status when the owner has died: that of TERM.
pub const OWNER_GONE: i32 = 143;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Tree,
    Group,
}

impl FromStr for Scope {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            "tree" => Ok(Self::Tree),
            "group" => Ok(Self::Group),
            _ => Err(format!("the scope must be tree or group, not {text:?}")),
        }
    }
}

#[derive(Debug)]
pub struct Plan {
    /// Never empty.
    pub command: Vec<OsString>,
    pub owner_spec: OwnerSpec,
    pub grace: Duration,
    /// The time to end by itself that the command has after the owner's death, and that its
    /// leftovers have after it has exited with a status.
    pub linger: Duration,
    pub scope: Scope,
}

impl Plan {
    /// Says why the command could not be started, and returns the exit status for that.
    pub fn cannot_run(&self, error: &io::Error) -> i32 {
        warn(format_args!("cannot run {:?}: {error}", self.command[0]));
        if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

/// Unlike `eprintln`, it survives a stderr whose reader has died.
pub fn warn(message: impl Display) {
    let _ = io::stderr().write_all(format!("hermes-procid: {message}\n").as_bytes());
}

/// Returns the exit status.
pub fn run(plan: &Plan) -> i32 {
    let owner = match plan.owner_spec.look_up() {
        Lookup::Found(owner) => Some(owner),
        Lookup::Gone => {
            warn("the owner is already gone, so the command is not started");
            return OWNER_GONE;
        }
        Lookup::Unseen(why) => {
            warn(format_args!("warning: the command will outlive its owner. {why}"));
            None
        }
    };
    native::run(plan, owner)
}
