//! Who belongs to a tree, and how each member is reported.

use crate::model::facts::{Identity, Os, TICK};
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
/// Linux takes them from a batch for each processor.
pub fn birth_order(marker: &Marker) -> (Option<u64>, Pid) {
    (marker.identity.start, marker.pid)
}

/// Which of the processes that a walk meets are ended. The others are only walked through.
#[derive(Clone, Copy, Debug)]
pub struct Selection {
    pub caller: Pid,
    /// Only members of this process group.
    pub group: Option<Pid>,
}

impl Selection {
    pub fn takes(self, pid: Pid, group: Option<Pid>) -> bool {
        pid != self.caller && self.group.is_none_or(|wanted| group == Some(wanted))
    }
}

/// The last thing that was meant for a member, whether or not it could be delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    /// It appeared during the grace.
    Nothing,
    Term,
    Kill,
}

/// Three disjoint lists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub terminated: Vec<Pid>,
    pub killed: Vec<Pid>,
    pub survivors: Vec<Pid>,
}

impl Report {
    pub fn add(&mut self, pid: Pid, sent: Sent, ended: bool) {
        match (ended, sent) {
            (false, _) => self.survivors.push(pid),
            (true, Sent::Kill) => self.killed.push(pid),
            (true, Sent::Term) => self.terminated.push(pid),
            (true, Sent::Nothing) => {}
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
    fn the_caller_and_other_groups_are_spared() {
        for (wanted, member, group, taken) in [
            (None, 2, None, true),
            (None, 1, Some(7), false),
            (Some(7), 2, Some(7), true),
            (Some(7), 1, Some(7), false),
            (Some(7), 7, Some(8), false),
            (Some(7), 2, None, false),
        ] {
            let selection = Selection { caller: pid(1), group: wanted.map(pid) };
            assert_eq!(selection.takes(pid(member), group.map(pid)), taken);
        }
    }

    #[test]
    fn each_member_is_in_one_list_at_most() {
        let mut report = Report::default();
        for (raw, sent) in [(1, Sent::Nothing), (2, Sent::Term), (3, Sent::Kill)] {
            report.add(pid(raw), sent, true);
            report.add(pid(raw + 10), sent, false);
        }
        let survivors = [11, 12, 13].map(pid).into();
        assert_eq!(report, Report { terminated: vec![pid(2)], killed: vec![pid(3)], survivors });
    }
}
