//! How a supervisor learns that another process stands for it: see supervise/windows/front.rs.
#![allow(unsafe_code)]

use std::env;
use std::sync::OnceLock;

use crate::model::marker::Marker;
use crate::model::record::Value;

/// Holds the front's marker. python/hermes_procid/__main__.py sets it too.
pub const FRONT_VARIABLE: &str = "HERMES_PROCID_FRONT";

static FRONT: OnceLock<Option<Marker>> = OnceLock::new();

/// Reads the variable, and removes it so that the command does not inherit it.
pub fn take_front() {
    FRONT.get_or_init(|| Value::from(&*env::var(FRONT_VARIABLE).ok()?).marker());
    // SAFETY: Windows locks the environment for each use.
    unsafe { env::remove_var(FRONT_VARIABLE) };
}

/// `None` in any process but a keeper.
pub fn front() -> Option<Marker> {
    *FRONT.get()?
}
