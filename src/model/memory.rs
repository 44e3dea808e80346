//! The arithmetic of `max_memory`: what readings prove about a tree, and when to take the next.
//!
//! A *survey* adds up the members' resident sizes. It is cheap, but it counts a shared page once for
//! each member, so it can only prove that a tree is under its limit. A *measurement* divides shared
//! pages among their users. It is slow, and it errs only downwards, so it alone can end a tree.

use std::collections::BTreeMap;
use std::time::Duration;

use super::pid::Pid;

/// Bytes in a second. One process fills about 2.4 GB a second.
const FASTEST_GROWTH: u64 = 4_000_000_000;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Keeps sampling to a tenth of a processor.
const PAUSE_PER_COST: u32 = 9;

/// One reading of one member, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// Its share of the anonymous pages that it maps.
    pub anonymous: u64,
    /// The part of `anonymous` that no other process maps.
    pub private: u64,
    /// Its share of the shared memory that it maps.
    pub shared: u64,
    /// The system would not divide its pages, so each share is the whole page.
    pub is_hidden: bool,
    /// It has not run exec since its fork, so it may share anonymous pages with its relatives.
    pub is_forked: bool,
    /// A page for each page fault of its life, counted just before this reading.
    pub faulted_before: u64,
    /// The same, counted just after it.
    pub faulted_after: u64,
}

impl Footprint {
    /// For a system that charges each process with its own memory only.
    pub fn unshared(bytes: u64) -> Self {
        Self { anonymous: bytes, private: bytes, ..Self::default() }
    }

    /// What the member held all the time from this reading to the `later` one.
    ///
    /// Members are read one after another, so a page can be met twice: its share moves to the
    /// survivors when a worker exits, and one worker may allocate what another has just freed. But
    /// all members held these amounts at one moment, between the first readings and the second.
    pub fn held_until(self, later: Self) -> Self {
        if (self.is_hidden, self.is_forked) != (later.is_hidden, later.is_forked) {
            return Self::default();
        }
        // Memory that was freed and allocated again in between shows as page faults.
        let gained = later.faulted_after.saturating_sub(self.faulted_before);
        Self {
            anonymous: self.anonymous.min(later.anonymous.saturating_sub(gained)),
            private: self.private.min(later.private.saturating_sub(gained)),
            shared: self.shared.min(later.shared.saturating_sub(gained)),
            ..later
        }
    }
}

/// The least that these members can be using together.
///
/// A hidden member's pages may be any other member's too. So this takes the largest of several
/// sums, none of which can hold a page twice.
pub fn proven_total(members: &[Footprint]) -> u64 {
    let mut shown_anonymous = 0;
    let mut shown_shared = 0;
    let mut largest_hidden_anonymous = 0;
    let mut largest_hidden_shared = 0;
    // Two processes that have both run exec share no anonymous page.
    let mut disjoint_anonymous = 0;
    for member in members {
        if member.is_hidden {
            largest_hidden_anonymous = member.anonymous.max(largest_hidden_anonymous);
            largest_hidden_shared = member.shared.max(largest_hidden_shared);
        } else {
            shown_anonymous += member.anonymous;
            shown_shared += member.shared;
        }
        disjoint_anonymous += if member.is_forked { member.private } else { member.anonymous };
    }
    let anonymous = shown_anonymous.max(disjoint_anonymous).max(largest_hidden_anonymous);
    anonymous + shown_shared.max(largest_hidden_shared)
}

/// What surveys and measurements so far suggest that a tree uses. It only sets the pace.
#[derive(Debug, Default)]
pub struct Estimate {
    /// Each member's resident size in the last survey.
    resident: BTreeMap<Pid, u64>,
    /// The last measurement, plus the members' growth in the surveys since.
    extrapolated: Option<u64>,
}

impl Estimate {
    pub fn add_survey(&mut self, resident: BTreeMap<Pid, u64>) {
        // A new member is left out, since all that a forked one has at first is its parent's.
        let mut growth = 0;
        for (pid, now) in &resident {
            if let Some(before) = self.resident.get(pid) {
                growth += *now as i64 - *before as i64;
            }
        }
        self.extrapolated = self.extrapolated.map(|bytes| bytes.saturating_add_signed(growth));
        self.resident = resident;
    }

    pub fn add_measurement(&mut self, bytes: u64) {
        self.extrapolated = Some(bytes);
    }

    /// The tree used no more than this.
    pub fn ceiling(&self) -> u64 {
        self.resident.values().sum()
    }

