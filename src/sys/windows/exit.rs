//! The two ways in which this process exits.
#![allow(unsafe_code)]

use std::mem::transmute;

use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleW, GetProcAddress};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, TerminateProcess};
use windows_sys::core::{s, w};

/// Registers the hook with the C runtime that the interpreter exits through. A DLL's own `atexit`
/// list would not do: it runs only after `ExitProcess` has killed every other thread.
pub fn at_exit(hook: extern "C" fn()) {
    type Register = unsafe extern "C" fn(extern "C" fn()) -> i32;
    // SAFETY: the names end in a NUL, `_crt_atexit` has that signature, and an extension module is
    // never unloaded.
    unsafe {
        let runtime = GetModuleHandleW(w!("ucrtbase.dll"));
        if !runtime.is_null()
            && let Some(register) = GetProcAddress(runtime, s!("_crt_atexit"))
        {
            transmute::<unsafe extern "system" fn() -> isize, Register>(register)(hook);
        }
    }
}

/// Avoids `ExitProcess`, which needs the loader's lock and runs the clean-up of every library.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: the calls take no pointer.
    unsafe { TerminateProcess(GetCurrentProcess(), code as u32) };
    unreachable!("a process may always end itself")
}
