//! The keeper's descendants. This file reaps them, listing.rs lists them, and command.rs signals the
//! command among them.

mod command;
mod listing;

use std::cell::OnceCell;
use std::io;
use std::time::Duration;

use super::setup::Setup;
use crate::model::lifecycle::Selection;
use crate::model::outcome::{Ending, Leftover};
use crate::model::pid::Pid;
use crate::model::supervisor::Scope;
use crate::process::{Process, Relative, keepers};
use crate::supervise::keeper_core::ProcessView;
use crate::sys::posix::children::{self, Among};
use crate::sys::posix::groups;
use crate::sys::{self, Family};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cleanup {
    NotStarted,
    Running(Pid),
    Ended(Ending),
}

/// The oldest leftover, which is signalled in the place of a command that has exited.
struct MainLeftover {
    process: Process,
    /// Its entry for the ledger. The fate is `Running` until it has been asked to end.
    entry: Leftover,
}

pub struct Descendants<'a> {
    setup: &'a Setup<'a>,
    pub command: Pid,
    session: Option<Pid>,
    /// This process is a subreaper, so it has a child for as long as it has any descendant.
    pub adopts: bool,
    /// Where the tree begins. That is this process, which is looked up on first use.
    root: OnceCell<Option<Process>>,
    pub exit: Option<Ending>,
    /// The command's zombie keeps its PID and its group's number from being reused.
    is_reaped: bool,
    main_leftover: Option<MainLeftover>,
    pub cleanup: Cleanup,
    /// There were other descendants when the `cleanup` started.
    pub has_kept: bool,
    /// As of the last `reap`: there may be a descendant other than the command's zombie.
    pub has_any: bool,
    /// Without a subreaper, one descendant. While it lives, no search for others is needed.
    sentinel: Option<Process>,
    cpu_time: Duration,
    max_rss: u64,
}

impl<'a> Descendants<'a> {
    pub fn new(setup: &'a Setup<'a>, command: Pid, adopts: bool) -> Self {
        // macOS does not tell the session of a zombie.
        let leads_session = setup.plan.new_session || setup.plan.scope == Scope::Group;
        let planned_session = if leads_session { Some(command) } else { setup.placement.session };
        Self {
            setup,
            command,
            session: groups::session_of(command).or(planned_session),
            adopts,
            root: OnceCell::new(),
            exit: None,
            is_reaped: false,
            main_leftover: None,
            cleanup: Cleanup::NotStarted,
            has_kept: false,
            has_any: true,
            sentinel: None,
            cpu_time: Duration::ZERO,
            max_rss: 0,
        }
    }

    /// For a front whose keeper was killed. One that is no subreaper has not become the parent of
    /// the keeper's children, and its own may be strangers, so its tree begins at the command.
    pub fn inherit(&mut self, command: Option<Process>, cleanup: Option<Pid>) {
        if !self.adopts {
            self.root = OnceCell::from(command);
        }
        if !children::exists(Among::Only(self.command)) {
            self.exit = Some(Ending::Signalled(sys::KILL));
            self.is_reaped = true;
        }
        self.cleanup = match cleanup {
            None => Cleanup::NotStarted,
            Some(pid) if children::exists(Among::Only(pid)) => Cleanup::Running(pid),
            Some(_) => Cleanup::Ended(Ending::Exited(0)),
        };
    }

    /// How the command has ended, if it has.
    pub fn notice_exit(&mut self) -> Option<Ending> {
        if self.exit.is_some() {
            return self.exit;
        }
        let (_, ending) = children::ended(Among::Only(self.command))?;
        self.exit = Some(ending);
        self.session = self.session_at_exit();
        let (time, peak) = sys::zombie_usage(self.command);
        // A command that Python has forked began with its caller's memory, which the kernel counts.
        let is_callers = peak <= self.setup.plan.callers_peak;
        self.count((time, if is_callers { 0 } else { peak }));
        self.exit
    }

    /// The command may have started a session since we last looked.
    fn session_at_exit(&self) -> Option<Pid> {
        if let Some(session) = groups::session_of(self.command) {
            return Some(session);
        }
        let strays = self.setup.strays.as_ref();
        let has_started_one = strays.is_some_and(|strays| strays.has_session(self.command));
        if has_started_one { Some(self.command) } else { self.session }
    }

    fn count(&mut self, (time, peak): (Duration, u64)) {
        self.cpu_time += time;
        self.max_rss = self.max_rss.max(peak);
    }

    pub fn reap_command(&mut self) {
        if self.exit.is_some() && !self.is_reaped {
            self.is_reaped = children::reap(self.command).is_some();
        }
    }

    /// Returns whether the child had ended.
    fn reap_child(&mut self, child: Pid) -> bool {
        if self.cleanup == Cleanup::Running(child) {
            let Some((_, ending)) = children::ended(Among::Only(child)) else { return false };
            self.cleanup = Cleanup::Ended(ending);
            children::reap(child);
        } else {
            let Some(usage) = children::reap(child) else { return false };
            self.count(usage);
        }
        true
    }

    /// Reaps each child that has ended, but for the command.
    pub fn reap(&mut self) {
        if let Cleanup::Running(cleanup) = self.cleanup {
            self.reap_child(cleanup);
        } else if !self.has_any {
            // With no descendant left, only a `cleanup` can add one.
            return;
        }
        self.has_any = if self.adopts { self.reap_orphans() } else { true };
    }

    /// Returns whether a child is left, the command's zombie aside.
    fn reap_orphans(&mut self) -> bool {
        if self.exit.is_some() && !self.is_reaped {
            match self.reap_beside_zombie() {
                Ok(has_others) => return has_others,
                // Without a listing, the command's zombie would hide every other child.
                Err(_) => self.reap_command(),
            }
        }
        while let Some((child, _)) = children::ended(Among::All) {
            if child == self.command && !self.is_reaped {
                break;
            }
            let has_reaped = self.reap_child(child);
            if !has_reaped {
                break;
            }
        }
        children::exists(Among::All)
    }

    /// The command's zombie is the one that `waitid` would always report, so the other children must
    /// be listed. Returns whether one is left.
    fn reap_beside_zombie(&mut self) -> io::Result<bool> {
        while !sys::has_one_child() {
            let mut others = Family::default().children(Pid::current())?;
            others.retain(|child| *child != self.command);
            let mut has_reaped = false;
            for child in &others {
                has_reaped |= self.reap_child(*child);
            }
            // A child that has just ended has left us its own, which this list may lack.
            if !has_reaped {
                return Ok(!others.is_empty());
            }
        }
        Ok(false)
    }
}

impl ProcessView for Descendants<'_> {
    fn living(&self, selection: Selection) -> Vec<Relative> {
        let mut living = self.list(self.filter(selection)).unwrap_or_default();
        keepers::remove_subtrees(&mut living, self.cleanup());
        living
    }

    fn live_command(&self) -> Option<Pid> {
        if self.exit.is_none() { Some(self.command) } else { None }
    }

    fn main_leftover(&self) -> Option<Pid> {
        match &self.main_leftover {
            Some(main) => Some(main.process.pid()),
            None => self.oldest_leftover().map(|leftover| leftover.pid()),
        }
    }

    fn cleanup(&self) -> Option<Pid> {
        match self.cleanup {
            Cleanup::Running(pid) => Some(pid),
            Cleanup::NotStarted | Cleanup::Ended(_) => None,
        }
    }

    fn usage(&self) -> (Duration, u64) {
        (self.cpu_time, self.max_rss)
    }
}
