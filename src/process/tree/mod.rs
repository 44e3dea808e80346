//! Ending processes and all their descendants: TERM, a grace, KILL.
//!
//! Each file uses only those above it.
//!
//! | File | Job |
//! |---|---|
//! | target.rs | What to end, and how |
//! | member.rs | One process of the tree, and what it has been sent |
//! | stops.rs | Stopping those that fork fast, and making sure that they go on again |
//! | members.rs | The list of members, and the part that each has |
//! | sessions.rs | POSIX: finding the orphans in a session |
//! | orphans.rs | Windows: finding the children of those that we have terminated |
//! | walk.rs | Finding the members |
//! | rounds.rs | Signalling them |
//! | results.rs | The file in which keepers say what they have done |
//! | supervisors/ | Having each supervisor in the tree end its own processes |
//! | termination.rs | One step of the ending, and the waits between steps |
// No effect hides in an expression: see clippy.toml.
#![deny(clippy::disallowed_methods, clippy::debug_assert_with_mut_call)]
#![deny(clippy::needless_bitwise_bool, clippy::match_bool, clippy::unused_result_ok)]
// Some of this serves only a keeper, and the one on Windows mostly ends a job object instead.
#![cfg_attr(windows, allow(dead_code))]

mod member;
mod members;
#[cfg(windows)]
mod orphans;
mod results;
mod rounds;
#[cfg(unix)]
mod sessions;
mod stops;
mod supervisors;
mod target;
mod termination;
mod walk;

pub use target::Target;
pub use termination::{Termination, terminate};
#[cfg(unix)]
pub use walk::list;
