//! Process groups, sessions and the terminal of a wrapper under `run`.
//!
//! The command takes the front's place in the process group that the caller chose, and the front and
//! the keeper each move to another. A signal that is typed, or sent to that group, then reaches the
//! command directly and once. The front passes on only what is sent to its own PID.
//!
//! A front that leads its session cannot leave its group. There the command gets a session of its
//! own or, if it needs the front's terminal, a group of its own.

use std::io;

use crate::model::pid::Pid;
use crate::sys::posix::groups;

/// Where the caller has put the front.
#[derive(Clone, Copy)]
pub struct Placement {
    pub front: Pid,
    pub group: Option<Pid>,
    pub session: Option<Pid>,
}

impl Placement {
    /// Call it before any of our processes has moved.
    pub fn of(front: Pid) -> Self {
        Self { front, group: groups::own_group(), session: groups::session_of(Pid::current()) }
    }

    /// Whether the caller made a group or a session for the front, and so for the command.
    pub fn has_own_group(self) -> bool {
        self.group == Some(self.front)
    }

    pub fn has_own_session(self) -> bool {
        self.session == Some(self.front)
    }

    /// Called in the keeper, before the command's exec. Returns whether the command is to call
    /// `setsid`, which no other process can do for it.
    pub fn place_command(self, command: Pid) -> io::Result<bool> {
        if self.has_own_session() && !groups::has_terminal() {
            return Ok(true);
        }
        if self.has_own_session() {
            groups::join(command, command)?;
            groups::pass_terminal(self.front, command);
        }
        Ok(false)
    }

    /// Takes this process out of the caller's group, once the command exists. Sooner, the group
    /// could empty and vanish.
    pub fn leave_group(self) -> io::Result<()> {
        // The group of a session's leader is orphaned, so Ctrl+Z does not stop it: no shell would
        // continue it. It stays so only if the command's parent is in another session.
        if self.group == self.session {
            groups::leave_session()
        } else {
            groups::join(Pid::current(), Pid::current())
        }
    }

    /// The command's process group, if it has left one that was made for it. Run directly, it would
    /// lead that group, and starting a new one would change nothing. GNU `timeout` does this.
    pub fn new_group_of(self, command: Pid) -> Option<Pid> {
        let has_moved = |group: &Pid| *group != self.front && !self.has_own_session();
        groups::group_of(command).filter(|group| self.has_own_group() && has_moved(group))
    }

    /// A shell puts the group that it made in the foreground. If the command has left that group,
    /// this passes the terminal on to it. Returns whether it did.
    pub fn pass_terminal_to(self, command: Pid) -> bool {
        let Some(group) = self.new_group_of(command) else { return false };
        groups::pass_terminal(self.front, group)
    }
}
