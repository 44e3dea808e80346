//! Ending everything that the command started, from whichever supervising process is left.

use std::os::fd::AsFd;
use std::time::Duration;

use super::{Plan, Scope, warn};
use crate::model::pid::Pid;
use crate::process::Process;
use crate::process::identity::Detail;
use crate::process::tree::{self, KILL_PATIENCE, Target};
use crate::process::wait::Deadline;
use crate::sys;
use crate::sys::posix::children::{self, Among};
use crate::sys::posix::signals::Signals;

fn this_process() -> Option<Process> {
    Process::open(Pid::current(), Detail::Unique).ok()
}

/// Descendants that came with this process through exec. They are not the command's.
pub fn inherited() -> Vec<Process> {
    let list = || this_process()?.descendants(true).ok();
    children::exists(Among::All).then(list).flatten().unwrap_or_default()
}

fn reap_all() {
    while children::reap(Among::All).is_some() {}
}

pub struct Teardown<'a> {
    plan: &'a Plan,
    /// It leads the process group.
    command: Pid,
    spared: &'a [Process],
    root: Option<Process>,
    adopts: bool,
}

impl<'a> Teardown<'a> {
    /// `adopts` says whether this process is a subreaper.
    pub fn new(plan: &'a Plan, command: Pid, spared: &'a [Process], adopts: bool) -> Self {
        Self { plan, command, spared, root: this_process(), adopts }
    }

    /// Gives the command's leftovers their time to end by themselves, unless we are told to end.
    pub fn linger(&self, signals: &Signals, line: &impl AsFd) {
        let deadline = Deadline::after(self.plan.linger);
        let whole = self.plan.scope == Scope::Tree;
        while self.adopts && !deadline.has_passed() && signals.take().is_none() {
            reap_all();
            if !children::exists(if whole { Among::All } else { Among::Group(self.command) })
                || children::await_any(&[signals.as_fd(), line.as_fd()], deadline.left()) == Some(1)
            {
                return;
            }
        }
    }

    /// The command must not have been reaped, so that the group's number is still its own.
    pub fn run(&self, signals: &Signals) {
        let group = Among::Group(self.command);
        let grace = Deadline::after(self.plan.grace);
        let limit = Deadline::after(self.plan.grace.saturating_add(KILL_PATIENCE));
        if self.adopts {
            reap_all();
            if !children::exists(Among::All) {
                return;
            }
        }
        let whole = self.plan.scope == Scope::Tree && self.spared.is_empty();
        let mut strays = Some(self.command);
        // A process that forks and exits at once can slip through any listing, but the kernel knows
        // whether we still have a child.
        while let Some(survivors) = self.terminate(strays.take(), grace) {
            reap_all();
            if !survivors.is_empty() {
                let pids: Vec<_> = survivors.iter().map(Pid::to_string).collect();
                return warn(format_args!("could not end process {}", pids.join(", ")));
            }
            if !children::exists(if whole { Among::All } else { group }) || limit.has_passed() {
                return;
            }
            if grace.has_passed() {
                children::signal(group, sys::KILL);
            }
        }
        // Without a process table, the group is all that can be reached.
        for (signal, deadline) in [(sys::TERM, grace), (sys::KILL, limit)] {
            children::signal(group, signal);
            children::signal(group, sys::CONT);
            while children::exists(group) && !deadline.has_passed() {
                children::await_any(&[signals.as_fd()], deadline.left());
                signals.take();
                reap_all();
            }
        }
    }

    /// Returns the survivors, or `None` if the processes cannot be listed.
    fn terminate(&self, strays: Option<Pid>, grace: Deadline) -> Option<Vec<Pid>> {
        let group = (self.plan.scope == Scope::Group).then_some(self.command);
        let target = Target { root: self.root.as_ref()?, group, strays, spared: self.spared };
        let mut interrupt = || {
            reap_all();
            Ok(())
        };
        let grace = grace.left().unwrap_or(Duration::MAX);
        Some(tree::terminate(&target, grace, &mut interrupt).ok()?.survivors)
    }
}
