//! The members of a tree that is being ended: finding, stopping and signalling them.
//!
//! A member holds no descriptor. Each step pins it anew, which verifies its identity.

use std::collections::BTreeMap;
use std::io;
use std::thread;
use std::time::{Duration, Instant};

use super::Target;
use crate::model::facts::Activity;
use crate::model::kinship::{self, Report, Selection, Sent};
use crate::model::pid::Pid;
use crate::process::wait::{Deadline, InterruptCheck};
use crate::process::{Process, Relative};
use crate::sys::{self, Family, unless_refused};

/// A frozen tree is whole after two walks. More only chase a member that cannot be stopped.
const MOST_WALKS: usize = 8;

struct Member {
    process: Process,
    /// False for one that is only walked through.
    taken: bool,
    sent: Sent,
    /// When we stopped it, until we let it go on.
    stopped: Option<Instant>,
    /// It may not be signalled, so KILL is not worth waiting for.
    refused: bool,
    ended: bool,
}

pub struct Roster<'a> {
    target: &'a Target<'a>,
    selection: Selection,
    members: Vec<Member>,
    /// The last member to have had each PID.
    latest: BTreeMap<Pid, usize>,
    /// Children that the last walk could not identify. They are never signalled.
    unverified: Vec<Pid>,
    freezing: bool,
}

impl Member {
    fn is_pending(&self) -> bool {
        self.taken && !self.ended && !(self.refused && self.sent == Sent::Kill)
    }

    /// Whether it was delivered.
    fn signal(&mut self, pinned: &Process, signal: i32) -> io::Result<bool> {
        let delivered = unless_refused(pinned.signal(signal))?;
        self.refused = delivered.is_none();
        self.ended |= delivered == Some(false);
        Ok(delivered == Some(true))
    }

    fn stop(&mut self) -> io::Result<()> {
        if self.taken && !self.ended && self.stopped.is_none() {
            self.stopped = self.signal(&self.process.unpinned(), sys::STOP)?.then(Instant::now);
        }
        Ok(())
    }

    /// A fork that is under way when STOP arrives still adds a child.
    fn await_stop(&self) -> io::Result<()> {
        let Some(since) = self.stopped else { return Ok(()) };
        loop {
            let patience = match sys::activity(self.process.pid())? {
                Activity::Stopped => return Ok(()),
                Activity::Blocked => Duration::from_millis(50),
                Activity::Running => Duration::from_secs(1),
            };
            match since.elapsed() {
                waited if waited > patience => return Ok(()),
                waited if waited < Duration::from_micros(200) => thread::yield_now(),
                waited => thread::sleep(Duration::from_millis(5).min(waited / 4)),
            }
        }
    }

    /// Sends what is `meant`, and then lets it go on.
    fn release(&mut self, meant: Option<Sent>) -> io::Result<()> {
        let pinned = self.process.unpinned();
        let sent = meant.map_or(Ok(false), |meant| self.signal(&pinned, meant.signal()));
        if let Some(meant) = meant.filter(|_| !self.ended || self.stopped.is_some()) {
            self.sent = meant;
        }
        if self.stopped.take().is_some() {
            self.signal(&pinned, sys::CONT)?;
        }
        sent.map(drop)
    }
}

impl<'a> Roster<'a> {
    pub fn new(target: &'a Target<'a>) -> io::Result<Self> {
        let mut roster = Self {
            target,
            selection: Selection { caller: Pid::current(), group: target.group },
            members: Vec::new(),
            latest: BTreeMap::new(),
            unverified: Vec::new(),
            freezing: false,
        };
        roster.admit((target.root.unpinned(), None))?;
        Ok(roster)
    }

