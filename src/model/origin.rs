//! Descent by unique numbers. Unlike a parent's PID, its unique number stays on record in an orphan.

use std::collections::BTreeSet;

use crate::model::pid::Pid;

/// A process's unique number and that of its parent. Each is `None` where the system hides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub pid: Pid,
    pub unique: Option<u64>,
    pub parent: Option<u64>,
}

/// An ancestor and its known descendants, those that have ended too, by their unique numbers.
#[derive(Debug, Default)]
pub struct Lineage {
    ancestor: Option<u64>,
    members: BTreeSet<u64>,
}

impl Lineage {
    pub fn of(ancestor: Option<u64>) -> Self {
        Self { ancestor, members: ancestor.into_iter().collect() }
    }

    pub fn add(&mut self, unique: Option<u64>) {
        self.members.extend(unique);
    }

    pub fn contains(&self, unique: Option<u64>) -> bool {
        unique.is_some_and(|unique| self.members.contains(&unique))
    }

    /// False for the ancestor itself, and for a process that is known to be older.
    pub fn may_include(&self, origin: &Origin) -> bool {
        origin.unique.zip(self.ancestor).is_none_or(|(unique, ancestor)| unique > ancestor)
    }

    /// Adds each of `origins` that descends from a member.
    pub fn grow(&mut self, origins: &mut [Origin]) {
        // A parent's number is lower than its child's, so one pass in this order is enough.
        origins.sort_by_key(|origin| origin.unique);
        for origin in origins {
            self.add(origin.unique.filter(|_| self.contains(origin.parent)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(unique: Option<u64>, parent: Option<u64>) -> Origin {
        Origin { pid: Pid::new(9).unwrap(), unique, parent }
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
    fn only_a_process_that_is_known_to_be_no_younger_is_ruled_out() {
        let origins = [Some(9), Some(10), Some(11), None].map(|unique| origin(unique, None));
        let lineage = Lineage::of(Some(10));
        assert_eq!(origins.map(|it| lineage.may_include(&it)), [false, false, true, true]);
        assert!(Lineage::default().may_include(&origins[0]));
    }
}
