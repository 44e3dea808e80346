//! Ending processes and all their descendants: TERM, a grace, KILL.
//!
//! | File | Job |
//! |---|---|
//! | mod.rs | One step of the ending, and the waits between steps |
//! | roster.rs | Finding the members |
//! | rounds.rs | Signalling them |
//! | keepers.rs | Having the supervisors in the tree stand aside meanwhile |
//! | stops.rs | Stopping those that fork fast, and making sure that they go on again |
//! | sessions.rs | POSIX: finding the orphans in a session |
//! | orphans.rs | Windows: finding the children of those that we have terminated |

// Some of this serves only a keeper, and the one on Windows ends a job object instead.
#![cfg_attr(windows, allow(dead_code))]

mod keepers;
#[cfg(windows)]
mod orphans;
mod roster;
mod rounds;
#[cfg(unix)]
mod sessions;
mod stops;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

pub use crate::model::kinship::Report;
use crate::model::kinship::{Fence, Stage};
use crate::model::supervisor::KILL_PATIENCE;
use crate::process::wait::{Deadline, InterruptCheck, soonest};
use crate::process::{Process, Relative};
use crate::sys::{Doubt, unless_refused};
use roster::Role;
pub use roster::Roster;

/// The least time between two looks for new descendants during a wait.
const RESCAN: Duration = Duration::from_millis(50);

/// How long a step is tried again while descriptors or memory have run out.
const SHORTAGE_PATIENCE: Duration = Duration::from_millis(200);

/// Gives processes oldest first. They may include some that are still in the tree.
pub type FindStrays<'a> = Box<dyn Fn() -> io::Result<Vec<Relative>> + 'a>;

/// What to end, and how. The caller itself is always skipped.
pub struct Target<'a> {
    pub roots: Vec<&'a Process>,
    /// Left alone, with their descendants.
    pub spared: &'a [Process],
    /// `None` is the grace of the supervisors in the tree, or else the default.
    pub grace: Option<Duration>,
    /// Each root alone is ended first, with that signal. The rest then have a grace of their own.
    pub stop_signal: Option<i32>,
    /// Once another thread sets this, `terminate` gives no more grace.
    pub hurry: Option<&'a AtomicBool>,

    // The rest is for a supervisor, whose only root is itself.
    pub fence: Fence,
    /// Finds the descendants that have left the tree as orphans, where there is no subreaper.
    pub strays: Option<FindStrays<'a>>,
    /// The root is a subreaper. No orphan can escape it, so no member needs to be stopped.
    pub adopts: bool,
    /// Read each member's name, which is lost once it has ended.
    pub names: bool,
}

impl<'a> Target<'a> {
    pub fn trees(roots: Vec<&'a Process>, spared: &'a [Process], grace: Option<Duration>) -> Self {
        let (fence, (stop_signal, strays, adopts, names)) = (Fence::Everything, Default::default());
        Self { roots, spared, grace, stop_signal, hurry: None, fence, strays, adopts, names }
    }
}

/// The live descendants in the target, parents first. Nothing is sent to them.
pub fn list(target: Target<'_>) -> io::Result<Vec<Relative>> {
    let mut roster = Roster::new(target);
    roster.only_lists = true;
    roster.walk(None)?;
    Ok(roster.pending().map(|member| (member.process.unpinned(), member.status)).collect())
}

/// Returns when all have ended, or have been given up.
pub fn terminate(target: Target<'_>, interrupt: InterruptCheck<'_>) -> io::Result<Report> {
    let mut hurry = target.hurry;
    let mut roster = Roster::new(target);
    let mut shortage = None;
    loop {
        if hurry.take_if(|hurry| hurry.load(Ordering::Relaxed)).is_some() {
            roster.hurry(Duration::ZERO);
        }
        match roster.advance() {
            Ok(true) => return roster.report(),
            Ok(false) => shortage = None,
            Err(error) if Doubt::of(&error) != Doubt::Shortage => return Err(error),
            Err(_) if roster.can_wait_out_shortage() => {}
            Err(error)
                if shortage.get_or_insert(Deadline::after(SHORTAGE_PATIENCE)).has_passed() =>
            {
                return Err(error);
            }
            Err(_) => thread::sleep(Duration::from_millis(5)),
        }
        roster.wait(Deadline::after(roster.time_to_next_step()), interrupt)?;
        interrupt()?;
    }
}

impl Roster<'_> {
    /// Looks the tree over and sends what is due, without waiting. Returns whether all is done. It
    /// can be repeated after an error, since each member remembers what it has been sent.
    pub fn advance(&mut self) -> io::Result<bool> {
        let began = Instant::now();
        if !self.has_signals_due() {
            self.walk(None)?;
            self.remind()?;
        }
        if self.has_signals_due() {
            self.send_round()?;
        }
        self.resume_keepers()?;
        // On Windows the last member to end may have finished creating a child since the walk.
        if cfg!(windows) && self.pending().next().is_none() {
            self.walk(None)?;
        }
        if self.last_progress.elapsed() > KILL_PATIENCE {
            let has_had_all = |it: &&mut roster::Member| it.stage == Stage::Killed;
            self.members.iter_mut().filter(has_had_all).for_each(|member| member.given_up = true);
            self.give_up_on_supervisors();
        }
        // A large tree is looked over less often, so that it has the processor to end with.
        self.interval = RESCAN.max(began.elapsed() * 5);
        Ok(self.pending().next().is_none())
    }

    /// Nothing is lost by waiting during a grace, or for as long as a member may take to die.
    fn can_wait_out_shortage(&self) -> bool {
        let mut graces = self.waves.iter().filter_map(|wave| wave.grace_ends);
        !self.has_signals_due()
            && (graces.any(|it| !it.has_passed()) || self.last_progress.elapsed() < KILL_PATIENCE)
    }

    /// The longest wait before `advance` is called again.
    pub fn time_to_next_step(&self) -> Duration {
        if self.has_signals_due() {
            return Duration::ZERO;
        }
        let graces = self.pending().filter(|member| member.stage != Stage::Killed);
        let graces = graces.map(|member| self.waves[member.wave].grace_ends?.left());
        let next = soonest(graces.filter(|left| *left != Some(Duration::ZERO)));
        // The first wait for a supervisor is short, since most have nothing left to do.
        let supervisors = self.has_keepers().then(|| self.last_progress.elapsed().max(RESCAN / 50));
        soonest([next, supervisors]).unwrap_or(Duration::MAX).min(self.interval)
    }

    pub fn time_since_progress(&self) -> Duration {
        self.last_progress.elapsed()
    }

    /// Notes who has ended. Until the deadline, it waits for each member that has been signalled. It
    /// begins with the last of them, after which the others seldom block.
    pub fn wait(&mut self, deadline: Deadline, interrupt: InterruptCheck<'_>) -> io::Result<()> {
        let has_plain = self.pending().any(|member| member.role == Role::Plain);
        for member in self.members.iter_mut().rev().filter(|member| member.is_pending()) {
            let is_next = match member.role {
                Role::Plain => member.stage != Stage::Listed,
                _ => !has_plain,
            };
            let deadline = if is_next { deadline } else { Deadline::after(Duration::ZERO) };
            match unless_refused(member.process.wait_gone(deadline, interrupt)) {
                Ok(Some(true)) => (member.ended, self.last_progress) = (true, Instant::now()),
                Err(error) if Doubt::of(&error) != Doubt::Shortage => return Err(error),
                Ok(Some(false)) => {}
                _ => thread::sleep(deadline.or_after(RESCAN / 10).left().unwrap_or_default()),
            }
        }
        Ok(())
    }
}
