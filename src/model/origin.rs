//! Descent by unique numbers. Unlike a parent's PID, its unique number stays on record in an orphan.

use std::collections::BTreeSet;

use crate::model::pid::Pid;

/// The numbers of a process and of its parent. Each is `None` where the system hides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub pid: Pid,
    pub unique: Option<u64>,
    /// An orphan's exec replaces it with that of the process that has adopted it.
    pub parent: Option<u64>,
    /// As unique as `unique`, but each exec gives the process a new one.
    pub version: Option<u32>,
    /// The parent's `version` at the fork. Nothing replaces it.
    pub parent_version: Option<u32>,
}

impl Origin {
    pub fn hidden(pid: Pid) -> Self {
        Self { pid, unique: None, parent: None, version: None, parent_version: None }
    }
}

/// An ancestor and its known descendants, those that have ended too, by their unique numbers.
#[derive(Debug, Default)]
pub struct Lineage {
    ancestor: Option<u64>,
    members: BTreeSet<u64>,
    /// Each version that a member has been seen with.
    versions: BTreeSet<u32>,
}

impl Lineage {
    pub fn of(ancestor: Option<u64>) -> Self {
        Self { ancestor, members: ancestor.into_iter().collect(), ..Self::default() }
    }

    pub fn add(&mut self, origin: &Origin) {
        self.members.extend(origin.unique);
        self.versions.extend(origin.version);
    }

    pub fn contains(&self, unique: Option<u64>) -> bool {
        unique.is_some_and(|unique| self.members.contains(&unique))
    }

    /// False for the ancestor itself, and for a process that is known to be older.
    pub fn may_include(&self, origin: &Origin) -> bool {
        origin.unique.zip(self.ancestor).is_none_or(|(unique, ancestor)| unique > ancestor)
    }

    /// Adds each of `origins` that descends from a member, and notes the versions of the members.
    pub fn grow(&mut self, origins: &mut [Origin]) {
        // A parent's number is lower than its child's, so one pass in this order is enough.
        origins.sort_by_key(|origin| origin.unique);
        for origin in origins {
            let by_version = origin.parent_version.is_some_and(|it| self.versions.contains(&it));
            if by_version || self.contains(origin.parent) || self.contains(origin.unique) {
                self.add(origin);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(unique: Option<u64>, parent: Option<u64>) -> Origin {
        Origin { unique, parent, ..Origin::hidden(Pid::new(9).unwrap()) }
    }

    #[test]
    fn descendants_are_found_in_any_order_and_remembered() {
        let mut lineage = Lineage::of(Some(10));
        let table = [(13, 12), (12, 10), (11, 1), (14, 11), (16, 15)];
        lineage.grow(&mut table.map(|(unique, parent)| origin(Some(unique), Some(parent))));
        lineage.grow(&mut [origin(Some(17), Some(13)), origin(Some(18), None), origin(None, None)]);
        assert_eq!(lineage.members, [10, 12, 13, 17].into());
        assert!(!lineage.contains(None));
    }

    #[test]
    fn an_orphan_that_has_called_exec_is_found_by_any_version_that_its_parent_was_seen_with() {
        let versioned = |(unique, parent, version, parent_version)| Origin {
            version: Some(version),
            parent_version,
            ..origin(Some(unique), Some(parent))
        };
        let mut lineage = Lineage::of(Some(10));
        lineage.grow(&mut [(11, 10, 50, None)].map(versioned));
        let orphans = [(12, 1, 60, Some(50)), (13, 1, 61, Some(51)), (14, 1, 62, Some(52))];
        lineage.grow(&mut [(11, 1, 51, None), (15, 1, 63, None)].map(versioned));
        lineage.grow(&mut orphans.map(versioned));
        assert_eq!(lineage.members, [10, 11, 12, 13].into());
    }

    #[test]
    fn only_a_process_that_is_known_to_be_no_younger_is_ruled_out() {
        let origins = [Some(9), Some(10), Some(11), None].map(|unique| origin(unique, None));
        let lineage = Lineage::of(Some(10));
        assert_eq!(origins.map(|it| lineage.may_include(&it)), [false, false, true, true]);
        assert!(Lineage::default().may_include(&origins[0]));
    }
}
