//! Runs a command, and ends what it has started when that is no longer wanted.
//!
//! `model::lifecycle` decides what happens when. Each system has a keeper, whose loop turns what it
//! observes into events and carries out the actions. desk.rs is the part that all keepers share.

mod desk;
mod outcome_file;
pub mod plan;
#[cfg(unix)]
mod posix;
mod start;
#[cfg(windows)]
mod windows;

use std::fmt::Display;

pub use crate::model::supervisor::OWN_FAILURE;
use crate::sys;
pub use plan::Plan;
#[cfg(unix)]
pub use posix::run;
#[cfg(windows)]
pub use windows::run;

/// What stderr has no room for is dropped, since its reader may be waiting for us.
fn warn(message: impl Display) {
    let _ = sys::write_stderr(format!("hermes-procid: {message}\n").as_bytes());
}

/// Says why, and returns the status.
pub fn fail(status: i32, why: impl Display) -> i32 {
    warn(why);
    status
}
