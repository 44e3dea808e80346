//! Watches a tree's memory for `max_memory`, in steps so short that a keeper stays responsive.
//!
//! A sample begins with a survey. Only if that is over the limit does a measurement follow, which
//! reads every member twice. `model::memory` explains both.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use crate::model::memory::{self, Estimate, Footprint, LONGEST_PAUSE};
use crate::model::pid::Pid;
use crate::sys::footprint;

/// A step ends after the first reading that takes it past this.
const SLICE: Duration = Duration::from_millis(10);

/// What the next step does. Each `unread` holds the members that are still to be read.
enum Phase {
    Resting,
    Surveying { unread: Vec<Pid>, resident: BTreeMap<Pid, u64> },
    Measuring { unread: Vec<Pid>, first: BTreeMap<Pid, Footprint> },
    Relisting { first: BTreeMap<Pid, Footprint> },
    Confirming { unread: Vec<(Pid, Footprint)>, held: Vec<Footprint> },
    Exceeded,
}

pub struct MemoryMeter {
    limit: u64,
    phase: Phase,
    estimate: Estimate,
    activity: Activity,
    stopwatch: Stopwatch,
    next_step: Instant,
    /// Until then, a measurement is made only if the estimate is over the limit.
    next_measurement: Instant,
}

impl MemoryMeter {
    /// Fails where memory cannot be read.
    pub fn new(limit: u64) -> io::Result<Self> {
        footprint::probe()?;
        let now = Instant::now();
        Ok(Self {
            limit,
            phase: Phase::Resting,
            estimate: Estimate::default(),
            activity: Activity::new(),
            stopwatch: Stopwatch::default(),
            next_step: now + memory::pause(limit, Duration::ZERO),
            next_measurement: now,
        })
    }

    pub fn time_to_next_step(&self) -> Duration {
        self.next_step.saturating_duration_since(Instant::now())
    }

    /// Does the work that is due, if any. True if that proves the tree to be over its limit.
    /// `list` gives the members that count.
    #[cfg(unix)]
    pub fn step(&mut self, list: impl FnOnce() -> Vec<Pid>) -> bool {
        self.step_through(list)
    }

    /// Does the work that is due, if any. True if that proves the job to be over its limit.
    #[cfg(windows)]
    pub fn step(&mut self, job: &crate::sys::Job) -> bool {
        self.step_through(|| job.pids())
    }

    fn step_through(&mut self, list: impl FnOnce() -> Vec<Pid>) -> bool {
        let began = Instant::now();
        if began < self.next_step {
            return false;
        }
        self.stopwatch.start();
        let mut phase = match std::mem::replace(&mut self.phase, Phase::Resting) {
            Phase::Resting => self.begin_sample(list),
            Phase::Relisting { first } => begin_confirming(first, list()),
            unfinished => unfinished,
        };
        loop {
            phase = self.advance(phase);
            let is_reading = matches!(
                phase,
                Phase::Surveying { .. } | Phase::Measuring { .. } | Phase::Confirming { .. }
            );
            if !is_reading || began.elapsed() >= SLICE {
                break;
            }
        }
        self.stopwatch.stop();
        if matches!(phase, Phase::Exceeded) {
            return true;
        }
        self.phase = phase;
        false
    }

    fn begin_sample(&mut self, list: impl FnOnce() -> Vec<Pid>) -> Phase {
        match self.activity.members_unless_idle(list) {
            Some(unread) => Phase::Surveying { unread, resident: BTreeMap::new() },
            None => self.rest(),
        }
    }

    /// Reads one member, or else concludes the phase.
    fn advance(&mut self, phase: Phase) -> Phase {
        match phase {
            Phase::Surveying { mut unread, mut resident } => {
                let Some(pid) = unread.pop() else { return self.conclude_survey(resident) };
                resident.insert(pid, footprint::resident(pid).unwrap_or(0));
                Phase::Surveying { unread, resident }
            }
            Phase::Measuring { mut unread, mut first } => {
                let Some(pid) = unread.pop() else { return self.conclude_first_readings(first) };
                first.insert(pid, footprint::measure(pid).unwrap_or_default());
                Phase::Measuring { unread, first }
            }
            Phase::Confirming { mut unread, mut held } => {
                let Some((pid, first)) = unread.pop() else {
                    return self.conclude_measurement(memory::proven_total(&held));
                };
                held.push(first.held_until(footprint::measure(pid).unwrap_or_default()));
                Phase::Confirming { unread, held }
            }
            Phase::Resting | Phase::Relisting { .. } | Phase::Exceeded => phase,
        }
    }

    fn conclude_survey(&mut self, resident: BTreeMap<Pid, u64>) -> Phase {
        let unread = resident.keys().copied().collect();
        self.estimate.add_survey(resident);
        let may_be_over = self.estimate.ceiling() > self.limit;
        let seems_over = self.estimate.bytes() > self.limit;
        let is_due = self.activity.has_run && Instant::now() >= self.next_measurement;
        if seems_over || (may_be_over && is_due) {
            self.activity.has_run = false;
            self.stopwatch.begin_measurement();
            return Phase::Measuring { unread, first: BTreeMap::new() };
        }
        self.rest()
    }

    fn conclude_first_readings(&mut self, first: BTreeMap<Pid, Footprint>) -> Phase {
        let total = memory::proven_total(&Vec::from_iter(first.values().copied()));
        if total > self.limit {
            return Phase::Relisting { first };
        }
        self.conclude_measurement(total)
    }

    fn conclude_measurement(&mut self, total: u64) -> Phase {
        self.estimate.add_measurement(total);
        let cost = self.stopwatch.end_measurement();
        self.next_measurement = Instant::now() + memory::pause(self.headroom(), cost);
        let resting = self.rest();
        if total > self.limit { Phase::Exceeded } else { resting }
    }

