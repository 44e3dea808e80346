//! Linux and Android: pidfds where the kernel allows them, and `/proc`.

mod anchor;
mod channel;
mod clock;
mod descriptor;
mod environment;
mod family;
mod features;
mod filesystem;
pub mod footprint;
mod handle;
mod locks;
mod orphans;
mod pidfd;
mod poller;
mod proc;
mod signals;
mod system;
mod table;
mod usage;
mod witness;

pub(super) use anchor::LockAnchor;
pub use anchor::{has_anchor, loses_anchored_locks};
pub use channel::{channel_address, peer_of};
pub use clock::{boot_time, clock_offset, outlast_start, start_clock};
pub use environment::{all_pids, variable};
pub use family::{Family, has_one_child};
pub use features::features;
pub use handle::Handle;
pub use locks::has_lock;
pub(super) use orphans::pipe_handle;
pub use orphans::{adopt_orphans, can_adopt_orphans, origin, origins};
pub use poller::{Poller, Registration};
pub use signals::{Mask, Signals, die_with_parent};
pub(super) use signals::{forbid_core_dump, set_default_action};
pub use system::{is_gvisor, system};
pub use table::{
    cmdline, has_run_exec, has_stopped, ignores_hangup, name, parent, rename, status, tracer,
};
pub use usage::zombie_usage;
pub use witness::{ask_witness, hold_witness};
