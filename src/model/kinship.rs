//! Who belongs to a tree, who is forking fast, and how each member is reported.

use serde::{Deserialize, Serialize};

use crate::model::facts::{Identity, Os, Status, TICK};
use crate::model::marker::Marker;
use crate::model::pid::Pid;

/// False for a "child" that is older than its parent, whose PID it knows from an earlier process.
pub fn may_descend(child: &Marker, parent: &Marker) -> bool {
    child.pid != parent.pid && born_after(child.system.os, child.identity, parent.identity)
}

/// False only if `younger` is known to have started before `older`.
pub fn born_after(os: Os, younger: Identity, older: Identity) -> bool {
    let starts = younger.start.zip(older.start);
    match (os, younger.unique.zip(older.unique)) {
        // xnu keeps a process's parent up to date, whereas a clock step could reorder the starts.
        (Os::MacOs, _) => true,
        (Os::Windows, Some((younger, older))) => younger >= older,
        (Os::Windows, None) => starts.is_none_or(|(younger, older)| younger >= older),
        (Os::Linux, _) => starts.is_none_or(|(younger, older)| younger + TICK > older),
    }
}

/// Sorts the oldest first. Within one tick, PIDs are handed out in order. Unique numbers are not:
/// Linux takes them from a batch for each processor. macOS counts them up, whereas its starts follow
/// the wall clock, which can be set back.
pub fn birth_order(marker: &Marker) -> (Option<u64>, Option<u64>, Pid) {
    (
        marker.identity.unique.filter(|_| marker.system.os == Os::MacOs),
        marker.identity.start,
        marker.pid,
    )
}

/// Whether a process that started at `start` is less than a second old. Both are in nanoseconds.
pub fn is_young(start: Option<u64>, now: u64) -> bool {
    start.is_some_and(|start| now.saturating_sub(start) < 1_000_000_000)
}

/// A process with this many young children is forking fast, and may be stopped while its tree is
/// listed. A shell that polls with `sleep` has one.
pub const FAST_FORKER: usize = 3;

/// Which descendants are to be ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    Everything,
    Group(Option<Pid>),
    /// `None` is a session whose leader is outside our PID namespace.
    Session(Option<Pid>),
    /// Those in that session that are no daemons. A daemon would survive a hang-up: it has left the
    /// session or, if `by_hangup`, it ignores HUP. Its descendants are outside too.
    Attached {
        session: Option<Pid>,
        by_hangup: bool,
    },
}

impl Filter {
    /// A process whose `status` is hidden is inside only `Everything`.
    pub fn contains(self, status: Option<Status>) -> bool {
        match self {
            Self::Everything => true,
            Self::Group(group) => status.is_some_and(|status| status.group == group),
            Self::Session(session) | Self::Attached { session, .. } => {
                status.is_some_and(|status| status.session == session)
            }
        }
    }
}

/// Whether a member's process group may lose its last tie to its session when the tree ends. The
/// kernel sends HUP to such a group if one of its members is stopped at that moment.
pub fn may_be_hung_up(member: Status, callers_group: Option<Pid>) -> bool {
    member.group != member.session && member.group != callers_group
}

/// How far the ending of one member has come, whether or not its signals could be delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It appeared during a grace, so it may be helping its parent to clean up.
    Late,
    /// It was there when the ending began, and has not been asked to end yet.
    Listed,
    /// It has been asked to end, by us or by its supervisor.
    Asked,
    Killed,
}

impl Stage {
    pub fn has_been_signalled(self) -> bool {
        matches!(self, Self::Asked | Self::Killed)
    }

    /// `None` for a process that came and went by itself.
    pub fn fate(self, ended: bool) -> Option<Fate> {
        match (ended, self) {
            (false, _) => Some(Fate::Survived),
            (true, Self::Killed) => Some(Fate::Killed),
            (true, Self::Listed | Self::Asked) => Some(Fate::Terminated),
            (true, Self::Late) => None,
        }
    }
}

/// What has become of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// Nobody has tried to end it.
    Running,
    /// It ended within the grace.
    Terminated,
    Killed,
    /// It could not be ended.
    Survived,
}

/// Three disjoint lists.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Report {
    pub terminated: Vec<Pid>,
    pub killed: Vec<Pid>,
    pub survivors: Vec<Pid>,
}

