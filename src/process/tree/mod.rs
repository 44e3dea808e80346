//! Ending a process and all its descendants: TERM, a grace, KILL.
//!
//! | File | Job |
//! |---|---|
//! | mod.rs | The order of the steps, and the waits between them |
//! | roster.rs | Finding the members, and what part each plays |
//! | rounds.rs | Signalling them |
//! | stops.rs | Stopping those that fork fast, and making sure that they go on again |
//! | orphans.rs | Windows: finding the children of those that we have terminated |

#[cfg(windows)]
mod orphans;
mod roster;
mod rounds;
mod stops;

use std::io;
use std::thread;
use std::time::{Duration, Instant};

pub use crate::model::kinship::Report;
use crate::model::kinship::{Fence, Stage};
use crate::model::supervisor::CLEANUP_LIMIT;
use crate::process::wait::{Deadline, InterruptCheck};
use crate::process::{Process, Relative};
use crate::sys::{self, Doubt, unless_refused};
pub use roster::Roster;
use roster::{Member, Role};
use rounds::Round;

/// The least time between two looks for new descendants during a wait.
const RESCAN: Duration = Duration::from_millis(50);

/// How long KILL may go without ending anyone before the rest count as survivors.
pub const KILL_PATIENCE: Duration = Duration::from_secs(5);

/// How long a step is tried again while descriptors or memory have run out.
const SHORTAGE_PATIENCE: Duration = Duration::from_millis(200);

/// Gives processes oldest first. They may include some that are still in the tree.
pub type FindStrays<'a> = Box<dyn Fn() -> io::Result<Vec<Relative>> + 'a>;

/// What to end. The caller itself is always skipped.
pub struct Target<'a> {
    pub root: &'a Process,
    pub fence: Fence,
    /// Finds the descendants that have left the tree as orphans, where there is no subreaper.
    pub strays: Option<FindStrays<'a>>,
    /// Left alone, with their descendants.
    pub spared: &'a [Process],
    /// The root is a subreaper. No orphan can escape it, so no member needs to be stopped.
    pub adopts: bool,
}

impl<'a> Target<'a> {
    pub fn tree(root: &'a Process, spared: &'a [Process]) -> Self {
        Self { root, fence: Fence::Everything, strays: None, spared, adopts: false }
    }
}

/// With `stop_signal`, the root alone is ended first, and the rest have a grace of their own.
pub fn terminate(
    target: Target<'_>,
    grace: Duration,
    stop_signal: Option<i32>,
    interrupt: InterruptCheck<'_>,
) -> io::Result<Report> {
    let mut roster = Roster::new(target);
    // On Windows TERM is as abrupt as KILL, and would cost a supervisor its `cleanup`.
    if let Some(signal) = stop_signal.filter(|signal| cfg!(unix) || *signal != sys::TERM) {
        roster.persist(Round::Root(signal))?;
        if !roster.outwait(Deadline::after(grace), |member| member.is_root, interrupt)? {
            roster.persist(Round::Root(sys::KILL))?;
            roster.await_killed(|member| member.is_root, interrupt)?;
        }
    }
    roster.ask_to_end()?;
    roster.finish(Deadline::after(grace), interrupt)
}

/// Which members a wait is for.
type Awaited = fn(&Member) -> bool;

