//! Ending what the command has left, from whichever of the two processes does that.

use std::cell::OnceCell;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use super::line::Message;
use super::{Half, keeper};
use crate::model::facts::Status;
use crate::model::kinship::Fence;
use crate::model::pid::Pid;
use crate::model::supervisor::Scope;
use crate::process::Process;
use crate::process::identity::Detail;
use crate::process::tree::{FindStrays, KILL_PATIENCE, Roster, Target};
use crate::process::wait::{Deadline, soonest};
use crate::supervise::warn;
use crate::sys::posix::children::{self, Among};
use crate::sys::posix::signals::{self, SIGHUP, SIGINT, SIGQUIT};
use crate::sys::posix::{await_any, groups};
use crate::sys::{self, Doubt, Family};

/// How long to wait before a failed attempt is repeated.
const RETRY: Duration = Duration::from_millis(20);

/// The first step of a teardown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Begin {
    Linger,
    Term,
    /// The dead keeper has sent TERM already.
    Grace,
}

struct Teardown<'a> {
    half: &'a Half<'a>,
    /// If it is not reaped yet, the number of a group that it leads is still that group's.
    command: Pid,
    fence: Fence,
    /// This process. It is looked up on first use, which can fail and be tried again.
    root: &'a OnceCell<Process>,
    roster: Option<Roster<'a>>,
    /// Who has had TERM by other means than the roster.
    told: Option<Fence>,
}

/// Returns when the scope is empty, or when it has said on stderr what is left.
pub fn end_scope(half: &Half<'_>, command: Pid, begin: Begin) {
    let session = groups::session_of(command).or(half.job.session);
    let fence =
        half.plan.scope.around(Status { group: Some(command), session, ..Status::default() });
    let (root, told) = (&OnceCell::new(), (begin == Begin::Grace).then_some(Fence::Everything));
    let mut teardown = Teardown { half, command, fence, root, roster: None, told };
    if teardown.is_childless() || (begin == Begin::Linger && teardown.linger()) {
        return;
    }
    if let Err(problem) = teardown.end() {
        warn(problem);
    }
}

impl<'a> Teardown<'a> {
    /// A subreaper without children has no descendants.
    fn is_childless(&self) -> bool {
        self.reap();
        self.half.adopts && !children::exists(Among::All)
    }

    /// Without a subreaper the only child is the command, whose zombie keeps its group's number.
    fn reap(&self) {
        if self.half.adopts {
            children::reap_all();
        }
    }

    fn roster(&mut self) -> io::Result<&mut Roster<'a>> {
        if self.root.get().is_none() {
            let this = Process::open(Pid::current(), Detail::Unique).map_err(io::Error::from)?;
            let _ = self.root.set(this);
        }
        let (root, half) = (self.root.get().expect("it was just set"), self.half);
        let (fence, command) = (self.fence, self.command);
        let strays = half.strays.map(|it| Box::new(move || it.find(command)) as FindStrays<'_>);
        let target = Target { root, fence, strays, spared: &half.spared, adopts: half.adopts };
        let roster = self.roster.get_or_insert_with(|| Roster::new(target));
        self.told.into_iter().for_each(|fence| roster.assume_told(fence));
        Ok(roster)
    }

    /// Whether the leftovers end by themselves in their time. A request to end cuts it short.
    fn linger(&mut self) -> bool {
        let (half, deadline) = (self.half, Deadline::after(self.half.plan.linger));
        let mut interrupt = || {
            let mut messages = std::iter::from_fn(|| half.line.receive());
            let asked = keeper::own_end_request(half).is_some() || messages.any(is_impatient);
            if asked || half.line.has_closed() {
                Err(io::ErrorKind::Interrupted.into())
            } else {
                Ok(())
            }
        };
        while !deadline.has_passed() {
            match self.roster().and_then(|roster| roster.linger(deadline, &mut interrupt)) {
                Ok(true) if !self.has_slipped() => return true,
                Err(error) if Doubt::of(&error) != Doubt::Shortage => break,
                _ => self.pause(deadline),
            }
        }
        false
    }

