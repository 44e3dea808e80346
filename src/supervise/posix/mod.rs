//! The supervisor on POSIX.
//!
//! ```text
//! Popen ──────────── keeper ── command
//! caller ── front ── keeper ── command
//! ```
//!
//! The keeper starts the command, follows the owner and ends what is left. Where the caller's child
//! must stand in for the command, that child is the front: it takes signals, stops, and exits with
//! the status. Front and keeper are in different process groups, since callers send KILL to the
//! group that they spawned. Both adopt orphans, so if one is killed, the other has every descendant
//! and finishes the work. Where there is no subreaper, as on macOS, strays.rs searches for them.
//!
//! | File | Job |
//! |---|---|
//! | roles.rs | The entry: which process becomes the front, and which the keeper |
//! | setup.rs, placement.rs | What both begin with, and their groups and sessions |
//! | front.rs, relay.rs | The wrapper's signals and terminal |
//! | keeper/ | The keeper's loop |
//! | launch.rs, cleanup.rs, cleanup_output.rs | Starting the command and the `cleanup` |
//! | descendants/, strays.rs | Reaping, listing and signalling the keeper's descendants |
//! | sweep.rs | Ending them: TERM, the grace and KILL |
//! | job_control.rs | Stopping and continuing the front with the command |
//! | memory_limit.rs | Holding `max_memory` |

mod cleanup;
mod cleanup_output;
mod descendants;
mod front;
mod job_control;
mod keeper;
mod launch;
mod memory_limit;
mod placement;
mod relay;
mod roles;
mod setup;
mod strays;
mod sweep;

pub use roles::run;
