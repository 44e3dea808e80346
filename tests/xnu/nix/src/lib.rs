//! Stands in for `nix` on the model of xnu, which ../libc describes.

mod event;
mod kqueue;

pub use linux::*;

pub mod sys {
    pub use linux::sys::*;

    pub mod event {
        pub use crate::event::{EvFlags, EventFilter, FilterFlag, KEvent};
        pub use crate::kqueue::Kqueue;
    }
}

pub mod unistd {
    use libc::Process;
    use linux::errno::Errno;
    pub use linux::unistd::*;

    /// `getsid` and `getpgid` use `proc_find`, so they fail for a zombie.
    fn unless_exiting(pid: Option<Pid>, id: linux::Result<Pid>) -> linux::Result<Pid> {
        match pid.map(|pid| Process::find(pid.as_raw())) {
            Some(Err(libc::ESRCH)) => Err(Errno::ESRCH),
            _ => id,
        }
    }

    pub fn getsid(pid: Option<Pid>) -> linux::Result<Pid> {
        unless_exiting(pid, linux::unistd::getsid(pid))
    }

    pub fn getpgid(pid: Option<Pid>) -> linux::Result<Pid> {
        unless_exiting(pid, linux::unistd::getpgid(pid))
    }
}
