//! Identifying a process, and acting on it: pinning it, waiting for it, ending its tree.

pub mod error;
pub mod identity;
pub mod owner;
mod pinned;
mod relatives;
pub mod tree;
pub mod wait;

pub use pinned::Process;
pub use relatives::Relative;
