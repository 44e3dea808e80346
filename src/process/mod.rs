//! Identifying a process, and acting on it: pinning it, waiting for it, ending its tree.

pub mod channel;
pub mod error;
pub mod identity;
pub mod keepers;
pub mod memory;
pub mod owner;
pub mod pid_file;
mod pinned;
#[cfg(unix)]
pub mod reaper;
mod relatives;
pub mod tags;
pub mod tree;
pub mod wait;

pub use pinned::Process;
pub use relatives::Relative;
