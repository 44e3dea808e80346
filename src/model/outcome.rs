//! How a command ended, and what it left. docs/running.md specifies the stored form.

use serde::{Deserialize, Serialize};

use crate::model::kinship::{Fate, birth_order};
use crate::model::marker::Marker;
use crate::model::pid::Pid;

/// The most leftovers that an outcome lists.
pub const MOST_LISTED: usize = 1000;
/// The most leftovers that a message on stderr names.
const MOST_NAMED: usize = 8;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
}

impl Ending {
    /// As Python has it: minus the signal's number, or an exit code that is never negative.
    pub fn returncode(self) -> i64 {
        match self {
            Self::Exited(code) => code.cast_unsigned().into(),
            Self::Signalled(signal) => (-signal).into(),
        }
    }

    /// As a shell has it: a death by a signal is 128 plus its number.
    pub fn exit_code(self) -> i32 {
        match self {
            Self::Exited(code) => code,
            Self::Signalled(signal) => 128 + signal,
        }
    }
}

/// The first cause of a command's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Exited,
    Signalled,
    Timeout,
    Stopped,
    OwnerGone,
    MemoryLimit,
    OutputLimit,
}

/// A process that outlived the command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leftover {
    pub pid: Pid,
    pub marker: Marker,
    pub name: String,
    pub fate: Fate,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub version: u32,
    pub reason: Reason,
    pub returncode: i64,
    pub leftovers: Vec<Leftover>,
    pub leftover_count: usize,
    pub cleanup_returncode: Option<i64>,
    /// In seconds.
    pub cpu_time: f64,
    /// In bytes.
    pub max_rss: u64,
}

impl Outcome {
    pub fn new(reason: Reason, ending: Ending, mut leftovers: Vec<Leftover>) -> Self {
        let leftover_count = leftovers.len();
        leftovers.sort_by_key(|leftover| birth_order(&leftover.marker));
        leftovers.truncate(MOST_LISTED);
        Self {
            version: 1,
            reason,
            returncode: ending.returncode(),
            leftovers,
            leftover_count,
            cleanup_returncode: None,
            cpu_time: 0.0,
            max_rss: 0,
        }
    }
}

/// Names those of `leftovers` that met one of `fates`, for a message. `None` if none did.
pub fn named(leftovers: &[Leftover], fates: &[Fate]) -> Option<String> {
    let chosen = leftovers.iter().filter(|leftover| fates.contains(&leftover.fate));
    let names = Vec::from_iter(chosen.map(|it| format!("{} ({})", it.name.escape_debug(), it.pid)));
    let (shown, rest) = names.split_at(names.len().min(MOST_NAMED));
    match rest.len() {
        _ if shown.is_empty() => None,
        0 => Some(shown.join(", ")),
        more => Some(format!("{} and {more} more", shown.join(", "))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::marker::tests::sample;

    fn leftovers(count: i32, fate: Fate) -> Vec<Leftover> {
        let pids = (1..=count).rev().filter_map(Pid::new);
        let marker = |pid| Marker { pid, ..sample() };
        pids.map(|pid| Leftover { pid, marker: marker(pid), name: "a\n".into(), fate }).collect()
    }

    #[test]
    fn endings() {
        const CRASH: i32 = 0xC000_0005_u32.cast_signed();
        for (ending, returncode, exit_code) in [
            (Ending::Exited(0), 0, 0),
            (Ending::Exited(131), 131, 131),
            (Ending::Exited(-1), 0xFFFF_FFFF, -1),
            (Ending::Exited(CRASH), 0xC000_0005, CRASH),
            (Ending::Signalled(11), -11, 139),
        ] {
            assert_eq!((ending.returncode(), ending.exit_code()), (returncode, exit_code));
        }
    }

    #[test]
    fn the_oldest_thousand_are_listed_and_all_are_counted() {
        let outcome =
            Outcome::new(Reason::Exited, Ending::Exited(0), leftovers(1001, Fate::Killed));
        assert_eq!(outcome.leftover_count, 1001);
        assert!(outcome.leftovers.iter().map(|it| it.pid.get()).eq(1..=1000));
    }

    #[test]
    fn a_message_names_a_few_on_one_line() {
        let name = |count| named(&leftovers(count, Fate::Killed), &[Fate::Killed]).unwrap();
        assert_eq!(name(2), r"a\n (2), a\n (1)");
        assert!(name(10).ends_with(r"a\n (3) and 2 more"));
        assert_eq!(named(&leftovers(2, Fate::Running), &[Fate::Killed]), None);
    }
}
