//! The supervisor's console. The library itself installs no handler and sends no event.
#![allow(unsafe_code)]

use std::io::Result;
use std::sync::OnceLock;

use windows_sys::Win32::System::Console::{
    CTRL_BREAK_EVENT, CTRL_C_EVENT, CTRL_LOGOFF_EVENT, FreeConsole, GenerateConsoleCtrlEvent,
    GetConsoleProcessList, SetConsoleCtrlHandler,
};
use windows_sys::core::BOOL;

use super::{BREAK, FRONT, INT, raw};
use crate::model::pid::Pid;

const HUP: i32 = 1;

static REACT: OnceLock<Box<dyn Fn(i32) + Send + Sync>> = OnceLock::new();

/// Calls `react` on a new thread with the signal number of each console event. If the caller has
/// made us ignore Ctrl+C, as `CREATE_NEW_PROCESS_GROUP` does, that stays so.
pub fn on_console_signal(react: impl Fn(i32) + Send + Sync + 'static) -> Result<()> {
    REACT.get_or_init(|| Box::new(react));
    // SAFETY: the handler is a plain function.
    raw::check(unsafe { SetConsoleCtrlHandler(Some(handle), 1) })
}

extern "system" fn handle(event: u32) -> BOOL {
    match event {
        CTRL_C_EVENT => REACT.wait()(INT),
        CTRL_BREAK_EVENT => REACT.wait()(BREAK),
        // Only a service's processes get this event, and they get it when any user logs off.
        CTRL_LOGOFF_EVENT => {}
        _ => {
            REACT.wait()(HUP);
            // When a console closes, Windows ends the process as soon as the handler returns.
            loop {
                std::thread::park();
            }
        }
    }
    1
}

/// The processes that are attached to our console, including this one. Empty if we have none.
pub fn console_processes() -> Vec<Pid> {
    let mut pids = vec![0; 64];
    loop {
        // SAFETY: `pids` has room for the count that is passed.
        let count = unsafe { GetConsoleProcessList(pids.as_mut_ptr(), pids.len() as u32) } as usize;
        match pids.get(..count) {
            Some(listed) => return listed.iter().copied().filter_map(Pid::new).collect(),
            None => pids.resize(count * 2, 0),
        }
    }
}

/// The processes on our console, except the supervisor's own.
pub fn others_on_console() -> impl Iterator<Item = Pid> {
    let ours = [Some(Pid::current()), FRONT.get().copied()];
    console_processes().into_iter().filter(move |pid| !ours.contains(&Some(*pid)))
}

/// Whether the supervisor has a console that it shares with nobody.
pub fn is_alone_on_console() -> bool {
    !console_processes().is_empty() && others_on_console().next().is_none()
}

/// Stops ignoring Ctrl+C, here and in the children that are started from now on.
pub fn hear_ctrl_c() {
    // SAFETY: the call takes no pointer.
    unsafe { SetConsoleCtrlHandler(None, 0) };
}

/// After this, the closing of the console does not end this process.
pub fn leave_console() {
    // SAFETY: the call takes no pointer.
    unsafe { FreeConsole() };
}

/// Sends Ctrl+Break for `BREAK`, and otherwise Ctrl+C, to the whole console.
pub fn send_to_console(signal: i32) -> bool {
    let event = if signal == BREAK { CTRL_BREAK_EVENT } else { CTRL_C_EVENT };
    // SAFETY: the call takes no pointer.
    unsafe { GenerateConsoleCtrlEvent(event, 0) != 0 }
}

/// Ctrl+Break is the only event that can be sent to one process group.
pub fn send_break(leader: Pid) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, leader.get() as u32) != 0 }
}
