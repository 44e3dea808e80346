//! Linux and Android: pidfds where the kernel allows them, and `/proc`.

mod clock;
mod family;
mod features;
mod filesystem;
mod handle;
mod pidfd;
mod poller;
mod proc;
mod system;
mod table;
mod witness;

pub use clock::{boot_time, clock_offset, outlast_start};
pub use family::{Family, adopt_orphans};
pub use features::features;
pub use handle::Handle;
pub use poller::{Poller, Registration};
pub use system::system;
pub use table::{activity, cmdline, parent, status};
pub use witness::{ask_witness, hold_witness};
