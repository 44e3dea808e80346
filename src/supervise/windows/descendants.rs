//! The command and what it has started, and how they are asked to end.
//!
//! The only requests that a console program hears are Ctrl+C and Ctrl+Break. Where those could reach
//! a process outside the job, there is no request and no grace.

use std::process::Child;
use std::rc::Rc;
use std::time::Duration;

use super::cleanup::Cleanup;
use super::launch;
use crate::model::kinship::birth_order;
use crate::model::lifecycle::Selection;
use crate::model::marker::Marker;
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::process::{Process, Relative, keepers};
use crate::supervise::keeper_core::ProcessView;
use crate::supervise::plan::Plan;
use crate::supervise::start::Failure;
use crate::sys::{self, Job};

pub struct Descendants {
    pub job: Rc<Job>,
    pub child: Child,
    pub command: Marker,
    pub has_exited: bool,
    /// The command leads a process group, so it can be sent Ctrl+Break but does not hear Ctrl+C.
    pub has_own_group: bool,
    /// The leftover that has been signalled in the command's place.
    pub main_leftover: Option<Process>,
    /// Those that a console event of ours has reached.
    pub term_sent: Vec<Process>,
    pub cleanup: Option<Cleanup>,
}

/// The job's live members, oldest first, except those that cannot be identified and the hosts of
/// their consoles.
pub fn members(job: &Job) -> Vec<Relative> {
    let pids = job.pids().into_iter().filter(|pid| !sys::is_console_host(*pid));
    let found = pids.filter_map(|pid| Process::relative(pid).ok()?);
    let mut members: Vec<_> =
        found.filter(|(it, _)| matches!(it.read(|pid| job.has(pid)), Ok(Some(true)))).collect();
    members.sort_by_key(|(member, _)| birth_order(&member.marker));
    members
}

/// The members that are alive, or may be.
pub fn living_pids(job: &Job) -> impl Iterator<Item = Pid> {
    job.pids()
        .into_iter()
        .filter(|pid| job.has(*pid).unwrap_or(true) && !sys::is_console_host(*pid))
}

impl Descendants {
    pub fn start(plan: &Plan) -> Result<Self, Failure> {
        let is_alone = sys::is_alone_on_console();
        if is_alone {
            sys::hear_ctrl_c();
        }
        let wants_event = [sys::INT, sys::BREAK].contains(&plan.stop_signal);
        let wants_group = plan.rules.mode == Mode::Supervise || wants_event || plan.group.is_some();
        let has_own_group = wants_group && !is_alone;
        let (job, child, command) = launch::start(plan, has_own_group)?;
        Ok(Self {
            job: job.into(),
            child,
            command,
            has_exited: false,
            has_own_group,
            main_leftover: None,
            term_sent: Vec::new(),
            cleanup: None,
        })
    }

    /// Sends the members on our console Ctrl+C, or Ctrl+Break if `signal` or the command's group
    /// calls for that. It sends nothing that could reach a stranger, and asks no member twice.
    pub fn ask_to_end(&mut self, signal: i32) {
        let (hearers, strangers): (Vec<_>, Vec<_>) =
            sys::others_on_console().partition(|pid| self.job.has(*pid).unwrap_or(false));
        if signal == sys::KILL || hearers.is_empty() || !self.living_with_term().is_empty() {
            return;
        }
        let hearing =
            Vec::from_iter(hearers.iter().filter_map(|pid| Process::relative(*pid).ok()?));
        // A process that has broken away from the job is still in the command's group.
        let start = |pid: &Pid| sys::status(*pid).ok()?.live()?.start;
        let is_older =
            |pid| start(pid).zip(self.command.identity.start).is_some_and(|(a, b)| a < b);
        // With the id of a process that is not attached, the event can reach the whole console.
        let is_group_ours = self.has_own_group
            && hearers.contains(&self.command.pid)
            && (!self.job.may_break_away || strangers.iter().all(is_older));
        let is_sent = if strangers.is_empty() {
            sys::send_to_console(if self.has_own_group { sys::BREAK } else { signal })
        } else if is_group_ours {
            sys::send_break(self.command.pid)
        } else {
            false
        };
        if is_sent {
            self.term_sent.extend(hearing.into_iter().map(|(process, _)| process));
        }
    }

    /// The live members that have had a request to end.
    pub fn living_with_term(&self) -> Vec<Pid> {
        let living = self.term_sent.iter().filter(|process| !process.has_ended().unwrap_or(false));
        living.map(Process::pid).collect()
    }

    fn oldest_leftover(&self) -> Option<Process> {
        let mut living = members(&self.job);
        let _kept_on_doubt = keepers::remove_supervisors(&mut living);
        living.into_iter().map(|(process, _)| process).min_by_key(|it| birth_order(&it.marker))
    }

    /// The command or, once that has exited, the oldest leftover.
    pub fn choose_addressee(&mut self) -> Option<Process> {
        if !self.has_exited {
            return Some(Process::new(self.command, None));
        }
        if self.main_leftover.is_none() {
            self.main_leftover = self.oldest_leftover()?.pinned().ok();
        }
        self.main_leftover.as_ref().map(Process::unpinned)
    }
}

impl ProcessView for Descendants {
    /// A daemon is what has broken away, so every choice of processes is the whole job.
    fn living(&self, _selection: Selection) -> Vec<Relative> {
        members(&self.job)
    }

    fn live_command(&self) -> Option<Pid> {
        if self.has_exited { None } else { Some(self.command.pid) }
    }

    fn main_leftover(&self) -> Option<Pid> {
        match &self.main_leftover {
            Some(main) => Some(main.pid()),
            None => self.oldest_leftover().map(|leftover| leftover.pid()),
        }
    }

    fn cleanup(&self) -> Option<Pid> {
        self.cleanup.as_ref().and_then(|cleanup| Pid::new(cleanup.child.id()))
    }

    fn usage(&self) -> (Duration, u64) {
        let (time, peak) = self.job.usage();
        let running = living_pids(&self.job).flat_map(sys::footprint::processor_time).sum();
        (time.saturating_sub(running), peak)
    }
}
