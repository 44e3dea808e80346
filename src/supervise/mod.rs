//! Runs a command, and ends what it has started when that is no longer wanted.
//!
//! `model::lifecycle` decides what happens when. Each system has a keeper, whose loop turns what it
//! observes into events and carries out the actions. The files here are what all keepers share.
//!
//! | File | Job |
//! |---|---|
//! | plan.rs | What the command line asks for |
//! | warnings.rs | What a supervisor writes to stderr |
//! | start.rs, outcome_file.rs | What comes before the command, and the file that comes after it |
//! | clients.rs | The connections to the keeper, and their limits |
//! | ledger.rs | What has become of the processes that the keeper has ended |
//! | tree_requests.rs | The requests of `terminate_tree`, from their arrival to their results |
//! | keeper_core/ | The lifecycle, fed with the clients' requests, and the replies to those |
// No effect hides in an expression: see clippy.toml.
#![deny(clippy::disallowed_methods, clippy::debug_assert_with_mut_call)]
#![deny(clippy::needless_bitwise_bool, clippy::match_bool, clippy::unused_result_ok)]

mod clients;
mod keeper_core;
mod ledger;
mod outcome_file;
pub mod plan;
#[cfg(unix)]
mod posix;
mod start;
mod tree_requests;
mod warnings;
#[cfg(windows)]
mod windows;

pub use crate::model::supervisor::OWN_FAILURE;
pub use plan::Plan;
#[cfg(unix)]
pub use posix::run;
pub use warnings::fail;
#[cfg(windows)]
pub use windows::run;
