//! Is that still my process?
//!
//! `sys` observes, `verdict` decides, `process` acts, and `bindings` and `cli` translate.
//! docs/architecture.md follows each call from Python to the kernel.

// Values and decisions: no system calls.
pub mod facts;
pub mod linux_stat;
pub mod marker;
pub mod number;
pub mod pid;
pub mod record;
pub mod verdict;
pub mod xnu;

// What observes and acts.
pub mod error;
pub mod identity;
pub mod owner;
pub mod process;
pub mod supervise;
pub mod sys;
pub mod tree;
pub mod wait;
pub mod watch;

// What users call.
#[cfg(feature = "python")]
mod bindings;
pub mod cli;
