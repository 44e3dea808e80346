//! Ending a process and all its descendants: TERM, a grace, KILL.

mod roster;

use std::io;
use std::time::{Duration, Instant};

pub use crate::model::kinship::Report;
use crate::model::kinship::Sent;
use crate::model::pid::Pid;
use crate::process::Process;
use crate::process::wait::{Deadline, InterruptCheck};
use crate::sys;
use roster::Roster;

/// The least time between two looks for new descendants during the grace.
const RESCAN: Duration = Duration::from_millis(50);

/// How long KILL may go without ending anyone before the rest count as survivors.
pub const KILL_PATIENCE: Duration = Duration::from_secs(5);

/// What to end. The caller itself is always skipped.
pub struct Target<'a> {
    pub root: &'a Process,
    /// Only the members of this process group.
    pub group: Option<Pid>,
    /// A group whose orphans leave the tree, where there is no subreaper.
    pub strays: Option<Pid>,
    /// Left alone, with their descendants.
    pub spared: &'a [Process],
}

impl<'a> Target<'a> {
    pub fn tree(root: &'a Process) -> Self {
        Self { root, group: None, strays: None, spared: &[] }
    }
}

pub fn terminate(
    target: &Target<'_>,
    grace: Duration,
    interrupt: InterruptCheck<'_>,
) -> io::Result<Report> {
    let mut roster = Roster::new(target)?;
    roster.freeze_and_send(Sent::Term)?;
    if !outwait(&mut roster, Deadline::after(grace), interrupt)? {
        roster.freeze_and_send(Sent::Kill)?;
        let mut before = usize::MAX;
        while (1..before).contains(&roster.pending()) {
            before = roster.pending();
            roster.wait(Deadline::after(KILL_PATIENCE), interrupt)?;
        }
    }
    roster.report()
}

/// Whether all ended in time, together with those that they started meanwhile.
fn outwait(
    roster: &mut Roster<'_>,
    grace: Deadline,
    interrupt: InterruptCheck<'_>,
) -> io::Result<bool> {
    let mut interval = RESCAN;
    loop {
        roster.wait(grace.or_after(interval), interrupt)?;
        interrupt()?;
        let began = Instant::now();
        roster.walk()?;
        // A large tree is looked over less often, so that it has the processor to end with.
        interval = RESCAN.max(began.elapsed() * 5);
        if roster.pending() == 0 || grace.has_passed() {
            return Ok(roster.pending() == 0);
        }
    }
}

impl Sent {
    fn signal(self) -> i32 {
        if self == Self::Kill { sys::KILL } else { sys::TERM }
    }
}
