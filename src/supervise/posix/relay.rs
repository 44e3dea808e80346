//! The relay: a child of the front that stays in a process group that was made for the command.
//!
//! The kernel reports no change of group. Were the command to start a group of its own, the first
//! one would be empty, and `killpg`, Ctrl+C and `fg` would reach nobody. So the relay waits there,
//! and passes a signal on if the command has left by the time that it comes.

use std::io::{self, PipeWriter};
use std::os::fd::AsFd;

use super::placement::Placement;
use crate::model::pid::Pid;
use crate::sys::posix::children::{self, Among, Change};
use crate::sys::posix::{self, await_any, descriptors, groups, signals};
use crate::sys::{self, Signals};

pub struct Relay {
    pub pid: Pid,
    /// Its EOF tells the relay that the front has been killed.
    _lifeline: PipeWriter,
}

impl Relay {
    /// Also takes the front out of its group. The command must stay unreaped while the relay lives.
    pub fn start(placement: Placement, command: Pid) -> io::Result<Self> {
        let (lifeline, _lifeline) = io::pipe()?;
        let Some(pid) = children::fork()? else {
            descriptors::close_all_but(&lifeline);
            pass_signals_on(placement, command, lifeline);
            posix::exit_now(0)
        };
        let relay = Self { pid, _lifeline };
        // The only group that a process can create has its own PID, and the front's is taken. So the
        // relay creates one, which lasts for as long as the front is in it.
        groups::join(pid, pid)?;
        groups::join(placement.front, pid)?;
        groups::join(pid, placement.front)?;
        Ok(relay)
    }

    /// STOP or KILL, if one has reached the relay, which cannot pass those on itself.
    pub fn uncatchable_signal(&self) -> Option<i32> {
        if children::ended(Among::Only(self.pid)).is_some() {
            return Some(sys::KILL);
        }
        match children::stop_or_continue(self.pid)? {
            Change::Stopped(_) => Some(sys::STOP),
            Change::Continued | Change::Ended(_) => None,
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        children::signal(Among::Only(self.pid), sys::KILL);
        children::await_and_reap(self.pid);
    }
}

fn pass_signals_on(placement: Placement, command: Pid, lifeline: impl AsFd) {
    let Ok(signals) = Signals::listen() else { return };
    loop {
        while let Some(arrival) = signals.next() {
            if arrival.signal == sys::CONT {
                placement.pass_terminal_to(command);
            }
            if let Some(group) = placement.new_group_of(command) {
                signals::send_to_group(group, arrival.signal);
            }
        }
        let last_ready = await_any(&[signals.as_fd(), lifeline.as_fd()], None);
        if last_ready == Some(1) {
            return;
        }
    }
}
