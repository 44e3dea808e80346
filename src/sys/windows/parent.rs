//! This process's parent. Windows records the parent's PID at creation and never updates it, so by
//! now it may belong to nobody, or to a younger process.

use std::io::Result;

use super::{Handle, status};
use crate::model::facts::{Identity, Os, Parent};
use crate::model::kinship;
use crate::model::pid::Pid;

pub fn parent() -> Result<Parent> {
    let Some((own, Some(pid))) = identify(Pid::current())? else { return Ok(Parent::Outside) };
    let older = identify(pid)?.filter(|(parent, _)| kinship::born_after(Os::Windows, own, *parent));
    Ok(older.map_or(Parent::Ended, |_| Parent::Is(pid)))
}

/// The identity and the recorded parent of the live process that has `pid`.
fn identify(pid: Pid) -> Result<Option<(Identity, Option<Pid>)>> {
    let Some(handle) = Handle::open(pid)?.live() else { return Ok(None) };
    let unique = handle.unique()?;
    Ok(status(pid)?.live().map(|status| (Identity { start: status.start, unique }, status.parent)))
}
