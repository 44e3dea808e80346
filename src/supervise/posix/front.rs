//! The front: the process that the caller sees in place of the command. It is a client of the keeper
//! that passes signals on, stops with the command, and exits with its status.

use std::io;
use std::os::fd::AsFd;

use super::descendants::Descendants;
use super::keeper;
use super::relay::Relay;
use super::setup::{Partner, Setup};
use crate::model::lifecycle::Lifecycle;
use crate::model::message::{Reply, Request};
use crate::model::outcome::Ending;
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::process::Process;
use crate::process::channel::Channel;
use crate::process::owner::Subject;
use crate::process::wait::Deadline;
use crate::sys::posix::children::{self, Among};
use crate::sys::posix::signals::{self, SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU};
use crate::sys::posix::{await_any, await_either};
use crate::sys::{self, POLL_INTERVAL, Signals};

struct Front<'a> {
    setup: &'a Setup<'a>,
    signals: Signals,
    keeper: Pid,
    channel: Channel,
    relay: Option<Relay>,
    adopts: bool,

    // How far the keeper has come.
    life: Lifecycle,
    command: Option<Pid>,
    /// The command, for a front that will not adopt it.
    pinned: Option<Process>,
    cleanup: Option<Pid>,
}

/// Returns how the wrapper is to end. `owner` is one that the keeper may be unable to follow.
pub fn run(
    setup: &Setup<'_>,
    (keeper, channel): Partner,
    owner: Option<Subject>,
    adopts: bool,
) -> io::Result<Ending> {
    let mut front = Front {
        setup,
        signals: Signals::listen()?,
        keeper,
        channel,
        relay: None,
        adopts,
        life: Lifecycle::new(setup.plan.rules),
        command: None,
        pinned: None,
        cleanup: None,
    };
    setup.release_inherited();
    if setup.plan.rules.mode == Mode::Run {
        front.make_way();
    }
    match front.serve(owner) {
        Some(status) => Ok(status),
        None => Ok(front.after_keeper()),
    }
}

