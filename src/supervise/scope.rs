//! Ending everything that the command started, from whichever supervising process is left.

use std::os::fd::AsFd;
use std::time::Duration;

use super::{Plan, Scope, warn};
use crate::pid::Pid;
use crate::process::Process;
use crate::sys;
use crate::sys::posix::children::{self, Among};
use crate::sys::posix::signals::Signals;
use crate::tree::{self, KILL_PATIENCE, Target};
use crate::wait::Deadline;

/// Children that came with this process through exec. They are not the command's.
pub fn inherited_children() -> Vec<Process> {
    let list = || Process::open(Pid::current()).ok()?.descendants(true).ok();
    children::exists(Among::All).then(list).flatten().unwrap_or_default()
}

pub struct Teardown<'a> {
    pub plan: &'a Plan,
    pub spared: &'a [Process],
}

fn reap_all() {
    while children::reap(Among::All).is_some() {}
}

impl Teardown<'_> {
    /// `command` leads the group, and must not have been reaped, so that the number is still its own.
    pub fn run(&self, command: Pid, signals: &Signals) {
        let grace = Deadline::after(self.plan.grace);
        let group = Among::Group(command);
        match self.terminate(command, true, self.plan.grace) {
            Some(survivors) if survivors.is_empty() => {}
            Some(survivors) => {
                let pids: Vec<_> = survivors.iter().map(Pid::to_string).collect();
                return warn(format_args!("could not end process {}", pids.join(", ")));
            }
            // Without a process table, the group is all that can be reached.
            None => [sys::TERM, sys::CONT]
                .into_iter()
                .for_each(|signal| children::signal(group, signal)),
        }

        // A process that forks and exits at once can slip through any listing, but the kernel knows
        // whether we still have a child.
        let whole = self.plan.scope == Scope::Tree && self.spared.is_empty();
        let limit =
            Deadline::after(grace.left().unwrap_or(Duration::MAX).saturating_add(KILL_PATIENCE));
        let mut listable = true;
        loop {
            reap_all();
            let ours = if whole && listable { Among::All } else { group };
            if !children::exists(ours) || limit.has_passed() {
                return;
            }
            if grace.has_passed() {
                children::signal(group, sys::KILL);
            }
            let left = grace.left().unwrap_or(Duration::MAX);
            listable = listable && self.terminate(command, false, left).is_some();
            if !listable {
                let until = if grace.has_passed() { limit } else { grace };
                children::await_any(&[signals.as_fd()], until.left());
                signals.take();
            }
        }
    }

    /// Returns the survivors, or `None` if the processes could not be listed.
    fn terminate(&self, command: Pid, with_strays: bool, grace: Duration) -> Option<Vec<Pid>> {
        let target = Target {
            root: &Process::open(Pid::current()).ok()?,
            group: (self.plan.scope == Scope::Group).then_some(command),
            strays: with_strays.then_some(command),
            spared: self.spared,
        };
        let mut pause = || {
            reap_all();
            Ok(())
        };
        Some(tree::terminate(&target, grace, &mut pause).ok()?.survivors)
    }
}
