//! Ending the keeper's descendants: TERM, the grace and KILL, a step at a time.
//!
//! A `Termination` does the work. A step that fails is tried again until the time is up, and
//! meanwhile cruder means are used that need no descriptor and no process table.

use std::io;
use std::time::Duration;

use super::descendants::Descendants;
use crate::model::kinship::{Fate, Filter};
use crate::model::lifecycle::{Opening, Selection};
use crate::model::message::TreeRequest;
use crate::model::outcome::Leftover;
use crate::model::pid::Pid;
use crate::model::supervisor::KILL_PATIENCE;
use crate::process::tree::{Target, Termination};
use crate::process::wait::Deadline;
use crate::supervise::keeper_core::ProcessView;
use crate::supervise::warnings::warn;
use crate::sys::posix::children::{self, Among};
use crate::sys::posix::groups;
use crate::sys::{self, Doubt, Family};

/// How long to wait before a step that failed is repeated.
const RETRY: Duration = Duration::from_millis(20);
/// The first wait for a member's end. A CHLD comes only from a child, so the others are polled.
const FIRST_WAIT: Duration = Duration::from_millis(2);
/// How often in one step our children are killed, while new ones keep coming.
const BLIND_ROUNDS: usize = 100;

/// Where a step of the `Termination` has left it.
enum Progress {
    /// A grace is running, or a supervisor among the members takes its own time.
    Waiting,
    /// All have had KILL, and some are still alive.
    Killing,
    Done,
}

pub struct Sweep<'a> {
    pub selection: Selection,
    /// Set if `terminate_tree` has asked for this sweep.
    pub request: Option<TreeRequest>,
    filter: Filter,
    opening: Opening,
    grace: Duration,
    /// The member that gets a stop signal and a grace before the others, and that signal.
    first: Option<(Pid, i32)>,
    /// Making it can fail too.
    termination: Option<Termination<'a>>,
    /// The command's process group has had TERM as a whole.
    has_asked_group: bool,
    /// When the cruder means go on to KILL, and when they give up.
    grace_ends: Deadline,
    limit: Deadline,
    /// The longest wait before the next step.
    pub time_to_next_step: Duration,
}

impl<'a> Sweep<'a> {
    pub fn new(selection: Selection, filter: Filter, opening: Opening, grace: Duration) -> Self {
        Self {
            selection,
            request: None,
            filter,
            opening,
            grace,
            first: None,
            termination: None,
            has_asked_group: false,
            grace_ends: Deadline::after(grace),
            limit: Deadline::after(grace.saturating_add(KILL_PATIENCE)),
            time_to_next_step: Duration::ZERO,
        }
    }

    pub fn for_tree(request: TreeRequest, grace: Duration, descendants: &Descendants<'a>) -> Self {
        let mut sweep = Self::new(Selection::Anyone, request.filter, request.opening, grace);
        if let Some(signal) = request.stop_signal
            && let Some(main) = descendants.live_command().or_else(|| descendants.main_leftover())
        {
            let both_graces = grace.saturating_mul(2);
            sweep.first = Some((main, signal));
            sweep.grace_ends = Deadline::after(both_graces);
            sweep.limit = Deadline::after(both_graces.saturating_add(KILL_PATIENCE));
        }
        sweep.request = Some(request);
        sweep
    }

    /// Lets the grace end no later than that time from now.
    pub fn hurry(&mut self, grace: Duration) {
        self.grace = self.grace.min(grace);
        self.grace_ends = self.grace_ends.or_after(grace);
        self.limit = self.limit.or_after(grace.saturating_add(KILL_PATIENCE));
        if let Some(termination) = &mut self.termination {
            termination.hurry(grace);
        }
    }

    pub fn leftovers(&self) -> Vec<Leftover> {
        self.termination.as_ref().map_or(Vec::new(), Termination::leftovers)
    }

    /// Whether a descendant has been left alone on purpose, or may have to be.
    pub fn has_exceptions(&self) -> bool {
        self.is_selective() || self.termination.as_ref().is_some_and(Termination::has_exceptions)
    }

    /// Whether the caller of `terminate_tree` has named processes that the cruder means would hit.
    fn is_selective(&self) -> bool {
        self.request.as_ref().is_some_and(|request| request.has_exceptions)
    }

    /// Returns whether it has finished.
    pub fn advance(&mut self, descendants: &mut Descendants<'a>) -> bool {
        // A supervisor that has exited has still left a result to collect.
        let has_supervisors = self.termination.as_ref().is_some_and(Termination::has_supervisors);
        if !descendants.has_any && !has_supervisors {
            return true;
        }
        let problem = match self.step(descendants) {
            Ok(Progress::Waiting) => return false,
            Ok(Progress::Killing) => {
                self.kill_blindly(descendants);
                return false;
            }
            Ok(Progress::Done) => {
                let has_survivor = self.leftovers().iter().any(|it| it.fate == Fate::Survived);
                let has_unlisted = self.look_for_unlisted(descendants);
                if has_survivor || !has_unlisted {
                    return true;
                }
                "could not end a process that keeps changing its PID".into()
            }
            Err(error) => {
                self.ask_group(descendants);
                let is_group_empty = !children::exists(Among::Group(descendants.command));
                if Doubt::of(&error) == Doubt::Refusal && is_group_empty {
                    self.limit = Deadline::after(Duration::ZERO);
                }
                format!("could not end all that the command has left: {error}")
            }
        };
        self.time_to_next_step = self.time_to_next_step.min(RETRY);
        if self.grace_ends.has_passed() {
            self.kill_blindly(descendants);
        }
        let gives_up = self.limit.has_passed() && descendants.has_any;
        if gives_up {
            warn(problem);
        }
        gives_up
    }

