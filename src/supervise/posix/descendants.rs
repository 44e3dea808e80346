//! The keeper's descendants: reaping them, listing them, and signalling the command among them.

use std::cell::OnceCell;
use std::io;
use std::time::Duration;

use super::Setup;
use super::sweep::Sweep;
use crate::model::facts::Os;
use crate::model::kinship::{Fate, Fence, birth_order};
use crate::model::lifecycle::Whom;
use crate::model::outcome::{Ending, Leftover};
use crate::model::pid::Pid;
use crate::model::supervisor::Scope;
use crate::process::identity::child_marker;
use crate::process::tree::{self, FindStrays, Target};
use crate::process::{Process, Relative, channel};
use crate::supervise::desk::{Facts, running};
use crate::sys::posix::children::{self, Among};
use crate::sys::posix::groups;
use crate::sys::{self, Family};

pub struct Descendants<'a> {
    setup: &'a Setup<'a>,
    pub command: Pid,
    session: Option<Pid>,
    /// This process is a subreaper, so it has a child for as long as it has any descendant.
    pub adopts: bool,
    /// Where the tree begins. That is this process, which is looked up on first use.
    roots: OnceCell<&'static [Process]>,
    pub exit: Option<Ending>,
    /// The command's zombie keeps its PID and its group's number from being reused.
    is_reaped: bool,
    /// The leftover that has been signalled in the command's place.
    heir: Option<(Process, Leftover)>,
    /// The command, or its heir, has had its request to end.
    pub told: Option<Pid>,
    pub cleanup: Option<Pid>,
    pub cleanup_exit: Option<Ending>,
    /// There were other descendants when the `cleanup` started.
    pub has_kept: bool,
    pub sweep: Option<Sweep<'a>>,
    /// As of the last `reap`: there may be a descendant other than the command's zombie.
    pub has_any: bool,
    /// On macOS, one descendant. While it lives, the process table need not be searched again.
    sentinel: Option<Process>,
    usage: (Duration, u64),
}

impl<'a> Descendants<'a> {
    pub fn new(setup: &'a Setup<'a>, command: Pid, adopts: bool) -> Self {
        // macOS does not tell the session of a zombie.
        let own = setup.plan.new_session || setup.plan.scope == Scope::Group;
        let session =
            groups::session_of(command).or(own.then_some(command)).or(setup.placement.session);
        let ((has_kept, sweep, sentinel, usage), has_any) = (Default::default(), true);
        Self {
            setup,
            command,
            session,
            adopts,
            roots: OnceCell::new(),
            exit: None,
            is_reaped: false,
            heir: None,
            told: None,
            cleanup: None,
            cleanup_exit: None,
            has_kept,
            sweep,
            has_any,
            sentinel,
            usage,
        }
    }

    /// For a front whose keeper was killed. One that is no subreaper has not become the parent of
    /// the keeper's children, and its own may be strangers, so its tree begins at the command.
    pub fn inherit(&mut self, command: Option<Process>, cleanup: Option<Pid>) {
        if !self.adopts {
            self.roots = OnceCell::from(&*Vec::from_iter(command).leak());
        }
        if !children::exists(Among::Only(self.command)) {
            (self.exit, self.is_reaped) = (Some(Ending::Signalled(sys::KILL)), true);
        }
        self.cleanup = cleanup.filter(|cleanup| children::exists(Among::Only(*cleanup)));
        self.cleanup_exit = (self.cleanup != cleanup).then_some(Ending::Exited(0));
    }

    /// How the command has ended, if it has.
    pub fn notice_exit(&mut self) -> Option<Ending> {
        if self.exit.is_none() {
            self.exit = Some(children::ended(Among::Only(self.command))?.1);
            let (command, strays) = (self.command, self.setup.strays.as_ref());
            let own = || strays?.has_session(command).then_some(command);
            self.session = groups::session_of(command).or_else(own).or(self.session);
            self.count(sys::zombie_usage(self.command));
        }
        self.exit
    }

    fn count(&mut self, (time, memory): (Duration, u64)) {
        self.usage = (self.usage.0 + time, self.usage.1.max(memory));
    }

