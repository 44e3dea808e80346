//! Ending a job's members, a step at a time: the grace for those that were asked, and then the end
//! of the whole job.

use std::time::Duration;

use super::descendants::{living_pids, members};
use crate::model::kinship::Fate;
use crate::model::lifecycle::Whom;
use crate::model::message::Request;
use crate::model::outcome::Leftover;
use crate::model::pid::Pid;
use crate::model::supervisor::{CLEANUP_LIMIT, KILL_PATIENCE};
use crate::process::Process;
use crate::process::channel::{self, Channel};
use crate::process::wait::Deadline;
use crate::supervise::desk::running;
use crate::sys::Job;

pub struct Sweep {
    pub whom: Whom,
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
    pub fn new(whom: Whom, job: &Job, grace: Duration) -> Self {
        let mut living = members(job);
        let mut keepers = Vec::from_iter(living.iter().map(|(process, _)| process.unpinned()));
        let _kept_on_doubt = channel::remove_supervisors(&mut living);
        let named = living.into_iter().filter_map(|(process, _)| {
            let leftover = Leftover { fate: Fate::Terminated, ..running(&process)? };
            Some((process, leftover))
        });
        let listed = named.collect();
        keepers.retain(|process| stop_keeper(process, grace));
        let longest = grace.saturating_mul(2).saturating_add(CLEANUP_LIMIT + KILL_PATIENCE);
        let (keepers_limit, grace_ends) = (Deadline::after(longest), Deadline::after(grace));
        Self { whom, listed, keepers, keepers_limit, grace_ends, limit: None }
    }

    /// Lets the grace end no later than that time from now.
    pub fn hurry(&mut self, grace: Duration) {
        self.grace_ends = self.grace_ends.or_after(grace);
        self.keepers.retain(|keeper| stop_keeper(keeper, grace));
    }

    /// `told` are the live members that have been asked to end. Returns whether it has finished.
    pub fn advance(&mut self, job: &Job, told: &[Pid]) -> bool {
        if self.limit.is_none() {
            let has_grace = !told.is_empty() && !self.grace_ends.has_passed();
            if has_grace || (self.keepers.iter().any(is_alive) && !self.keepers_limit.has_passed())
            {
                return false;
            }
            let deaf = self.listed.iter_mut().filter(|(it, ..)| told.contains(&it.pid()));
            deaf.for_each(|(_, leftover)| leftover.fate = Fate::Killed);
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
        let settle = |(process, leftover): (Process, Leftover)| match is_alive(&process) {
            true => Leftover { fate: Fate::Survived, ..leftover },
            false => leftover,
        };
        self.listed.into_iter().map(settle).collect()
    }
}

/// Returns whether the process is a keeper, which has now been told to end everything.
fn stop_keeper(process: &Process, grace: Duration) -> bool {
    let stop =
        Request::Stop { grace: Some(grace.as_secs_f64()), cause: "stop".into(), timeout: false };
    channel::connect(process).ok().flatten().map(|it| Channel::new(it).send(&stop)).is_some()
}
