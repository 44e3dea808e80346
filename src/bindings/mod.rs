//! The Python module. It translates values and errors, and lets go of the GIL while it blocks.
//!
//! Nothing here calls code written in Python. Before 3.14 the interpreter's exit ends a daemon
//! thread that wants the GIL by unwinding its stack, which aborts if a Rust frame is on it. So
//! paths, warnings and threads are left to python/hermes_procid/__init__.py.

mod convert;
mod errors;
mod forge;
mod identity;
mod process;
mod supervised;
mod watch;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::bindings::errors::UnverifiedProcessError;
    #[pymodule_export]
    use crate::bindings::forge::{_forge_marker, _marker_parts};
    #[pymodule_export]
    use crate::bindings::identity::{
        _check, _process_marker, Verdict, is_same_process, stable_start_time,
    };
    #[pymodule_export]
    use crate::bindings::process::{Process, TreeReport};
    #[pymodule_export]
    use crate::bindings::supervised::_supervisor_options;
    #[pymodule_export]
    use crate::bindings::watch::{_watch_owner, Mailbox, Watch};

    #[pymodule_export]
    #[expect(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command line in this process, on the system that has no exec.
    #[cfg(windows)]
    #[pyfunction]
    fn _main(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> i32 {
        py.detach(|| crate::cli::run(arguments))
    }

    /// The hooks that notice a fork must be there before any thread is inside this module.
    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::sys::fork_count();
        module.delattr("__all__")
    }
}
