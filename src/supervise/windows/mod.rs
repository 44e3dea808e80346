//! The supervisor on Windows.
//!
//! ```text
//! Popen ──────────── keeper ── command
//! caller ─────────── keeper ── command     `supervise`
//! caller ── front ── keeper ── command     `run`
//! ```
//!
//! The command lives in a job object, which lists its descendants and which the kernel empties when
//! the keeper ends for any reason. So nobody takes over from a keeper that was killed.

mod cleanup;
mod descendants;
mod front;
mod keeper;
mod launch;
mod roles;
mod sweep;
mod tree_sweep;

pub use roles::run;
