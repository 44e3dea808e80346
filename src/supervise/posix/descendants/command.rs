//! Signalling the command, or the leftover that stands for it.

use super::{Descendants, MainLeftover};
use crate::model::kinship::Fate;
use crate::model::outcome::Leftover;
use crate::process::Process;
use crate::supervise::keeper_core::ProcessView;
use crate::supervise::ledger;
use crate::sys::posix::children::{self, Among};
use crate::sys::posix::groups;
use crate::sys::{self};

impl Descendants<'_> {
    /// Signals the command or, once that has exited, the main leftover.
    pub fn signal(&mut self, signal: i32) {
        if self.exit.is_none() {
            children::signal(Among::Only(self.command), signal);
            return;
        }
        self.choose_main_leftover();
        let Some(main) = &mut self.main_leftover else { return };
        let Ok(_) = main.process.signal(signal) else { return };
        if signal == sys::KILL {
            main.entry.fate = Fate::Killed;
        } else if signal == sys::TERM || signal == self.setup.plan.stop_signal {
            main.entry.fate = Fate::Terminated;
        }
    }

    /// The choice holds until that leftover has ended.
    pub(super) fn choose_main_leftover(&mut self) {
        if self.main_leftover.is_none()
            && let Some(process) = self.oldest_leftover()
            && let Some(entry) = ledger::describe(&process, Fate::Running)
        {
            self.main_leftover = Some(MainLeftover { process, entry });
        }
    }

    pub fn has_main_leftover(&self) -> bool {
        self.main_leftover.is_some()
    }

    /// The main leftover's entry, if it has ended.
    pub fn take_ended_main_leftover(&mut self) -> Option<Leftover> {
        let has_ended = self.main_leftover.as_ref()?.process.has_ended().unwrap_or(false);
        if has_ended { Some(self.main_leftover.take()?.entry) } else { None }
    }

    /// The command, unless it has exited. It may be in the middle of its exit, and is then `None` too.
    pub fn command_process(&self) -> Option<Process> {
        let (process, _) = Process::relative(self.live_command()?).ok()??;
        Some(process)
    }

    /// Whether the command is gone from the process table, but cannot be waited for yet.
    pub fn is_command_exiting(&self) -> bool {
        self.exit.is_none() && matches!(Process::relative(self.command), Ok(None))
    }

    /// Whether the command, or the main leftover in its place, is stopped.
    pub fn is_stopped(&self) -> bool {
        let Some(pid) = self.live_command().or_else(|| self.main_leftover()) else { return false };
        sys::status(pid).is_ok_and(|status| status.live().is_some_and(|status| status.stopped))
    }

    /// Returns whether the command has a group that took the signal. After a server's launcher has
    /// exited, that is the group of the main leftover.
    pub fn signal_group(&self, signal: i32) -> bool {
        let member = match self.live_command() {
            None if self.setup.plan.rules.waits_after_success => self.main_leftover(),
            command => command,
        };
        let Some(group) = member.and_then(groups::group_of) else { return false };
        children::signal(Among::Group(group), signal)
    }
}