    fn admit(&mut self, (process, group): Relative) -> io::Result<()> {
        if self.target.spared.contains(&process) {
            return Ok(());
        }
        let pid = process.pid();
        let known = self.latest.get(&pid).filter(|at| self.members[**at].process == process);
        let at = known.copied().unwrap_or_else(|| {
            let (taken, refused, ended) = (false, false, false);
            self.members.push(Member {
                process,
                taken,
                sent: Sent::Nothing,
                stopped: None,
                refused,
                ended,
            });
            self.members.len() - 1
        });
        self.latest.insert(pid, at);
        let member = &mut self.members[at];
        // One that leaves the group is let go, unless it has been told to end already.
        let told = member.sent != Sent::Nothing || member.stopped.is_some();
        member.taken = told || self.selection.takes(pid, group);
        if self.freezing { member.stop() } else { Ok(()) }
    }

    /// Adds the descendants of every member. Returns whether there were new ones to end.
    pub fn walk(&mut self) -> io::Result<bool> {
        let known = self.members.len();
        let mut family = Family::default();
        self.unverified.clear();
        for pid in self.target.strays.map_or(Ok(Vec::new()), Family::strays)? {
            let found = unless_refused(Process::relative(pid))?.flatten();
            let found =
                found.map(|(process, status)| (process, status.and_then(|status| status.group)));
            if let Some(stray) = found.filter(|(_, group)| *group == self.target.strays) {
                self.admit(stray)?;
            }
        }
        for at in 0.. {
            let Some(member) = self.members.get(at) else { break };
            if member.ended {
                continue;
            }
            member.await_stop()?;
            let children = member.process.unpinned().children(&mut family, |pid, error| {
                self.unverified.extend(self.selection.takes(pid, None).then_some(pid));
                unless_refused::<()>(Err(error)).map(drop)
            });
            // If not even the root's children can be listed, a report would hide that.
            let children = if at == 0 && !member.refused {
                Some(children?)
            } else {
                unless_refused(children)?
            };
            children.into_iter().flatten().try_for_each(|child| self.admit(child))?;
        }
        Ok(self.members[known..].iter().any(|member| member.taken))
    }

    /// Stops the tree until all of it is known, and then signals it. Nothing stays stopped.
    pub fn freeze_and_send(&mut self, meant: Sent) -> io::Result<()> {
        sys::with_signals_blocked(|| {
            self.freezing = true;
            let mut result = self.freeze();
            self.freezing = false;
            let meant = result.is_ok().then_some(meant);
            // The youngest first. A parent that wakes must not find its children stopped, and the
            // kernel sends HUP to a group that is orphaned while one of its members is.
            let live = self.members.iter_mut().filter(|member| member.taken && !member.ended);
            let mut live = Vec::from_iter(live);
            live.sort_by_key(|member| kinship::birth_order(&member.process.marker));
            for member in live.into_iter().rev() {
                result = result.and(member.release(meant));
            }
            result
        })
    }

    fn freeze(&mut self) -> io::Result<()> {
        self.members.iter_mut().try_for_each(Member::stop)?;
        for _ in 0..MOST_WALKS {
            if !self.walk()? {
                break;
            }
        }
        Ok(())
    }

    /// Waits for each member in turn. Once the deadline has passed, it only notes who has ended.
    pub fn wait(&mut self, deadline: Deadline, interrupt: InterruptCheck<'_>) -> io::Result<()> {
        for member in self.members.iter_mut().filter(|member| member.is_pending()) {
            let mut checked = Ok(());
            let ended = member.process.unpinned().wait_gone(deadline, &mut || {
                checked = interrupt();
                checked.as_ref().map_err(|_| io::ErrorKind::Interrupted.into()).copied()
            });
            checked?;
            member.ended = unless_refused(ended)?.unwrap_or(false);
        }
        Ok(())
    }

    pub fn pending(&self) -> usize {
        self.members.iter().filter(|member| member.is_pending()).count()
    }

    pub fn report(mut self) -> io::Result<Report> {
        let mut report = Report::default();
        for member in
            self.latest.values().map(|at| &self.members[*at]).filter(|member| member.taken)
        {
            let ended = member.ended
                || unless_refused(member.process.unpinned().has_ended())? == Some(true);
            report.add(member.process.pid(), member.sent, ended);
        }
        self.unverified.retain(|pid| !self.latest.contains_key(pid));
        report.survivors.append(&mut self.unverified);
        Ok(report)
    }
}
