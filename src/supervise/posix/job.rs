//! Process groups and the terminal under `run`.
//!
//! The command takes the front's place in the process group that the caller chose, and the front and
//! the keeper each move to another. A signal that is typed, or sent to that group, then reaches the
//! command directly and once. The front passes on only what is sent to its own PID.
//!
//! A front that leads its session cannot leave its group. There the command gets a new one.

use std::io;
use std::time::{Duration, Instant};

use crate::model::pid::Pid;
use crate::process::wait::Deadline;
use crate::sys;
use crate::sys::posix::children;
use crate::sys::posix::{self, groups};

/// Where the caller has put the front.
#[derive(Clone, Copy)]
pub struct Job {
    front: Pid,
    group: Option<Pid>,
    pub session: Option<Pid>,
}

impl Job {
    pub fn of_this_process() -> Self {
        let front = Pid::current();
        Self { front, group: groups::own_group(), session: groups::session_of(front) }
    }

    /// Whether the caller made a group or a session for the front, and so for the command.
    pub fn has_own_group(self) -> bool {
        self.group == Some(self.front)
    }

    fn has_own_session(self) -> bool {
        self.session == Some(self.front)
    }

    /// Called in the command's process, before the exec.
    pub fn place_command(self) -> io::Result<()> {
        if self.has_own_session() {
            groups::join(Pid::current(), Pid::current())?;
            groups::pass_terminal(self.front, Pid::current());
        }
        Ok(())
    }

    /// Called in the keeper, once it has forked the command.
    pub fn move_keeper(self) -> io::Result<()> {
        // The group of a session's leader is orphaned, so Ctrl+Z does not stop it: no shell would
        // continue it. It stays so only if the command's parent is in another session.
        match self.group == self.session {
            true => groups::new_session(),
            false => groups::join(Pid::current(), Pid::current()),
        }
    }

    /// Called in the front, once the command exists. Sooner, the group could empty and vanish.
    pub fn move_front(self) -> io::Result<()> {
        if self.has_own_session() {
            return Ok(());
        }
        if !self.has_own_group() {
            // The keeper leaves the group only after the exec. If the group is to stay orphaned
            // meanwhile, as `move_keeper` explains, the keeper's parent must be in another session.
            return match self.group.is_some() && self.group == self.session {
                true => groups::new_session(),
                false => groups::join(self.front, self.front),
            };
        }
        // The only group that a process can create has its own PID, and ours is taken. So a child
        // creates one, which lasts for as long as we are in it.
        let Some(founder) = children::fork()? else {
            let _ = groups::join(Pid::current(), Pid::current());
            posix::exit_now(0)
        };
        let _already_done = groups::join(founder, founder);
        let joined = groups::join(self.front, founder);
        children::await_and_reap(founder);
        joined
    }

    /// Whether a command that starts a group of its own would leave the caller's empty. Run directly
    /// it would lead that group, and the call would change nothing. GNU `timeout` does this.
    pub fn may_be_deserted(self) -> bool {
        self.has_own_group() && !self.has_own_session()
    }

    /// If the command has left the caller's group, the front goes back there to take its signals.
    /// Returns the command's new group.
    pub fn follow(self, command: Pid) -> Option<Pid> {
        let moved = |group: &Pid| self.may_be_deserted() && *group != self.front;
        let group = groups::group_of(command).filter(moved)?;
        groups::join(self.front, self.front).ok().map(|()| group)
    }

    /// Gives the terminal to the command's new group, if the caller's group is in the foreground.
    pub fn pass_terminal(self, group: Pid) -> bool {
        groups::pass_terminal(self.front, group)
    }
}

/// Looks whether the command has left the caller's group, which the kernel does not report.
///
/// Programs do that as they start, so the checks end with the start-up. After that the front wakes
/// only for events.
pub struct GroupWatch {
    command: Pid,
    began: Instant,
    next_check: Deadline,
}

impl GroupWatch {
    const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
    const LONGEST_PAUSE: Duration = Duration::from_millis(100);
    /// How long the start-up of any command is taken to last.
    const START_UP: Duration = Duration::from_millis(250);
    /// The same for a command that is still running or waiting for a processor, as under load.
    const BUSY_START_UP: Duration = Duration::from_secs(10);

    pub fn new(command: Pid) -> Self {
        Self { command, began: Instant::now(), next_check: Deadline::after(Self::SHORTEST_PAUSE) }
    }

    pub fn time_to_check(&self) -> Option<Duration> {
        self.next_check.left()
    }

    /// Follows the command, if a check is due. Returns `None` after the last check.
    pub fn check(self, job: Job) -> Option<Self> {
        if !self.next_check.has_passed() {
            return Some(self);
        }
        // Asked before the check, since the command may change its group and then go to sleep.
        let age = self.began.elapsed();
        let is_starting = age < Self::START_UP || (age < Self::BUSY_START_UP && self.is_busy());
        let next_check = Deadline::after((3 * age).min(Self::LONGEST_PAUSE));
        (job.follow(self.command).is_none() && is_starting).then_some(Self { next_check, ..self })
    }

    fn is_busy(&self) -> bool {
        sys::status(self.command).is_ok_and(|found| found.live().is_some_and(|status| status.busy))
    }
}