impl Roster<'_> {
    /// Sends TERM to each member that has not had it.
    pub fn ask_to_end(&mut self) -> io::Result<()> {
        self.persist(Round::Term)?;
        self.has_asked_all = true;
        Ok(())
    }

    /// Whether all the members end by themselves before the deadline. Nothing is sent to them.
    #[cfg(unix)]
    pub fn linger(
        &mut self,
        deadline: Deadline,
        interrupt: InterruptCheck<'_>,
    ) -> io::Result<bool> {
        self.walk(None)?;
        self.outwait(deadline, |_| true, interrupt)
    }

    /// Waits out the grace, and sends KILL to what is left.
    pub fn finish(&mut self, grace: Deadline, interrupt: InterruptCheck<'_>) -> io::Result<Report> {
        if !self.outwait(grace, |_| true, interrupt)? {
            self.persist(Round::Kill)?;
            self.await_killed(|member| member.stage == Stage::Killed, interrupt)?;
            #[cfg(windows)]
            self.walk(None)?;
            self.await_supervisors(interrupt)?;
        }
        self.report()
    }

    /// Gives the supervisors in the tree the time to run their `cleanup` and to exit.
    fn await_supervisors(&mut self, interrupt: InterruptCheck<'_>) -> io::Result<()> {
        let cleans_up = |it: &Member| it.supervisor.as_ref().is_some_and(|it| it.cleans_up);
        let cleanup = if self.any(cleans_up) { CLEANUP_LIMIT } else { Duration::ZERO };
        let limit = Deadline::after(KILL_PATIENCE + cleanup);
        while self.any(|member| member.role == Role::Supervisor) && !limit.has_passed() {
            self.wait(limit.or_after(RESCAN), |member| member.role == Role::Supervisor, interrupt)?;
            self.persist(Round::Kill)?;
        }
        if self.any(|member| member.stage != Stage::Killed) {
            self.persist(Round::KillAll)?;
            self.await_killed(|_| true, interrupt)?;
        }
        Ok(())
    }

    /// A round can be repeated, since each member remembers what it has been sent.
    fn persist(&mut self, round: Round) -> io::Result<()> {
        let limit = Deadline::after(SHORTAGE_PATIENCE);
        loop {
            match self.send(round) {
                Err(error) if Doubt::of(&error) == Doubt::Shortage && !limit.has_passed() => {
                    thread::sleep(Duration::from_millis(5));
                }
                result => return result,
            }
        }
    }

    /// Whether the awaited members ended in time, together with those that they started meanwhile.
    fn outwait(
        &mut self,
        deadline: Deadline,
        awaited: Awaited,
        interrupt: InterruptCheck<'_>,
    ) -> io::Result<bool> {
        let mut interval = RESCAN;
        loop {
            self.wait(deadline.or_after(interval), awaited, interrupt)?;
            interrupt()?;
            let began = Instant::now();
            let whole = unless_short(self.walk(None).and_then(|()| self.remind()))?.is_some();
            // A large tree is looked over less often, so that it has the processor to end with.
            interval = RESCAN.max(began.elapsed() * 5);
            let ended = whole && !self.any(awaited);
            if ended || deadline.has_passed() {
                return Ok(ended);
            }
        }
    }

    /// Waits for as long as KILL goes on ending the awaited members.
    fn await_killed(&mut self, awaited: Awaited, interrupt: InterruptCheck<'_>) -> io::Result<()> {
        let mut before = usize::MAX;
        loop {
            let left = self.pending(awaited).count();
            if !(1..before).contains(&left) {
                return Ok(());
            }
            before = left;
            self.wait(Deadline::after(KILL_PATIENCE), awaited, interrupt)?;
        }
    }

    fn pending(&self, awaited: Awaited) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(move |member| member.is_pending() && awaited(member))
    }

    fn any(&self, awaited: Awaited) -> bool {
        self.pending(awaited).next().is_some()
    }

    /// Waits for each awaited member in turn. Once the deadline has passed, it only notes who has
    /// ended. It begins with the last to be signalled, after which the others seldom block.
    fn wait(
        &mut self,
        deadline: Deadline,
        awaited: Awaited,
        interrupt: InterruptCheck<'_>,
    ) -> io::Result<()> {
        for member in self.members.iter_mut().rev().filter(|it| it.is_pending() && awaited(it)) {
            member.ended = loop {
                match unless_short(unless_refused(member.process.wait_gone(deadline, interrupt)))? {
                    Some(ended) => break ended == Some(true),
                    None if deadline.has_passed() => break false,
                    None => interrupt()?,
                }
            };
        }
        Ok(())
    }
}

/// Turns a shortage into `None`, after a pause in which it may pass.
fn unless_short<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if Doubt::of(&error) == Doubt::Shortage => {
            thread::sleep(Duration::from_millis(5));
            Ok(None)
        }
        result => result.map(Some),
    }
}