    pub fn reap_command(&mut self) {
        self.is_reaped =
            self.is_reaped || (self.exit.is_some() && children::reap(self.command).is_some());
    }

    fn reap_child(&mut self, child: Pid) -> bool {
        if self.cleanup != Some(child) {
            return children::reap(child).map(|usage| self.count(usage)).is_some();
        }
        self.cleanup_exit = children::ended(Among::Only(child)).map(|(_, ending)| ending);
        self.cleanup.take_if(|_| self.cleanup_exit.is_some()).and_then(children::reap).is_some()
    }

    /// Reaps each child that has ended, but for the command.
    pub fn reap(&mut self) {
        self.cleanup.map(|cleanup| self.reap_child(cleanup));
        self.has_any = !self.adopts || self.reap_orphans();
    }

    /// Returns whether a child is left, the command's zombie aside.
    fn reap_orphans(&mut self) -> bool {
        // That zombie is the one that `waitid` would always report, so the others must be listed.
        while self.exit.is_some() && !self.is_reaped {
            if sys::has_one_child() {
                return false;
            }
            let Ok(mut others) = Family::default().children(Pid::current()) else {
                self.reap_command();
                break;
            };
            others.retain(|child| *child != self.command);
            // A child that has just ended has left us its own, which this list may lack.
            if others.iter().filter(|child| self.reap_child(**child)).count() == 0 {
                return !others.is_empty();
            }
        }
        while let Some((child, _)) = children::ended(Among::All)
            && (child != self.command || self.is_reaped)
            && self.reap_child(child)
        {}
        children::exists(Among::All)
    }

    pub fn fence(&self, whom: Whom) -> Fence {
        let session = self.session;
        match (whom, self.setup.plan.scope) {
            (Whom::Attached, _) => Fence::Attached { session, by_hangup: !sys::is_under_nohup() },
            (Whom::Cleanup, _) if self.has_kept => {
                Fence::Group(self.cleanup.and_then(groups::group_of).or(groups::own_group()))
            }
            (Whom::Scope, Scope::Group) => Fence::Group(Some(self.command)),
            (Whom::Scope, Scope::Session) => Fence::Session(session),
            _ => Fence::Everything,
        }
    }

    pub fn target(&self, fence: Fence, grace: Option<Duration>) -> io::Result<Target<'a>> {
        if self.roots.get().is_none() {
            let _ = self.roots.set(vec![Process::new(child_marker(Pid::current())?, None)].leak());
        }
        let (roots, command) = (self.roots.get().copied().unwrap_or_default(), self.command);
        let strays = self.setup.strays.as_ref();
        let strays = strays.map(|it| Box::new(move || it.find(command)) as FindStrays<'_>);
        let trees = Target::trees(roots.iter().collect(), &[], grace);
        Ok(Target { fence, strays, adopts: self.adopts, names: grace.is_some(), ..trees })
    }

    pub fn list(&self, fence: Fence) -> io::Result<Vec<Relative>> {
        if self.has_any { tree::list(self.target(fence, None)?) } else { Ok(Vec::new()) }
    }

    /// Whether a CHLD comes when the last of those processes ends.
    pub fn reports_end_of(&self, whom: Whom) -> bool {
        self.adopts && self.fence(whom) == Fence::Everything
    }

    /// A process whose exit comes no later than the end of the last of those processes.
    pub fn sentinel_of(&self, whom: Whom) -> Option<&Process> {
        self.sentinel.as_ref().filter(|_| self.fence(whom) == Fence::Everything)
    }

    pub fn has_living(&mut self, whom: Whom) -> bool {
        let fence = self.fence(whom);
        if !self.has_any || self.reports_end_of(whom) {
            return self.has_any;
        }
        if self.sentinel_of(whom).is_some_and(|it| matches!(it.has_ended(), Ok(false))) {
            return true;
        }
        let Ok(first) = self.list(fence).map(|all| all.into_iter().next()) else {
            self.sentinel = None;
            return self.adopts;
        };
        let has_first = first.is_some();
        let sentinel = first.filter(|_| self.setup.strays.is_some());
        self.sentinel = sentinel.and_then(|(process, _)| process.pinned().ok());
        has_first || (whom != Whom::Attached && self.group_has_live_member())
    }

