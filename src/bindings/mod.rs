//! The Python module. It translates values and errors, and lets go of the GIL while it blocks.
//!
//! Before CPython 3.14, the interpreter's exit ends a daemon thread that wants the GIL by unwinding
//! its stack, which aborts the process if a Rust frame is on it. Any Python code may let go of the
//! GIL, so this module avoids calling it: paths, warnings, threads and the caller's own types are
//! left to the Python package. Two kinds can still run under it: signal handlers, on the main thread
//! only, and on CPython 3.11 a finalizer that the garbage collector starts as an object is made.

mod convert;
mod errors;
mod forge;
mod identity;
#[cfg(unix)]
mod keeper;
#[cfg(windows)]
mod keeper_windows;
mod options;
mod process;
mod records;
mod replies;
mod report;
#[cfg(unix)]
mod socket;
mod watch;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::bindings::errors::{AlreadyRunningError, UnverifiedProcessError};
    #[pymodule_export]
    use crate::bindings::forge::{_forge_marker, _marker_parts};
    #[pymodule_export]
    use crate::bindings::identity::{
        _check, _check_alone, _is_same_process, _process_marker, _stable_start_time, Verdict,
    };
    #[cfg(unix)]
    #[pymodule_export]
    use crate::bindings::keeper::{
        _child_marker, _die_with_parent, _has_left_over_memory, _reap_ended, _reap_later, Child,
    };
    #[cfg(windows)]
    #[pymodule_export]
    use crate::bindings::keeper_windows::{_await_pipes, _give_handle, _write_later, Pipe};
    #[pymodule_export]
    use crate::bindings::options::{_owner_options, _seconds_word, _signal_word, _size};
    #[pymodule_export]
    use crate::bindings::process::{Hurry, Process};
    #[pymodule_export]
    use crate::bindings::records::{_find_tagged, _pid_file_holder, _tag_variable, Slot};
    #[pymodule_export]
    use crate::bindings::replies::ReplyLog;
    #[pymodule_export]
    use crate::bindings::report::TreeReport;
    #[cfg(unix)]
    #[pymodule_export]
    use crate::bindings::socket::Socket;
    #[pymodule_export]
    use crate::bindings::watch::{_watch_owner, Mailbox, Watch};
    use crate::bindings::{convert, errors};

    #[pymodule_export]
    #[expect(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    /// Does what the executable would do with `argv`, on the system that has no exec.
    #[cfg(windows)]
    #[pyfunction]
    fn _main(py: Python<'_>, argv: Vec<std::ffi::OsString>) -> i32 {
        let arguments = crate::sys::STANDS_FOR.get_or_init(|| argv)[1..].to_vec();
        py.detach(|| crate::cli::run(arguments))
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // The hooks that notice a fork must be there before any thread is inside this module.
        crate::sys::fork_count();
        convert::set_handler(module.py())?;
        // Pickle finds a class by its name in its module.
        module.add("InvalidPidError", errors::invalid_pid_error(module.py())?)?;
        module.delattr("__all__")
    }
}
