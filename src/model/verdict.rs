//! Alive, gone or unknown: the answers, and the rules that choose between them for a marker.

use std::{fmt, io};

use crate::model::facts::{INITIAL_NAMESPACE, Identity, LockState, Os, System, TICK};
use crate::model::marker::Marker;
use crate::model::pid::Pid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Alive,
    Gone,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    InvalidPid,
    BadMarker,
    WitnessHeld,
    WitnessFree,
    Rebooted,
    OtherSystem,
    OtherNamespace,
    Exited,
    NoMarker,
    Reused,
    Match,
    StartTimeMatch,
    ClockDrift,
    Unreadable,
}

impl Reason {
    #[rustfmt::skip]
    const ALL: [Self; 14] = [
        Self::InvalidPid, Self::BadMarker, Self::WitnessHeld, Self::WitnessFree, Self::Rebooted,
        Self::OtherSystem, Self::OtherNamespace, Self::Exited, Self::NoMarker, Self::Reused,
        Self::Match, Self::StartTimeMatch, Self::ClockDrift, Self::Unreadable,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|reason| reason.name() == name)
    }

    #[rustfmt::skip]
    fn row(self) -> (State, &'static str, &'static str) {
        use State::{Alive, Gone, Unknown};
        match self {
            Self::InvalidPid => (Unknown, "invalid_pid", "no process can have that PID"),
            Self::BadMarker => (Unknown, "bad_marker", "the marker is damaged, of a later version, or for another PID"),
            Self::WitnessHeld => (Alive, "witness_held", "it is in another boot or PID namespace, and holds its witness"),
            Self::WitnessFree => (Gone, "witness_free", "it was in another boot or PID namespace, and its witness is free"),
            Self::Rebooted => (Gone, "rebooted", "the marker is from another boot of this machine"),
            Self::OtherSystem => (Unknown, "other_system", "the marker is from another system"),
            Self::OtherNamespace => (Unknown, "other_namespace", "the marker is from another PID namespace"),
            Self::Exited => (Gone, "exited", "there is no such process, or it is a zombie"),
            Self::NoMarker => (Unknown, "no_marker", "the PID is in use, and there is no marker to compare"),
            Self::Reused => (Gone, "reused", "another process, or a thread, has the PID"),
            Self::Match => (Alive, "match", "the marker agrees"),
            Self::StartTimeMatch => (Alive, "start_time_match", "the start time agrees"),
            Self::ClockDrift => (Unknown, "clock_drift", "the start time differs in a way that the clock may explain"),
            Self::Unreadable => (Unknown, "unreadable", "the system will not say"),
        }
    }

    pub fn state(self) -> State {
        self.row().0
    }

    pub fn name(self) -> &'static str {
        self.row().1
    }
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Alive => "alive",
            Self::Gone => "gone",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Debug)]
pub struct Verdict {
    pub pid: Option<Pid>,
    pub reason: Reason,
    /// The system's error, if the reason is `Unreadable`.
    pub cause: Option<io::Error>,
}

impl Verdict {
    pub const INVALID_PID: Self = Self { pid: None, reason: Reason::InvalidPid, cause: None };

    /// An error while observing the process becomes the reason `Unreadable`.
    pub fn new(pid: Pid, outcome: io::Result<Reason>) -> Self {
        let reason = *outcome.as_ref().unwrap_or(&Reason::Unreadable);
        Self { pid: Some(pid), reason, cause: outcome.err() }
    }

    pub fn state(&self) -> State {
        self.reason.state()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (state, name, why) = self.reason.row();
        let who = self.pid.map_or("The process".into(), |pid| format!("Process {pid}"));
        let cause = self.cause.as_ref().map_or(String::new(), |cause| format!(": {cause}"));
        let cause = cause.trim_end_matches('.');
        write!(f, "{who} is {} ({name}): {why}{cause}.", state.name())
    }
}

impl std::error::Error for Verdict {}

/// Whether two optional parts agree, or `None` if they cannot be compared.
fn agree(one: Option<u64>, other: Option<u64>) -> Option<bool> {
    Some(one? == other?)
}

/// Whether the two systems are known to be in the same boot.
pub fn same_boot(there: &System, here: &System) -> bool {
    agree(there.boot, here.boot) == Some(true)
}

/// Why a marker's PID means nothing here, or `None` if it can be looked up.
pub fn elsewhere(there: &System, here: &System) -> Option<Reason> {
    let initial = [there.namespace, here.namespace] == [Some(INITIAL_NAMESPACE); 2];
    match (agree(there.boot, here.boot), agree(there.machine, here.machine)) {
        _ if there.os != here.os => Some(Reason::OtherSystem),
        (Some(false), machine) if machine.unwrap_or(initial) => Some(Reason::Rebooted),
        (Some(false), _) | (None, Some(false)) => Some(Reason::OtherSystem),
        _ => match agree(there.namespace, here.namespace) {
            Some(true) => None,
            Some(false) => Some(Reason::OtherNamespace),
            None => Some(Reason::Unreadable),
        },
    }
}

/// What a witness proves about a process that is [`elsewhere`].
pub fn proven(marker: &Marker, here: &System, lock_state: LockState) -> Option<Reason> {
    match lock_state {
        LockState::Unknown => None,
        LockState::Held => Some(Reason::WitnessHeld),
        // On a shared file system, another kernel's lock may be invisible.
        LockState::Free { local } => {
            let visible = same_boot(&marker.system, here) || (local && marker.witness?.local);
            visible.then_some(Reason::WitnessFree)
        }
    }
}