    fn step(&mut self, descendants: &Descendants<'a>) -> io::Result<Progress> {
        self.time_to_next_step = RETRY;
        let termination = match self.termination.take() {
            Some(termination) => termination,
            None => Termination::new(self.target(descendants)?),
        };
        let termination = self.termination.insert(termination);
        termination.wait(Deadline::after(Duration::ZERO), &mut || Ok(()))?;
        let is_done = termination.advance(&mut || Ok(()))?;
        let growing_wait = termination.time_since_progress().max(FIRST_WAIT);
        self.time_to_next_step = termination.time_to_next_step().min(growing_wait);
        Ok(if is_done {
            Progress::Done
        } else if termination.is_grace_over() && !termination.has_supervisors() {
            Progress::Killing
        } else {
            Progress::Waiting
        })
    }

    fn target(&self, descendants: &Descendants<'a>) -> io::Result<Target<'a>> {
        let members = match self.selection {
            Selection::Cleanup => descendants.cleanup_target(self.filter)?,
            _ => descendants.target(self.filter)?,
        };
        let mut target = Target {
            grace: Some(self.grace),
            opening: self.opening,
            first: self.first,
            names: true,
            ..members
        };
        if self.has_asked_group {
            let group = descendants.list(Filter::Group(Some(descendants.command)))?;
            target.term_sent.extend(group.iter().map(|(process, _)| process.pid()));
        }
        if let Some(request) = &self.request {
            target.follow(request);
        }
        Ok(target)
    }

    /// Whether every descendant in the command's process group is to be ended.
    fn covers_group(&self) -> bool {
        let names_nobody = self.request.as_ref().is_none_or(|request| {
            request.spared.is_empty() && request.filter == Filter::Everything
        });
        matches!(self.selection, Selection::Scope | Selection::Anyone)
            && names_nobody
            && !self.is_selective()
    }

    /// For when no member could be listed. A group can be signalled without a descriptor.
    fn ask_group(&mut self, descendants: &Descendants<'a>) {
        let has_begun = self.has_asked_group
            || self.opening != Opening::Term
            || self.termination.as_ref().is_some_and(Termination::has_begun);
        if has_begun || !self.covers_group() || !descendants.owns_its_group() {
            return;
        }
        let group = Among::Group(descendants.command);
        self.has_asked_group = children::signal(group, sys::TERM);
        if self.has_asked_group {
            children::signal(group, sys::CONT);
            // The next one will know who has had TERM.
            self.termination = None;
        }
    }

    /// A process that forks and exits at once can slip through every listing, but the kernel knows
    /// whether a subreaper still has a child, and whether a group still has a live member.
    fn look_for_unlisted(&self, descendants: &mut Descendants<'a>) -> bool {
        descendants.reap();
        if self.filter == Filter::Everything && self.has_exceptions() {
            return false;
        }
        if !descendants.adopts {
            return self.covers_group() && descendants.group_has_unlisted_member();
        }
        if self.filter == Filter::Everything {
            return descendants.has_any;
        }
        let group = Among::Group(descendants.command);
        if !descendants.has_any || !self.covers_group() || !children::exists(group) {
            return false;
        }
        // The command's zombie would count as a member.
        descendants.reap_command();
        children::exists(group)
    }

    /// Quick enough to catch such a process, since an unreaped child needs no verifying.
    fn kill_blindly(&self, descendants: &mut Descendants<'a>) {
        if self.filter == Filter::Everything && self.has_exceptions() {
            return;
        }
        if self.covers_group() && descendants.owns_its_group() {
            children::signal(Among::Group(descendants.command), sys::KILL);
        }
        if !descendants.adopts || self.termination.is_none() {
            return;
        }
        for _ in 0..BLIND_ROUNDS {
            let mut targets = Family::default().children(Pid::current()).unwrap_or_default();
            targets.retain(|child| self.covers_child(*child, descendants));
            for child in &targets {
                children::signal(Among::Only(*child), sys::KILL);
            }
            descendants.reap();
            if targets.is_empty() || !descendants.has_any {
                return;
            }
        }
    }

    fn covers_child(&self, child: Pid, descendants: &Descendants<'a>) -> bool {
        self.filter == Filter::Everything
            || (self.covers_group() && groups::group_of(child) == Some(descendants.command))
    }
}