    /// Whether every member of the command's process group counts as its descendant.
    pub fn owns_its_group(&self) -> bool {
        self.session == Some(self.command) || !self.adopts || sys::status(Pid::current()).is_err()
    }

    /// Only macOS can tell, since Linux counts the command's zombie. It finds a process that forks
    /// and exits too fast for any listing.
    pub fn group_has_live_member(&self) -> bool {
        // xnu lists a group before it looks its members up, so one look can miss such a process.
        sys::OS == Os::MacOs && (0..3).any(|_| children::signal(Among::Group(self.command), 0))
    }

    fn oldest_leftover(&self) -> Option<Process> {
        let mut living = self.living(Whom::Scope);
        living.retain(|(it, status)| {
            !status.is_some_and(|it| it.may_be_keeper) || matches!(channel::connect(it), Ok(None))
        });
        living.into_iter().map(|(process, _)| process).min_by_key(|it| birth_order(&it.marker))
    }

    /// Once the command has exited, the oldest leftover stands for it until that has ended too.
    pub fn choose_heir(&mut self) {
        if self.exit.is_some() && self.heir.is_none() {
            let described = |it: Process| running(&it).map(|leftover| (it, leftover));
            self.heir = self.oldest_leftover().and_then(described);
        }
    }

    /// Signals the command or, once that has exited, the oldest leftover. Returns which it was.
    pub fn signal(&mut self, signal: i32) -> Option<Pid> {
        if self.exit.is_none() {
            return children::signal(Among::Only(self.command), signal).then_some(self.command);
        }
        self.choose_heir();
        let (heir, leftover) = self.heir.as_mut()?;
        heir.signal(signal).ok()?;
        if signal == sys::KILL {
            leftover.fate = Fate::Killed;
        } else if [sys::TERM, self.setup.plan.stop_signal].contains(&signal) {
            leftover.fate = Fate::Terminated;
        }
        Some(heir.pid())
    }

    pub fn has_heir(&self) -> bool {
        self.heir.is_some()
    }

    /// The heir, if it has ended. Its fate is `Running` if nobody had asked it to.
    pub fn take_ended_heir(&mut self) -> Option<Leftover> {
        Some(self.heir.take_if(|(heir, _)| heir.has_ended().unwrap_or(false))?.1)
    }

    pub fn is_stopped(&self) -> bool {
        let status = self.command().and_then(|pid| sys::status(pid).ok()?.live());
        status.is_some_and(|status| status.stopped)
    }

    /// Returns whether the command has a group that took the signal.
    pub fn signal_group(&self, signal: i32) -> bool {
        let group = groups::group_of(self.command).filter(|_| self.exit.is_none());
        group.is_some_and(|group| children::signal(Among::Group(group), signal))
    }
}

impl Facts for Descendants<'_> {
    fn living(&self, whom: Whom) -> Vec<Relative> {
        let mut living = self.list(self.fence(whom)).unwrap_or_default();
        // Parents come first, so one pass finds all that descend from the `cleanup`.
        let mut cleanups = Vec::from_iter(self.cleanup);
        living.retain(|(process, status)| {
            let line = [Some(process.pid()), status.and_then(|status| status.parent)];
            let is_cleanups = line.into_iter().flatten().any(|pid| cleanups.contains(&pid));
            cleanups.extend(is_cleanups.then(|| process.pid()));
            !is_cleanups
        });
        living
    }

    fn command(&self) -> Option<Pid> {
        let heir = || self.heir.as_ref().map(|(heir, _)| heir.pid());
        let oldest = || self.oldest_leftover().map(|leftover| leftover.pid());
        self.exit.is_none().then_some(self.command).or_else(heir).or_else(oldest)
    }

    fn told(&self) -> Vec<Pid> {
        self.sweep.iter().flat_map(Sweep::told).chain(self.told).collect()
    }

    fn cleanup(&self) -> Option<Pid> {
        self.cleanup
    }

    fn usage(&self) -> (Duration, u64) {
        self.usage
    }
}