impl Report {
    pub fn add(&mut self, pid: Pid, stage: Stage, ended: bool) {
        match stage.fate(ended) {
            Some(Fate::Running | Fate::Survived) => self.survivors.push(pid),
            Some(Fate::Killed) => self.killed.push(pid),
            Some(Fate::Terminated) => self.terminated.push(pid),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::facts::System;
    use crate::model::marker::tests::sample;

    fn pid(raw: i32) -> Pid {
        Pid::new(raw).unwrap()
    }

    #[test]
    fn a_child_is_not_older_than_its_parent() {
        const START: u64 = 5 * TICK;
        for (os, start, unique, descends) in [
            (Os::Linux, Some(START), Some(1), true),
            (Os::Linux, Some(START - TICK), Some(9), false),
            (Os::Linux, None, Some(9), true),
            (Os::MacOs, Some(0), Some(9), true),
            (Os::Windows, Some(START), None, true),
            (Os::Windows, Some(START - 1), None, false),
            (Os::Windows, Some(0), Some(9), true),
            (Os::Windows, Some(START + 1), Some(1), false),
        ] {
            let system = System { os, ..sample().system };
            let parent = Marker {
                system,
                identity: Identity { start: Some(START), unique: Some(5) },
                ..sample()
            };
            let child = Marker { pid: pid(9), identity: Identity { start, unique }, ..parent };
            assert_eq!(may_descend(&child, &parent), descends, "{os:?} {start:?} {unique:?}");
            assert!(!may_descend(&parent, &parent));
        }
    }

    #[test]
    fn the_start_and_then_the_pid_give_the_order() {
        let order = [(1, 8, 3), (1, 9, 2), (2, 3, 1)].map(|(start, raw, unique)| {
            let identity = Identity { start: Some(start), unique: Some(unique) };
            birth_order(&Marker { pid: pid(raw), identity, ..sample() })
        });
        assert!(order.is_sorted_by(|older, younger| older < younger));
    }

    #[test]
    fn on_macos_the_order_survives_a_clock_that_is_set_back() {
        let system = System { os: Os::MacOs, ..sample().system };
        let [older, younger] = [(9, 1), (5, 2)].map(|(start, unique)| {
            let identity = Identity { start: Some(start), unique: Some(unique) };
            birth_order(&Marker { system, identity, ..sample() })
        });
        assert!(older < younger);
    }

    #[test]
    fn young_is_less_than_a_second() {
        const NOW: u64 = 500 * TICK;
        let starts = [Some(NOW + 1), Some(NOW), Some(401 * TICK), Some(400 * TICK), None];
        assert_eq!(starts.map(|start| is_young(start, NOW)), [true, true, true, false, false]);
    }

    fn placed(group: i32, session: i32) -> Status {
        Status { group: Pid::new(group), session: Pid::new(session), ..Status::default() }
    }

    #[test]
    fn filters() {
        for (filter, status, inside) in [
            (Filter::Everything, None, true),
            (Filter::Group(Pid::new(7)), Some(placed(7, 1)), true),
            (Filter::Group(Pid::new(7)), Some(placed(8, 7)), false),
            (Filter::Group(None), None, false),
            (Filter::Session(Pid::new(7)), Some(placed(8, 7)), true),
            (Filter::Session(Pid::new(7)), Some(placed(7, 8)), false),
            (Filter::Session(None), Some(placed(8, 0)), true),
        ] {
            assert_eq!(filter.contains(status), inside, "{filter:?} {status:?}");
        }
    }

    #[test]
    fn only_a_job_of_its_own_may_be_hung_up() {
        let members = [placed(5, 1), placed(1, 1), placed(9, 1)];
        assert_eq!(members.map(|it| may_be_hung_up(it, Pid::new(9))), [true, false, false]);
    }

    #[test]
    fn each_member_is_in_one_list_at_most() {
        let mut report = Report::default();
        let stages = [Stage::Late, Stage::Listed, Stage::Asked, Stage::Killed];
        for (raw, stage) in (1..).zip(stages) {
            report.add(pid(raw), stage, true);
            report.add(pid(raw + 10), stage, false);
        }
        let (terminated, survivors) = ([2, 3].map(pid).into(), [11, 12, 13, 14].map(pid).into());
        assert_eq!(report, Report { terminated, killed: vec![pid(4)], survivors });
    }
}
