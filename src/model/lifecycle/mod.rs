//! A command's life under a supervisor, as a state machine: an event and the time in, actions out.
//!
//! It is the same on every system, and for `run` and `supervise`, which differ only in their
//! [`Rules`]. Times count from the command's start. docs/architecture.md has a diagram.
//!
//! | File | Job |
//! |---|---|
//! | rules.rs | What the caller has chosen, and what the command's exit means under those choices |
//! | events.rs | What goes into the machine, and what comes out |
//! | phase.rs, duty.rs | Where the command's life stands, and what is still to be ended |
//! | state.rs | All of the state, and what a keeper can read from it |
//! | step.rs | What each event and each deadline does |
// No effect hides in an expression: see clippy.toml.
#![deny(clippy::disallowed_methods, clippy::debug_assert_with_mut_call)]
#![deny(clippy::needless_bitwise_bool, clippy::match_bool, clippy::unused_result_ok)]

mod duty;
mod events;
mod phase;
mod rules;
mod state;
mod step;
#[cfg(test)]
mod tests;

pub use events::{Action, Event, Opening, Remains, Selection, StopCause, Urgency};
pub use phase::Phase;
pub use rules::Rules;
pub use state::Lifecycle;
