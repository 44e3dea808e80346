//! Ending leftovers: TERM, the grace and KILL, a step at a time. A step that fails is tried again
//! until the time is up, and meanwhile cruder means are used that need no descriptor.

use std::io;
use std::time::Duration;

use super::descendants::Descendants;
use crate::model::kinship::{Fate, Fence};
use crate::model::lifecycle::Whom;
use crate::model::outcome::Leftover;
use crate::model::pid::Pid;
use crate::model::supervisor::KILL_PATIENCE;
use crate::process::tree::Roster;
use crate::process::wait::Deadline;
use crate::supervise::warn;
use crate::sys::posix::children::{self, Among};
use crate::sys::{self, Doubt, Family};

/// How long to wait before a step that failed is repeated.
const RETRY: Duration = Duration::from_millis(20);

pub struct Sweep<'a> {
    pub whom: Whom,
    fence: Fence,
    /// Making it can fail too.
    roster: Option<Roster<'a>>,
    /// Who has had TERM by other means than the roster.
    told: Option<Fence>,
    grace: Duration,
    grace_ends: Deadline,
    limit: Deadline,
    /// The longest wait before the next step.
    pub pause: Duration,
}

impl<'a> Sweep<'a> {
    pub fn new(whom: Whom, fence: Fence, grace: Duration, told: bool) -> Self {
        let (told, pause) = (told.then_some(Fence::Everything), Duration::ZERO);
        let (grace_ends, limit) = (Deadline::NEVER, Deadline::NEVER);
        let mut sweep = Self { whom, fence, roster: None, told, grace, grace_ends, limit, pause };
        sweep.hurry(grace);
        sweep
    }

    /// Lets the grace end no later than that time from now.
    pub fn hurry(&mut self, grace: Duration) {
        (self.grace, self.grace_ends) = (self.grace.min(grace), self.grace_ends.or_after(grace));
        self.limit = self.limit.or_after(grace.saturating_add(KILL_PATIENCE));
        self.roster.iter_mut().for_each(|roster| roster.hurry(grace));
    }

    pub fn told(&self) -> impl Iterator<Item = Pid> {
        self.roster.iter().flat_map(Roster::told)
    }

    pub fn leftovers(&self) -> Vec<Leftover> {
        self.roster.as_ref().map_or(Vec::new(), Roster::leftovers)
    }

    /// Returns whether it has finished.
    pub fn advance(&mut self, all: &mut Descendants<'a>) -> bool {
        if !all.has_any {
            return true;
        }
        let group = Among::Group(all.command);
        let mut stepped = self.step(all);
        if matches!(stepped, Ok(false)) && self.grace_ends.has_passed() && !self.has_keepers() {
            // The roster's own grace began a moment later. Its KILL must come before the blind one
            // below, or it would report the killed as terminated.
            self.hurry(Duration::ZERO);
            stepped = self.step(all);
        }
        let problem = match stepped {
            // A supervisor among the leftovers must not be killed, and takes its own time.
            Ok(false) if !self.grace_ends.has_passed() || self.has_keepers() => return false,
            Ok(false) => None,
            Ok(true) if self.leftovers().iter().any(|it| it.fate == Fate::Survived) => return true,
            Ok(true) if !self.has_unlisted(all) => return true,
            Ok(true) => Some("could not end a process that keeps changing its PID".into()),
            Err(error) => {
                self.tell_group(all);
                if Doubt::of(&error) == Doubt::Refusal && !children::exists(group) {
                    self.limit = Deadline::after(Duration::ZERO);
                }
                Some(format!("could not end all that the command has left: {error}"))
            }
        };
        self.pause = self.pause.min(RETRY);
        if self.grace_ends.has_passed() {
            self.kill_blindly(all);
        }
        problem.filter(|_| self.limit.has_passed() && all.has_any).map(warn).is_some()
    }

    fn step(&mut self, all: &Descendants<'a>) -> io::Result<bool> {
        self.pause = RETRY;
        let roster = match &mut self.roster {
            Some(roster) => roster,
            none => none.insert(Roster::new(all.target(self.fence, Some(self.grace))?)),
        };
        self.told.into_iter().for_each(|fence| roster.assume_told(fence));
        roster.wait(Deadline::after(Duration::ZERO), &mut || Ok(()))?;
        let is_done = roster.advance()?;
        // A CHLD comes only from a child, so the first pauses are short.
        self.pause = roster.time_to_next_step().min(roster.time_since_progress().max(RETRY / 10));
        Ok(is_done)
    }

    fn has_keepers(&self) -> bool {
        self.roster.as_ref().is_some_and(Roster::has_keepers)
    }

    /// Whether all of the command's process group is to be ended. Another command may have joined
    /// that group, unless the command leads its session too.
    fn covers_group(&self, all: &Descendants<'a>) -> bool {
        self.whom == Whom::Scope && all.owns_its_group()
    }

    /// The command's group can be signalled without a descriptor or a process table.
    fn tell_group(&mut self, all: &Descendants<'a>) {
        let command = all.command;
        let begun = self.told.is_some() || self.roster.as_ref().is_some_and(Roster::has_begun);
        if !begun && self.covers_group(all) && children::signal(Among::Group(command), sys::TERM) {
            children::signal(Among::Group(command), sys::CONT);
            self.told = Some(Fence::Group(Some(command)));
        }
    }

    /// A process that forks and exits at once can slip through every listing, but the kernel knows
    /// whether a subreaper still has a child, and whether a group still has a live member.
    fn has_unlisted(&self, all: &mut Descendants<'a>) -> bool {
        all.reap();
        let group = Among::Group(all.command);
        match self.fence {
            _ if !all.adopts => self.covers_group(all) && all.group_has_live_member(),
            Fence::Everything => all.has_any,
            _ if all.has_any && self.covers_group(all) && children::exists(group) => {
                // The command's zombie would count as a member.
                all.reap_command();
                children::exists(group)
            }
            _ => false,
        }
    }

    /// Quick enough to catch such a process, since an unreaped child needs no verifying.
    fn kill_blindly(&self, all: &mut Descendants<'a>) {
        if self.covers_group(all) {
            children::signal(Among::Group(all.command), sys::KILL);
        }
        let is_whole = all.adopts && self.fence == Fence::Everything && self.roster.is_some();
        for _ in 0..if is_whole { 100 } else { 0 } {
            let listed = Family::default().children(Pid::current()).unwrap_or_default();
            listed.iter().for_each(|child| _ = children::signal(Among::Only(*child), sys::KILL));
            all.reap();
            if listed.is_empty() || !all.has_any {
                return;
            }
        }
    }
}
