//! The named events through which other processes talk to a supervisor.
//!
//! A name holds the supervisor's PID and creation time, so it never means another process.
#![allow(unsafe_code)]

use std::io::{ErrorKind, Result};
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null;
use std::thread;

use windows_sys::Win32::System::Threading::{
    CreateEventW, EVENT_MODIFY_STATE, INFINITE, OpenEventW, PROCESS_QUERY_LIMITED_INFORMATION,
    SetEvent,
};

use super::raw;
use crate::model::pid::Pid;

/// Setting it asks the supervisor to end its scope.
const END: &str = "end";
/// It exists while the supervisor runs its `cleanup`.
const CLEANUP: &str = "cleanup";

/// Calls `react` on another thread for each `END_REQUEST` to this process.
pub fn on_end_request(react: impl Fn() + Send + 'static) -> Result<()> {
    let event = create(END)?;
    let listen = move || {
        while raw::ends_within(&event, INFINITE).is_ok() {
            react();
        }
    };
    thread::Builder::new().spawn(listen).map(drop)
}

/// A process that has no such event, or has none yet, misses the request.
pub fn request_end(pid: Pid, process: &OwnedHandle) -> Result<()> {
    // SAFETY: the handle is open.
    let set = |event: OwnedHandle| raw::check(unsafe { SetEvent(event.as_raw_handle()) });
    open(END, pid, process)?.map_or(Ok(()), set)
}

/// Makes [`is_cleaning_up`] true of this process until the handle is dropped.
pub fn announce_cleanup() -> Result<OwnedHandle> {
    create(CLEANUP)
}

pub fn is_cleaning_up(supervisor: Pid) -> bool {
    let process = raw::open(supervisor, PROCESS_QUERY_LIMITED_INFORMATION).ok().flatten();
    process.is_some_and(|process| matches!(open(CLEANUP, supervisor, &process), Ok(Some(_))))
}

/// The first name is seen from every logon session. A sandbox may allow only the second.
fn names(purpose: &str, pid: Pid, process: &OwnedHandle) -> Result<[Vec<u16>; 2]> {
    let name = format!("hermes-procid-{purpose}-{pid}-{}\0", raw::creation_time(process)?);
    Ok([r"Global\", ""].map(|space| space.encode_utf16().chain(name.encode_utf16()).collect()))
}

fn create(purpose: &str) -> Result<OwnedHandle> {
    let this = raw::open(Pid::current(), PROCESS_QUERY_LIMITED_INFORMATION)?;
    let [global, local] = names(purpose, Pid::current(), &this.ok_or(ErrorKind::NotFound)?)?;
    // SAFETY: the name ends in a NUL, and the result is null or a new handle.
    let create = |name: &[u16]| unsafe { raw::own(CreateEventW(null(), 0, 0, name.as_ptr())) };
    create(&global).or_else(|_| create(&local))
}

fn open(purpose: &str, pid: Pid, process: &OwnedHandle) -> Result<Option<OwnedHandle>> {
    let [global, local] = names(purpose, pid, process)?;
    // SAFETY: the name ends in a NUL, and the result is null or a new handle.
    let open = |name: &[u16]| unsafe { raw::own(OpenEventW(EVENT_MODIFY_STATE, 0, name.as_ptr())) };
    match open(&global).or_else(|error| open(&local).or(Err(error))) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}