    fn rest(&mut self) -> Phase {
        self.next_step = Instant::now() + memory::pause(self.headroom(), self.stopwatch.take());
        Phase::Resting
    }

    fn headroom(&self) -> u64 {
        self.limit.saturating_sub(self.estimate.bytes())
    }
}

/// Only those that are still members are read again. A PID may have passed to a stranger, and a
/// member may have left for a session that is spared.
fn begin_confirming(mut first: BTreeMap<Pid, Footprint>, members: Vec<Pid>) -> Phase {
    let mut unread = Vec::new();
    for pid in members {
        if let Some(reading) = first.remove(&pid) {
            unread.push((pid, reading));
        }
    }
    Phase::Confirming { unread, held: Vec::new() }
}

/// Tells whether any member has run. One that has not has neither grown nor forked, and its
/// processor time is far cheaper to read than its children and its size.
struct Activity {
    members: Vec<Pid>,
    listed_at: Instant,
    /// The processor times of the earlier members, read just before `members` was listed.
    times: Vec<(Pid, Duration)>,
    /// A member has run since the last measurement began.
    has_run: bool,
}

impl Activity {
    fn new() -> Self {
        Self { members: Vec::new(), listed_at: Instant::now(), times: Vec::new(), has_run: true }
    }

    /// An idle tree is still listed now and then, since the kernel too can add to its memory.
    fn members_unless_idle(&mut self, list: impl FnOnce() -> Vec<Pid>) -> Option<Vec<Pid>> {
        let mut times = Vec::new();
        for pid in &self.members {
            if let Ok(time) = footprint::processor_time(*pid) {
                times.push((*pid, time));
            }
        }
        let knows_all = !times.is_empty() && times.len() == self.members.len();
        let is_idle = knows_all && times == self.times;
        if is_idle && self.listed_at.elapsed() < LONGEST_PAUSE {
            return None;
        }
        self.has_run |= !is_idle;
        self.times = times;
        self.members = list();
        self.listed_at = Instant::now();
        Some(self.members.clone())
    }
}

/// What sampling has cost in processor time. The time that has passed would be too much on a loaded
/// machine, and would stretch the pauses just when memory is short.
#[derive(Default)]
struct Stopwatch {
    started: Option<(Instant, Duration)>,
    elapsed: Duration,
    /// The cost of the survey that led to the measurement under way.
    survey: Duration,
}

impl Stopwatch {
    fn start(&mut self) {
        let used = footprint::processor_time(Pid::current()).unwrap_or_default();
        self.started = Some((Instant::now(), used));
    }

    fn stop(&mut self) {
        let Some((began, used_before)) = self.started.take() else { return };
        let used = footprint::processor_time(Pid::current()).unwrap_or(Duration::MAX);
        // Windows counts processor time in steps of 16 ms.
        self.elapsed += used.saturating_sub(used_before).min(began.elapsed());
    }

    /// Stops, and returns the cost since the last call.
    fn take(&mut self) -> Duration {
        self.stop();
        std::mem::take(&mut self.elapsed)
    }

    fn begin_measurement(&mut self) {
        self.survey = self.take();
        self.start();
    }

    /// Returns the measurement's cost, and leaves the survey's for `take`.
    fn end_measurement(&mut self) -> Duration {
        let cost = self.take();
        self.elapsed = self.survey;
        cost
    }
}

/// The descendants of `roots`, without the roots themselves, and without `skipped` and its
/// descendants. They are not verified, so they are fit to be measured and not to be signalled.
#[cfg(unix)]
pub fn descendants(roots: &[Pid], skipped: Option<Pid>) -> Vec<Pid> {
    let mut family = crate::sys::Family::default();
    let mut seen = std::collections::BTreeSet::new();
    seen.extend(roots.iter().copied().chain(skipped));
    let mut unlisted = roots.to_vec();
    let mut found = Vec::new();
    while let Some(parent) = unlisted.pop() {
        for child in family.children(parent).unwrap_or_default() {
            let is_new = seen.insert(child);
            if is_new {
                unlisted.push(child);
                found.push(child);
            }
        }
    }
    found
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn step_when_due(meter: &mut MemoryMeter, members: Vec<Pid>) -> bool {
        std::thread::sleep(meter.time_to_next_step());
        meter.step(|| members)
    }

    #[test]
    fn a_long_sample_is_left_unfinished_so_that_the_keeper_can_answer() {
        let mut meter = MemoryMeter::new(1).unwrap();
        step_when_due(&mut meter, vec![Pid::current(); 200_000]);
        assert!(matches!(meter.phase, Phase::Surveying { .. }));
        assert_eq!(meter.time_to_next_step(), Duration::ZERO);
    }

    #[test]
    fn a_process_counts_only_if_it_is_still_a_member_after_its_first_reading() {
        for (later, is_over) in [(vec![Pid::current()], true), (Vec::new(), false)] {
            let mut meter = MemoryMeter::new(1).unwrap();
            // Other tests make page faults, which are set against this.
            let _held = std::hint::black_box(vec![1_u8; 64 << 20]);
            while !matches!(meter.phase, Phase::Relisting { .. }) {
                assert!(!step_when_due(&mut meter, vec![Pid::current()]));
            }
            let mut has_proof = step_when_due(&mut meter, later);
            // On a loaded machine the second reading takes more than one step.
            while matches!(meter.phase, Phase::Confirming { .. }) {
                has_proof = step_when_due(&mut meter, Vec::new());
            }
            assert_eq!(has_proof, is_over);
        }
    }
}
