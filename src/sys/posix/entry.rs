//! The executable's `main`, without Rust's runtime.
//!
//! That runtime ignores SIGPIPE and opens `/dev/null` on closed streams, both of which a supervised
//! command would inherit. Its guard for the stack also adds to the supervisor's start-up.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

/// Defines the C `main`, which passes the arguments after the program's name to `$run`.
#[macro_export]
macro_rules! define_main {
    ($run:path) => {
        // Loading libgcc_s would add a fifth to the supervisor's start-up. The Python module must
        // keep it: glibc ends threads with that unwinder, and two copies cannot share one stack.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        #[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
        #[allow(unsafe_code)]
        unsafe extern "C" {}

        #[unsafe(no_mangle)]
        #[allow(unsafe_code)]
        extern "C" fn main(argc: i32, argv: *const *const std::ffi::c_char) -> i32 {
            // SAFETY: these are the arguments of `main`.
            $run(unsafe { $crate::program_arguments(argc, argv) })
        }
    };
}

/// # Safety
/// `argv` must point to `argc` strings that end in a NUL.
pub unsafe fn program_arguments(argc: c_int, argv: *const *const c_char) -> Vec<OsString> {
    // SAFETY: by this function's condition.
    let word = |at| unsafe { CStr::from_ptr(*argv.add(at)) };
    if let Some(last) = (argc as usize).checked_sub(1) {
        let end = word(last).to_bytes_with_nul().as_ptr_range().end;
        let _ = AREA.set(word(0).as_ptr().expose_provenance()..end.addr());
    }
    (1..argc as usize).map(|at| OsStr::from_bytes(word(at).to_bytes()).into()).collect()
}

/// The addresses of the strings of `argv`, which the kernel has laid end to end.
static AREA: OnceLock<Range<usize>> = OnceLock::new();

/// Lets `write` change what other processes see as our command line.
#[cfg(not(target_os = "macos"))]
pub fn overwrite_arguments(write: impl FnOnce(&mut [u8])) {
    if let Some(area) = AREA.get() {
        let start = std::ptr::with_exposed_provenance_mut(area.start);
        // SAFETY: the area is writable, and is not read again: `program_arguments` has copied it.
        write(unsafe { std::slice::from_raw_parts_mut(start, area.len()) });
    }
}
