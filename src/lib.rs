//! Is that still my process?
//!
//! The modules below are layers, and each imports only those listed before it.
//! docs/architecture.md says what goes where, and tests/source/test_layers.py enforces the order.

// The executable is built without the Python module, which alone uses some of the code.
#![cfg_attr(not(feature = "python"), allow(dead_code))]

// Public for the fuzz targets.
pub mod model;

mod sys;
// Public for the fuzz targets.
pub use sys::parse;
// Public for the executable.
#[cfg(unix)]
pub use sys::posix::entry::program_arguments;

mod process;

mod supervise;
mod watch;

// Public for the executable.
pub mod cli;

#[cfg(feature = "python")]
mod bindings;
