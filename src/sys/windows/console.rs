//! Console events, for the supervisor only: the library installs no handler.
#![allow(unsafe_code)]

use std::io::Result;
use std::sync::OnceLock;

use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler};
use windows_sys::core::BOOL;

use super::raw;

const SIGHUP: i32 = 1;
const SIGINT: i32 = 2;
const SIGBREAK: i32 = 21;

static REACT: OnceLock<Box<dyn Fn(i32) + Send + Sync>> = OnceLock::new();

/// Calls `react` on a new thread with the event's signal number. It must make the process exit.
pub fn on_console_signal(react: impl Fn(i32) + Send + Sync + 'static) -> Result<()> {
    REACT.get_or_init(|| Box::new(react));
    // SAFETY: the handler is a plain function. The second call undoes an inherited "ignore Ctrl+C".
    unsafe {
        raw::check(SetConsoleCtrlHandler(Some(handle), 1))?;
        raw::check(SetConsoleCtrlHandler(None, 0))
    }
}

extern "system" fn handle(event: u32) -> BOOL {
    REACT.wait()(match event {
        CTRL_C_EVENT => SIGINT,
        CTRL_BREAK_EVENT => SIGBREAK,
        _ => SIGHUP,
    });
    // When a console closes, Windows ends the process as soon as the handler returns.
    loop {
        std::thread::park();
    }
}