/// Compares a recorded identity with that of the live process that has its PID.
pub fn compare(os: Os, same_boot: bool, recorded: Identity, seen: Identity) -> Reason {
    let resolution = if os == Os::Linux { TICK } else { 1 };
    let start = recorded.start.zip(seen.start).map(|(a, b)| a.abs_diff(b) < resolution);
    match (agree(recorded.unique, seen.unique), start) {
        (None, None) => Reason::Unreadable,
        (Some(true), _) if same_boot => Reason::Match,
        (Some(false), _) | (_, Some(false)) => Reason::Reused,
        _ => Reason::Match,
    }
}

#[cfg(test)]
mod tests {
    use super::Reason::*;
    use super::*;
    use crate::model::facts::Witness;
    use crate::model::marker::tests::sample;

    /// 0 stands for a missing part.
    fn part(number: u64) -> Option<u64> {
        (number != 0).then_some(number)
    }

    fn linux([machine, boot, namespace]: [u64; 3]) -> System {
        System {
            os: Os::Linux,
            machine: part(machine),
            boot: part(boot),
            namespace: part(namespace),
        }
    }

    #[test]
    fn places() {
        const INIT: u64 = INITIAL_NAMESPACE;
        for (one, other, reason) in [
            ([1, 1, 1], [1, 1, 1], None),
            ([1, 1, 1], [2, 1, 1], None),
            ([1, 1, 1], [0, 0, 1], None),
            ([1, 0, 1], [1, 0, 1], None),
            ([1, 1, 1], [1, 1, 2], Some(OtherNamespace)),
            ([1, 1, 1], [2, 1, 2], Some(OtherNamespace)),
            ([1, 1, 1], [1, 1, 0], Some(Unreadable)),
            ([1, 1, 0], [1, 1, 0], Some(Unreadable)),
            ([1, 1, 1], [1, 2, 2], Some(Rebooted)),
            ([1, 1, INIT], [0, 2, INIT], Some(Rebooted)),
            ([1, 1, INIT], [2, 2, INIT], Some(OtherSystem)),
            ([1, 1, INIT], [0, 2, 1], Some(OtherSystem)),
            ([0, 1, 1], [0, 2, 1], Some(OtherSystem)),
            ([1, 1, INIT], [2, 0, INIT], Some(OtherSystem)),
        ] {
            assert_eq!(elsewhere(&linux(one), &linux(other)), reason, "{one:?} {other:?}");
            assert_eq!(elsewhere(&linux(other), &linux(one)), reason, "{other:?} {one:?}");
        }
        let mac = System { os: Os::MacOs, ..linux([1, 2, INIT]) };
        assert_eq!(elsewhere(&mac, &linux([1, 1, INIT])), Some(OtherSystem));
    }

    #[test]
    fn witnesses() {
        let free = |local| LockState::Free { local };
        for (boot, wrote_local, lock_state, reason) in [
            (2, true, LockState::Unknown, None),
            (9, false, LockState::Held, Some(WitnessHeld)),
            (2, false, free(false), Some(WitnessFree)),
            (9, true, free(true), Some(WitnessFree)),
            (9, true, free(false), None),
            (9, false, free(true), None),
            (0, false, free(false), None),
        ] {
            let witness = Some(Witness { file: 1, offset: 1, local: wrote_local });
            let marker = Marker { witness, ..sample() };
            assert_eq!(proven(&marker, &linux([1, boot, 9]), lock_state), reason);
        }
    }

    #[test]
    fn identities() {
        let identity =
            |[start, unique]: [u64; 2]| Identity { start: part(start), unique: part(unique) };
        for (os, same_boot, recorded, seen, reason) in [
            (Os::Linux, true, [1, 1], [1, 1], Match),
            (Os::Linux, true, [1, 1], [1, 2], Reused),
            (Os::Linux, true, [1, 1], [1 + TICK, 1], Match),
            (Os::Linux, false, [1, 1], [1 + TICK, 1], Reused),
            (Os::Linux, false, [1, 1], [1, 2], Reused),
            (Os::Linux, false, [1, 1], [0, 1], Match),
            (Os::Linux, true, [1, 1], [TICK, 0], Match),
            (Os::Linux, true, [1, 0], [1 + TICK, 1], Reused),
            (Os::Linux, true, [1, 0], [0, 1], Unreadable),
            (Os::Windows, true, [1, 0], [1, 0], Match),
            (Os::Windows, true, [1, 0], [2, 0], Reused),
        ] {
            let found = compare(os, same_boot, identity(recorded), identity(seen));
            assert_eq!(found, reason, "{os:?} {same_boot} {recorded:?} {seen:?}");
        }
    }

    #[test]
    fn sentences() {
        let said = |outcome| Verdict::new(Pid::new(7).unwrap(), outcome).to_string();
        assert_eq!(said(Ok(Match)), "Process 7 is alive (match): the marker agrees.");
        assert!(said(Ok(Exited)).starts_with("Process 7 is gone (exited): "));
        assert_eq!(
            said(Err(io::Error::other("no /proc"))),
            "Process 7 is unknown (unreadable): the system will not say: no /proc."
        );
        assert_eq!(Verdict::INVALID_PID.reason.name(), "invalid_pid");
    }
}
