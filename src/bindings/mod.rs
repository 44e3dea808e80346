//! The Python module. It translates values and errors, and lets go of the GIL while it blocks.
//!
//! python/hermes_procid/_native.pyi has the types.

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
    use super::errors::UnverifiedProcessError;
    #[pymodule_export]
    use super::forge::{_forge_marker, _marker_parts};
    #[pymodule_export]
    use super::identity::{Verdict, check, is_gone, is_same_process, process_marker, stable_start_time};
    #[pymodule_export]
    use super::process::{Process, TreeReport};
    #[pymodule_export]
    use super::supervised::{_executable, supervised};
    #[pymodule_export]
    use super::watch::{Mailbox, Watch, getppid_watch};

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
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::sys::fork_count();
        Ok(())
    }
}