    /// Too low after copy-on-write, which changes no resident size.
    pub fn bytes(&self) -> u64 {
        self.ceiling().min(self.extrapolated.unwrap_or(u64::MAX))
    }
}

/// How long to wait after a sample that took `cost`, and found `headroom` bytes below the limit.
pub fn pause(headroom: u64, cost: Duration) -> Duration {
    let time_to_fill = Duration::from_micros(headroom / (FASTEST_GROWTH / 1_000_000));
    time_to_fill.clamp(SHORTEST_PAUSE, LONGEST_PAUSE).max(cost * PAUSE_PER_COST)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn program(anonymous: u64) -> Footprint {
        Footprint::unshared(anonymous)
    }

    fn worker(anonymous: u64, private: u64) -> Footprint {
        Footprint { anonymous, private, is_forked: true, ..Footprint::default() }
    }

    fn hidden(member: Footprint) -> Footprint {
        Footprint { is_hidden: true, private: 0, ..member }
    }

    fn mapping(shared: u64) -> Footprint {
        Footprint { shared, ..Footprint::default() }
    }

    #[test]
    fn no_page_is_counted_twice() {
        let table: &[(&str, &[Footprint], u64)] = &[
            ("nobody", &[], 0),
            ("separate programs", &[program(100), program(50)], 150),
            ("workers that share", &[program(50), worker(50, 0), worker(60, 10)], 160),
            ("shared memory", &[program(10), mapping(40), mapping(40)], 90),
            ("hidden programs", &[hidden(program(100)), hidden(program(50)), program(5)], 155),
            ("hidden workers", &[hidden(program(200)), hidden(worker(200, 0))], 200),
            ("one large hidden worker", &[program(10), hidden(worker(300, 0))], 300),
            ("a hidden parent's workers", &[hidden(program(200)), worker(130, 30)], 230),
            ("a small hidden daemon", &[hidden(worker(1, 0)), program(50), worker(50, 0)], 100),
            ("one mapping, hidden twice", &[hidden(mapping(80)), hidden(mapping(80))], 80),
            ("one mapping, hidden once", &[hidden(mapping(80)), mapping(40)], 80),
        ];
        for (case, members, total) in table {
            assert_eq!(proven_total(members), *total, "{case}");
        }
    }

    #[test]
    fn only_what_was_held_between_two_readings_counts() {
        let faulted = |member, bytes| Footprint { faulted_after: bytes, ..member };
        let table = [
            ("steady", program(100), program(100), 100),
            ("growing", program(100), faulted(program(130), 30), 100),
            ("shrinking", program(100), program(20), 20),
            ("its share grew as a sibling exited", worker(50, 0), worker(100, 100), 50),
            ("freed and allocated again", program(100), faulted(program(100), 100), 0),
            ("mapped again", mapping(100), faulted(mapping(100), 70), 30),
            ("gone", program(100), Footprint::default(), 0),
            ("ran exec", worker(100, 0), program(100), 0),
            ("became hidden", program(50), hidden(program(100)), 0),
        ];
        for (case, first, second, held) in table {
            assert_eq!(proven_total(&[first.held_until(second)]), held, "{case}");
        }
    }

    #[test]
    fn an_estimate_follows_growth_since_the_last_measurement() {
        let survey = |sizes: &[u64]| (1..).flat_map(Pid::new).zip(sizes.to_vec()).collect();
        let mut estimate = Estimate::default();
        estimate.add_survey(survey(&[100, 100]));
        assert_eq!(estimate.bytes(), 200);
        estimate.add_measurement(100);
        estimate.add_survey(survey(&[100, 100, 100]));
        assert_eq!((estimate.bytes(), estimate.ceiling()), (100, 300));
        estimate.add_survey(survey(&[100, 90, 150]));
        assert_eq!(estimate.bytes(), 140);
        estimate.add_survey(survey(&[30]));
        assert_eq!(estimate.bytes(), 30);
    }

    #[test]
    fn the_pause_shrinks_near_the_limit_and_grows_with_the_cost() {
        for (headroom, cost, milliseconds) in [
            (0, 0, 10),
            (400_000_000, 0, 100),
            (u64::MAX, 0, 1000),
            (0, 5, 45),
            (u64::MAX, 700, 6300),
        ] {
            assert_eq!(pause(headroom, Duration::from_millis(cost)).as_millis(), milliseconds);
        }
    }
}
