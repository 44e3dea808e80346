//! Linux and Android: pidfds where the kernel allows them, and `/proc`.

mod anchor;
mod clock;
mod descriptor;
mod environment;
mod family;
mod features;
mod filesystem;
mod handle;
mod locks;
mod pidfd;
mod poller;
mod proc;
mod signals;
mod system;
mod table;
mod witness;

pub(super) use anchor::LockAnchor;
pub use clock::{boot_time, clock_offset, outlast_start, start_clock};
pub use environment::{all_pids, variable};
pub use family::{Family, MarkerPipe, adopt_orphans, origin, origins};
pub use features::features;
pub use handle::Handle;
pub(super) use locks::is_open_elsewhere;
pub use locks::{has_lock, is_known_unlocked};
pub use poller::{Poller, Registration};
pub use signals::{END_REQUEST, Mask, Signals};
pub(super) use signals::{forbid_core_dump, set_default_action};
pub use system::system;
pub use table::{activity, cmdline, name, parent, status, tracer};
pub use witness::{ask_witness, hold_witness};
