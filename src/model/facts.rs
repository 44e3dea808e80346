//! What `sys` observes, in terms that are the same on every system.

use crate::model::pid::Pid;

/// Nanoseconds in the clock tick of `/proc`. `USER_HZ` is 100 on all that Rust targets.
pub const TICK: u64 = 10_000_000;

/// The inode of Linux's initial PID namespace. It also stands for the only one of other systems.
pub const INITIAL_NAMESPACE: u64 = 0xEFFF_FFFC;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Os {
    Linux,
    MacOs,
    Windows,
}

/// The machine, boot and PID namespace in which a PID has its meaning.
/// A part is `None` where the system does not have or show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct System {
    pub os: Os,
    /// A [`digest`] of the machine id.
    pub machine: Option<u64>,
    /// A [`digest`] of something that is new at each boot and constant until the next.
    pub boot: Option<u64>,
    pub namespace: Option<u64>,
}

/// What tells a process from the others that have had its PID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Nanoseconds: since boot on Linux, where the true start is less than a [`TICK`] later, and
    /// since the Unix epoch elsewhere, where it is exact.
    pub start: Option<u64>,
    /// A number that the kernel gives to one process only in a boot.
    pub unique: Option<u64>,
}

/// What the kernel shows at a PID. When it will not say, the result is an `Err` instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting<T> {
    /// Nothing, or a zombie.
    Absent,
    Thread,
    Live(T),
}

impl<T> Sighting<T> {
    pub fn live(self) -> Option<T> {
        match self {
            Self::Live(found) => Some(found),
            _ => None,
        }
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Sighting<U> {
        match self {
            Self::Absent => Sighting::Absent,
            Self::Thread => Sighting::Thread,
            Self::Live(found) => Sighting::Live(convert(found)),
        }
    }
}

/// The name and the whole command line of a supervisor's keeper, on Linux.
pub const KEEPER_NAME: &str = "procid-keeper";

/// A live process's entry in the process table. A part is `None` where the system does not show it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// In the unit of [`Identity::start`].
    pub start: Option<u64>,
    /// The parent's PID as the kernel has recorded it. On Windows it may be dead or reused.
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    pub session: Option<Pid>,
    /// It is stopped by a signal, and so handles no other until it is continued.
    pub stopped: bool,
    /// Its main thread is running or waiting for a processor, as far as the system tells.
    pub busy: bool,
    /// It is worth trying to reach it as a keeper. Only Linux can rule that out, by [`KEEPER_NAME`].
    pub may_be_keeper: bool,
}

/// This process's parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parent {
    Is(Pid),
    /// It is outside our PID namespace, so `getppid` gives 0.
    Outside,
    /// It has ended, on a system that gives an orphan no new parent.
    Ended,
}

/// Where a process holds the lock that proves it alive to other containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Witness {
    /// A [`digest`] of what tells the file from a copy or a replacement.
    pub file: u64,
    /// The locked byte.
    pub offset: u64,
    /// The file is on a known local file system.
    pub local: bool,
}

/// The state of the lock that a [`Witness`] describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockState {
    /// The file is missing or was replaced, or the kernel's answer proves nothing.
    Unknown,
    Held,
    /// `local`: the reader, too, sees the file on a known local file system.
    Free {
        local: bool,
    },
}

/// One line of `hermes-procid doctor`.
#[derive(Clone, Copy, Debug)]
pub struct Feature {
    pub name: &'static str,
    pub available: bool,
    /// The guarantee that is weaker without it.
    pub without: &'static str,
}

/// A keyed hash. It is part of the marker's format, so neither key nor algorithm may change.
pub fn digest(bytes: &[u8]) -> u64 {
    siphasher::sip::SipHasher13::new_with_key(b"hermes_procid.v1").hash(bytes)
}
