//! What a keeper and its front know about themselves: see supervise/windows/front.rs.

use std::env;
use std::ffi::OsString;
use std::io::Result;
use std::sync::OnceLock;

use crate::model::pid::Pid;

/// In a keeper, the front that has started it and stands for it.
pub static FRONT: OnceLock<Pid> = OnceLock::new();

/// Under `python -m hermes_procid`, the argv that would run the executable in this process's place.
pub static STANDS_FOR: OnceLock<Vec<OsString>> = OnceLock::new();

/// The argv with which this command line can be run again.
pub fn own_argv() -> Result<Vec<OsString>> {
    if let Some(argv) = STANDS_FOR.get() {
        return Ok(argv.clone());
    }
    Ok([env::current_exe()?.into()].into_iter().chain(env::args_os().skip(1)).collect())
}
