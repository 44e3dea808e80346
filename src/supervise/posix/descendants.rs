//! The keeper's descendants: reaping them, listing them, and signalling the command among them.

use std::cell::OnceCell;
use std::io;
use std::time::Duration;

use super::cleanup::is_cleanups;
use super::setup::Setup;
use crate::model::facts::Os;
use crate::model::kinship::{Fate, Filter, birth_order};
use crate::model::lifecycle::Selection;
use crate::model::outcome::{Ending, Leftover};
use crate::model::pid::Pid;
use crate::model::supervisor::Scope;
use crate::process::identity::child_marker;
use crate::process::tree::{self, Target};
use crate::process::{Process, Relative, keepers};
use crate::supervise::keeper_core::ProcessView;
use crate::supervise::ledger;
use crate::sys::posix::children::{self, Among};
use crate::sys::posix::groups;
use crate::sys::{self, Doubt, Family};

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

/// Reaping.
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
        if self.exit.is_some()
            && !self.is_reaped
            && let Ok(has_others) = self.reap_beside_zombie()
        {
            return has_others;
        }
        // Without a listing, the command's zombie would hide every other child.
        self.reap_command();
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

/// Listing.
impl<'a> Descendants<'a> {
    pub fn filter(&self, selection: Selection) -> Filter {
        let session = self.session;
        match (selection, self.setup.plan.scope) {
            (Selection::Attached, _) => {
                Filter::Attached { session, by_hangup: !sys::is_under_nohup() }
            }
            (Selection::Cleanup, _) if self.has_kept => {
                Filter::Group(self.cleanup().and_then(groups::group_of).or(groups::own_group()))
            }
            (Selection::Scope, Scope::Group) => Filter::Group(Some(self.command)),
            (Selection::Scope, Scope::Session) => Filter::Session(session),
            _ => Filter::Everything,
        }
    }

    pub fn target(&self, filter: Filter) -> io::Result<Target<'a>> {
        if self.root.get().is_none() {
            let this = Process::new(child_marker(Pid::current())?, None);
            let _ = self.root.set(Some(this));
        }
        let roots = self.root.get().into_iter().flatten().collect();
        let mut target = Target { filter, adopts: self.adopts, ..Target::trees(roots, &[], None) };
        if let Some(strays) = &self.setup.strays {
            let command = self.command;
            target.strays = Some(Box::new(move || strays.find(command)));
        }
        Ok(target)
    }

    /// Without a subreaper, a daemon that the `cleanup` has started is told from what is kept by the
    /// `cleanup`'s variable.
    pub fn cleanup_target(&self, filter: Filter) -> io::Result<Target<'a>> {
        let (Some(strays), true) = (&self.setup.strays, self.has_kept) else {
            return self.target(filter);
        };
        let command = self.command;
        let find = move || {
            let mut found = strays.find(command)?;
            found.retain(|(process, status)| filter.contains(*status) || is_cleanups(process));
            Ok(found)
        };
        Ok(Target { strays: Some(Box::new(find)), ..Target::trees(Vec::new(), &[], None) })
    }

    pub fn list(&self, filter: Filter) -> io::Result<Vec<Relative>> {
        if self.has_any { tree::list(self.target(filter)?) } else { Ok(Vec::new()) }
    }

    /// Whether those are just this subreaper's descendants. A CHLD then comes when the last ends.
    pub fn is_every_descendant(&self, selection: Selection) -> bool {
        self.adopts && self.filter(selection) == Filter::Everything
    }

    /// A process whose exit comes no later than the end of the last of those processes.
    pub fn sentinel_of(&self, selection: Selection) -> Option<&Process> {
        if self.filter(selection) == Filter::Everything { self.sentinel.as_ref() } else { None }
    }

    /// Looks whether one of those is alive, and notes a new sentinel.
    pub fn look_for_living(&mut self, selection: Selection) -> bool {
        if !self.has_any || self.is_every_descendant(selection) {
            return self.has_any;
        }
        if self.sentinel_of(selection).is_some_and(|it| matches!(it.has_ended(), Ok(false))) {
            return true;
        }
        self.sentinel = None;
        let Ok(living) = self.list(self.filter(selection)) else { return self.adopts };
        let Some((first, _)) = living.first() else {
            return selection != Selection::Attached && self.group_has_unlisted_member();
        };
        if self.setup.strays.is_some() {
            self.sentinel = first.pinned().ok();
        }
        true
    }

    /// Finds a process that forks and exits too fast for any listing. Only macOS can tell, since
    /// Linux counts the command's zombie.
    pub fn group_has_unlisted_member(&self) -> bool {
        // xnu lists a group before it looks its members up, so one look can miss such a process.
        let has_member = || (0..3).any(|_| children::signal(Among::Group(self.command), 0));
        sys::OS == Os::MacOs && has_member() && self.owns_its_group()
    }

    /// Whether the process group that the command leads may be signalled as a whole. The caller can
    /// put another command into it, as a pipeline does, unless the command leads its session too.
    pub fn owns_its_group(&self) -> bool {
        if self.session == Some(self.command) {
            return true;
        }
        // Without a process table, the group is all that we know the descendants by.
        let is_refusal = |error: io::Error| Doubt::of(&error) == Doubt::Refusal;
        if self.adopts {
            return sys::status(Pid::current()).is_err_and(is_refusal);
        }
        self.group_has_stranger().map_or_else(is_refusal, |has_stranger| !has_stranger)
    }

    /// A stranger is a member of the group that is alive before and after a listing, and is not in it.
    fn group_has_stranger(&self) -> io::Result<bool> {
        let mut group = Vec::new();
        for pid in sys::all_pids()? {
            if groups::group_of(pid) == Some(self.command) {
                group.extend(Process::relative(pid)?);
            }
        }
        let ours = self.list(Filter::Everything)?;
        for (member, _) in group {
            if !ours.iter().any(|(process, _)| *process == member) && !member.has_ended()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn oldest_leftover(&self) -> Option<Process> {
        let mut living = self.living(Selection::Scope);
        living.retain(|found| matches!(keepers::is_keeper(found), Ok(false)));
        living.into_iter().map(|(process, _)| process).min_by_key(|it| birth_order(&it.marker))
    }
}

/// Signalling the command.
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
    fn choose_main_leftover(&mut self) {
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
