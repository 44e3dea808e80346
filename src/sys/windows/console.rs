//! The supervisor's console. The library itself installs no handler and sends no event.
#![allow(unsafe_code)]

use std::io::Result;
use std::sync::OnceLock;

use windows_sys::Win32::System::Console::{
    CTRL_BREAK_EVENT, CTRL_C_EVENT, CTRL_LOGOFF_EVENT, GenerateConsoleCtrlEvent,
    GetConsoleProcessList, SetConsoleCtrlHandler,
};
use windows_sys::core::BOOL;

use super::{BREAK, raw};
use crate::model::pid::Pid;

const HUP: i32 = 1;
const INT: i32 = 2;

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

/// Sends Ctrl+Break to the process group of `leader`, or with `None` to the whole console.
pub(super) fn send_break(leader: Option<Pid>) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, leader.map_or(0, Pid::get) as u32) != 0 }
}
