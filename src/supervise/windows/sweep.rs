//! Ending a job's members, a step at a time: the grace for those that were asked, and then the end
//! of the whole job.

use std::time::Duration;

use super::descendants::{living_pids, members};
use crate::model::kinship::Fate;
use crate::model::lifecycle::{Opening, Selection, StopCause};
use crate::model::message::Request;
use crate::model::outcome::Leftover;
use crate::model::pid::Pid;
use crate::model::supervisor::{CLEANUP_LIMIT, KILL_PATIENCE};
use crate::process::channel::Channel;
use crate::process::wait::Deadline;
use crate::process::{Process, keepers};
use crate::supervise::ledger;
use crate::sys::Job;

pub struct Sweep {
    pub selection: Selection,
    /// Those that were there at the start, with the fates that they have if they end now.
    listed: Vec<(Process, Leftover)>,
    /// Keepers in the job. Each ends its own processes, and must be left time for its `cleanup`.
    keepers: Vec<Process>,
    keepers_limit: Deadline,
    grace_ends: Deadline,
    /// When survivors are given up. `None` until the job has been terminated.
    limit: Option<Deadline>,
}

fn is_alive(process: &Process) -> bool {
    !process.has_ended().unwrap_or(false)
}

impl Sweep {
    pub fn new(selection: Selection, job: &Job, opening: Opening, grace: Duration) -> Self {
        let mut living = members(job);
        let everyone = Vec::from_iter(living.iter().map(|(process, _)| process.unpinned()));
        let _kept_on_doubt = keepers::remove_supervisors(&mut living);
        let fate = if opening == Opening::Kill { Fate::Killed } else { Fate::Terminated };
        let mut listed = Vec::new();
        for (process, _) in living {
            if let Some(entry) = ledger::describe(&process, fate) {
                listed.push((process, entry));
            }
        }
        let longest = grace.saturating_mul(2).saturating_add(CLEANUP_LIMIT + KILL_PATIENCE);
        Self {
            selection,
            listed,
            keepers: stop_keepers(everyone, grace),
            keepers_limit: Deadline::after(longest),
            grace_ends: Deadline::after(grace),
            limit: None,
        }
    }

    /// Lets the grace end no later than that time from now.
    pub fn hurry(&mut self, grace: Duration) {
        self.grace_ends = self.grace_ends.or_after(grace);
        self.keepers = stop_keepers(std::mem::take(&mut self.keepers), grace);
    }

    /// `term_sent` are the live members that have been asked to end. Returns whether it has finished.
    pub fn advance(&mut self, job: &Job, term_sent: &[Pid]) -> bool {
        if self.limit.is_none() {
            let has_grace = !term_sent.is_empty() && !self.grace_ends.has_passed();
            if has_grace || (self.keepers.iter().any(is_alive) && !self.keepers_limit.has_passed())
            {
                return false;
            }
            for (process, entry) in &mut self.listed {
                if term_sent.contains(&process.pid()) {
                    entry.fate = Fate::Killed;
                }
            }
            self.limit = Some(Deadline::after(KILL_PATIENCE));
        }
        if living_pids(job).next().is_some() {
            job.terminate();
        } else if !self.listed.iter().any(|(process, ..)| is_alive(process)) {
            return true;
        }
        self.is_overdue()
    }

    pub fn is_overdue(&self) -> bool {
        self.limit.is_some_and(Deadline::has_passed)
    }

    pub fn leftovers(self) -> Vec<Leftover> {
        let mut leftovers = Vec::new();
        for (process, mut entry) in self.listed {
            if is_alive(&process) {
                entry.fate = Fate::Survived;
            }
            leftovers.push(entry);
        }
        leftovers
    }
}

/// Has each keeper among `processes` end everything. Returns those keepers.
fn stop_keepers(processes: Vec<Process>, grace: Duration) -> Vec<Process> {
    let stop = Request::Stop { grace: Some(grace.as_secs_f64()), cause: StopCause::Stop };
    let mut stopped = Vec::new();
    for process in processes {
        if let Ok(Some(stream)) = keepers::connect(&process) {
            Channel::new(stream).send(&stop);
            stopped.push(process);
        }
    }
    stopped
}