    /// TERM, the grace and KILL. What fails is tried again until the time is up.
    fn end(&mut self) -> Result<(), String> {
        let (group, plan) = (Among::Group(self.command), self.half.plan);
        let grace = Deadline::after(plan.grace);
        let mut limit = Deadline::after(plan.grace.saturating_add(KILL_PATIENCE));
        loop {
            let problem = match self.attempt(grace) {
                Ok(survivors) if !survivors.is_empty() => {
                    let pids = Vec::from_iter(survivors.iter().map(Pid::to_string));
                    return Err(format!("could not end process {}", pids.join(", ")));
                }
                Ok(_) if !self.has_slipped() => return Ok(()),
                Ok(_) => "could not end a process that keeps changing its PID".into(),
                Err(_) if self.is_childless() => return Ok(()),
                Err(error) => {
                    self.tell_group();
                    if Doubt::of(&error) == Doubt::Refusal && !children::exists(group) {
                        limit = Deadline::after(Duration::ZERO);
                    }
                    self.pause(limit);
                    format!("could not end all that the command has left: {error}")
                }
            };
            if grace.has_passed() {
                children::signal(group, sys::KILL);
                self.kill_children();
            }
            if limit.has_passed() && !self.is_childless() {
                return Err(problem);
            }
        }
    }

    /// Returns the survivors.
    fn attempt(&mut self, grace: Deadline) -> io::Result<Vec<Pid>> {
        let half = self.half;
        let roster = self.roster()?;
        roster.ask_to_end()?;
        half.line.send(Message::Told);
        let mut reap = || {
            half.adopts.then(children::reap_all);
            Ok(())
        };
        Ok(roster.finish(grace, &mut reap)?.survivors)
    }

    /// The command's group can be signalled without a descriptor or a process table.
    fn tell_group(&mut self) {
        let group = Among::Group(self.command);
        let begun = self.told.is_some() || self.roster.as_ref().is_some_and(Roster::has_begun);
        if !begun && children::signal(group, sys::TERM) {
            children::signal(group, sys::CONT);
            self.told = Some(Fence::Group(Some(self.command)));
        }
    }

    /// Whether all our children are in the scope.
    fn is_whole(&self) -> bool {
        self.half.plan.scope == Scope::Tree && self.half.spared.is_empty()
    }

    /// A process that forks and exits at once can slip through every listing, but the kernel knows
    /// whether a subreaper still has a child, and whether a group still has a live member.
    fn has_slipped(&self) -> bool {
        if let Some(strays) = self.half.strays {
            let left = || strays.find(self.command).unwrap_or_default();
            // xnu lists a group before it looks its members up, so one look can miss such a process.
            return (0..3).any(|_| children::signal(Among::Group(self.command), 0))
                || left().iter().any(|(_, status)| self.fence.contains(*status));
        }
        self.reap();
        let among = if self.is_whole() { Among::All } else { Among::Group(self.command) };
        self.half.adopts && children::exists(among)
    }

    /// Quick enough to catch such a process, since an unreaped child needs no verifying.
    fn kill_children(&self) {
        for _ in 0..if self.is_whole() { 100 } else { 0 } {
            let listed = Family::default().children(Pid::current()).unwrap_or_default();
            listed.iter().for_each(|child| _ = children::signal(Among::Only(*child), sys::KILL));
            if listed.is_empty() || !self.has_slipped() {
                return;
            }
        }
    }

    /// Returns early if a child ends.
    fn pause(&self, deadline: Deadline) {
        await_any(&[self.half.signals.as_fd()], soonest([deadline.left(), Some(RETRY)]));
        keeper::own_end_request(self.half);
    }
}

/// Whether the front has been asked to end, or has had a signal that would have ended the command.
fn is_impatient(message: Message) -> bool {
    match message {
        Message::Signal(signal) | Message::GroupSignal(signal) => {
            matches!(signal, sys::TERM | SIGINT | SIGHUP | SIGQUIT) && !signals::is_ignored(signal)
        }
        message => matches!(message, Message::End(_)),
    }
}
