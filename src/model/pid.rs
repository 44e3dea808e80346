//! A number that a process can have.

use std::fmt;
use std::num::NonZeroI32;

use serde::{Deserialize, Serialize};

/// Always positive, so it can never address a process group or "every process".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "i32")]
pub struct Pid(NonZeroI32);

impl TryFrom<i32> for Pid {
    type Error = &'static str;

    fn try_from(raw: i32) -> Result<Self, Self::Error> {
        Self::new(raw).ok_or("a PID is positive")
    }
}

impl Pid {
    pub fn new(raw: impl TryInto<i32>) -> Option<Self> {
        let positive = raw.try_into().ok().filter(|raw| *raw > 0)?;
        NonZeroI32::new(positive).map(Self)
    }

    pub fn current() -> Self {
        Self::new(std::process::id()).expect("a running process has a PID")
    }

    pub fn get(self) -> i32 {
        self.0.get()
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