impl Front<'_> {
    /// Leaves the caller's process group to the command, which waits for that before its exec.
    fn make_way(&mut self) {
        let forked = |reply| if let Reply::ForkedCommand(pid) = reply { Some(pid) } else { None };
        let Some(command) = self.channel.await_message(Deadline::NEVER, forked) else { return };
        self.hear(Reply::ForkedCommand(command));
        // On failure the front stays in the command's group, so a group signal reaches the command twice.
        let placement = self.setup.placement;
        if !placement.has_own_group() {
            let _ = placement.leave_group();
        } else if !placement.has_own_session() {
            self.relay = Relay::start(placement, command).ok();
        }
        self.channel.send(&Request::Moved { relay: self.relay.as_ref().map(|relay| relay.pid) });
    }

    /// `None` if the keeper has ended without an outcome.
    fn serve(&mut self, mut owner: Option<Subject>) -> Option<Ending> {
        loop {
            self.pass_signals_on();
            if owner.as_ref().is_some_and(Subject::is_gone) {
                owner = None;
                self.channel.send(&Request::OwnerGone);
            }
            while let Some(reply) = self.channel.receive() {
                if let Reply::Outcome { status, stays, .. } = reply {
                    if !stays {
                        children::await_and_reap(self.keeper);
                    }
                    return Some(status);
                }
                self.hear(reply);
            }
            // A child that has not called exec yet holds the keeper's end, so this is all there is.
            if self.channel.has_closed() {
                return None;
            }
            self.reap_other_children();
            self.channel.flush();
            let stream = self.channel.stream.as_fd();
            let sinks = Vec::from_iter(self.channel.has_unsent().then_some(stream));
            await_either(
                &[self.signals.as_fd(), stream],
                &sinks,
                owner.as_ref().map(|_| POLL_INTERVAL),
            );
        }
    }

    /// As PID 1 the front has other children. Those of a dead keeper are left for `after_keeper`.
    fn reap_other_children(&self) {
        while let Some((child, _)) = children::ended(Among::All) {
            let is_relay = self.relay.as_ref().is_some_and(|relay| relay.pid == child);
            if is_relay || children::ended(Among::Only(self.keeper)).is_some() {
                return;
            }
            let Some(_) = children::reap(child) else { return };
        }
    }

    fn hear(&mut self, reply: Reply) {
        match reply {
            Reply::Ready => {
                // The command is reaped once its outcome is taken.
                self.relay = None;
                self.channel.send(&Request::Take);
            }
            Reply::Stopped(signal) => self.stop_with_command(signal),
            Reply::ForkedCommand(command) => self.note_command(command),
            Reply::ForkedCleanup(cleanup) => self.cleanup = Some(cleanup),
            Reply::State(life) => self.life = *life,
            _ => {}
        }
    }

    fn note_command(&mut self, command: Pid) {
        self.command = Some(command);
        if let Some(strays) = &self.setup.strays {
            strays.note(command);
        }
        if self.adopts {
            return;
        }
        let Ok(Some((process, status))) = Process::relative(command) else { return };
        // It is the keeper's unreaped child if the keeper is still its parent afterwards.
        if status.is_none_or(|status| status.parent == Some(self.keeper)) {
            self.pinned = Some(process);
        }
    }

    fn pass_signals_on(&mut self) {
        let mut requests = Vec::new();
        while let Some(arrival) = self.signals.next() {
            // The keeper sends CONT to continue the front alone.
            if arrival.sender != Some(self.keeper) {
                requests.extend(self.translate(arrival.signal));
            }
        }
        if let Some(signal) = self.relay.as_ref().and_then(Relay::uncatchable_signal) {
            let new_group = self.command.and_then(|it| self.setup.placement.new_group_of(it));
            if new_group.is_some() {
                requests.push(Request::GroupSignal(signal));
            }
            if signal == sys::KILL {
                self.relay = None;
            }
        }
        for request in &requests {
            self.channel.send(request);
        }
        if !requests.is_empty() {
            // Whoever has stopped the whole tree may continue only what they spawned.
            children::signal(Among::Only(self.keeper), sys::CONT);
        }
    }

    /// If the command has left the group that a shell has put in the foreground, gives it the
    /// terminal. Returns whether it did.
    fn pass_terminal_on(&self) -> bool {
        match (self.command, self.setup.plan.rules.mode) {
            (Some(command), Mode::Run) => self.setup.placement.pass_terminal_to(command),
            _ => false,
        }
    }

    /// What the keeper is to do about a signal that the front has received. On CONT, as after `fg`,
    /// the command first gets the terminal.
    fn translate(&self, signal: i32) -> Option<Request> {
        let has_passed_terminal = if signal == sys::CONT { self.pass_terminal_on() } else { false };
        Some(match (self.setup.plan.rules.mode, signal) {
            // They may have been meant for the whole group, as Ctrl+C is.
            (Mode::Run, SIGINT | SIGQUIT) if self.setup.placement.has_own_group() => {
                Request::GroupSignal(signal)
            }
            (Mode::Run, _) if has_passed_terminal => Request::GroupSignal(signal),
            (Mode::Run, _) => Request::Signal(signal),
            (Mode::Supervise, sys::TERM | SIGINT | SIGHUP) => Request::Interrupt(signal),
            (Mode::Supervise, sys::CONT) => Request::GroupSignal(signal),
            // The command starts with default actions, and would die of what the caller ignores.
            (Mode::Supervise, _) if signals::is_ignored(signal) => return None,
            (Mode::Supervise, SIGTSTP | SIGTTIN | SIGTTOU) => Request::Suspend(signal),
            (Mode::Supervise, _) => Request::Signal(signal),
        })
    }

    /// Stops the front by the command's signal, so that a shell sees its job stop.
    fn stop_with_command(&mut self, signal: i32) {
        if matches!(signal, SIGTTIN | SIGTTOU) {
            let has_passed_terminal = self.pass_terminal_on();
            if has_passed_terminal {
                return self.channel.send(&Request::GroupSignal(sys::CONT));
            }
        }
        // The keeper sends `Continued` before its CONT, so one of the two cancels a stop that is late.
        // STOP cannot be held back for that check, and is sent by the keeper itself.
        if signal == sys::STOP {
            return self.channel.send(&Request::ReadyToStop);
        }
        let mut later = Vec::new();
        signals::stop_by(signal, || {
            while let Some(reply) = self.channel.receive() {
                later.push(reply);
            }
            !later.contains(&Reply::Continued) && !self.channel.has_closed()
        });
        if self.setup.plan.rules.mode == Mode::Supervise {
            // The kernel does not stop an orphaned group, and then no CONT would come for the command.
            signals::send_to_self(sys::CONT);
        }
        for reply in later {
            self.hear(reply);
        }
    }

    /// A keeper that exits without an outcome has not started the command. For one that was killed,
    /// the front does the rest.
    fn after_keeper(mut self) -> Ending {
        let keepers_end = loop {
            if let Some((_, ending)) = children::ended(Among::Only(self.keeper)) {
                break ending;
            }
            await_any(&[], Some(POLL_INTERVAL / 200));
        };
        children::reap(self.keeper);
        self.relay = None;
        match (keepers_end, self.command) {
            (Ending::Signalled(_), Some(command)) => {
                let mut descendants = Descendants::new(self.setup, command, self.adopts);
                descendants.inherit(self.pinned, self.cleanup);
                keeper::take_over(self.setup, self.signals, self.life, descendants)
            }
            _ => keepers_end,
        }
    }
}
