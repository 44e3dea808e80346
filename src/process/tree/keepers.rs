//! The supervisors in a tree. Each is paused while we end its processes, so that none of them gets
//! TERM twice. It is then resumed, runs its `cleanup`, and exits by itself.

use std::io;
use std::time::{Duration, Instant};

use super::roster::{Role, Roster};
use crate::model::kinship::{Fate, Stage};
use crate::model::lifecycle::Prospect;
use crate::model::message::{Paused, Reply, Request};
use crate::model::pid::Pid;
use crate::model::record::seconds;
use crate::model::supervisor::DEFAULT_GRACE;
use crate::process::{Process, channel};
use crate::sys::unless_refused;

/// A keeper that has answered.
pub struct Keeper {
    /// Its place among the members.
    pub at: usize,
    pub said: Paused,
    /// The member that has given the command its stop signal and its wave, if it has either.
    pub stand_in: usize,
    /// The tree begins below it, so it is neither listed nor waited for once its work is done.
    pub is_outside: bool,
    /// We have left one of its processes alone.
    pub spared: bool,
    resumed: bool,
}

impl Roster<'_> {
    /// If the member is a keeper, pauses it.
    pub(super) fn meet_member(&mut self, at: usize) -> io::Result<()> {
        let member = &self.members[at];
        if let Some(keeper) = self.keepers.iter_mut().find(|keeper| keeper.at == at) {
            keeper.is_outside = false;
        } else if member.status.is_some_and(|status| status.may_be_keeper)
            && let Some(said) = self.pause(&member.process, None)?
        {
            self.add_keeper(at, said, false)?;
        }
        Ok(())
    }

    /// If the member is the command of a keeper above the tree, pauses that keeper.
    pub(super) fn meet_parent(&mut self, at: usize) -> io::Result<()> {
        let member = &self.members[at];
        let parent = member.status.and_then(|status| status.parent);
        let Some(parent) = parent.filter(|it| *it != Pid::current() && !self.has_pending(*it))
        else {
            return Ok(());
        };
        if let Some((parent, status)) = unless_refused(Process::relative(parent))?.flatten()
            && status.is_some_and(|status| status.may_be_keeper)
            && let Some(said) = self.pause(&parent, Some(member.process.pid()))?
        {
            let keeper = self.add((parent, status), None);
            (self.members[keeper].wave, self.members[keeper].leads) =
                (self.members[at].wave, self.members[at].leads);
            self.members[keeper].stop_signal = self.members[at].stop_signal;
            self.add_keeper(keeper, said, true)?;
        }
        Ok(())
    }

    fn pause(&self, process: &Process, only_for: Option<Pid>) -> io::Result<Option<Paused>> {
        if self.only_lists || process.pid() == Pid::current() {
            return Ok(None);
        }
        Ok(match channel::ask(process, Request::Pause { only_for })? {
            Some(Reply::Paused(said)) if cfg!(windows) => Some(self.have_ask(process, said)?),
            Some(Reply::Paused(said)) => Some(said),
            _ => None,
        })
    }

    /// On Windows a request to end is a console event, which only the keeper can send. It reaches
    /// all of the keeper's processes, so none is sent if one of them may have to be left alone.
    fn have_ask(&self, keeper: &Process, mut said: Paused) -> io::Result<Paused> {
        if self.target.spared.is_empty()
            && !said.members.iter().any(|member| member.pid == Pid::current())
            && let Some(Reply::Paused(later)) = channel::ask(keeper, Request::AskToEnd)?
        {
            said = later;
        }
        Ok(Paused { stop_signal: None, ..said })
    }

    fn add_keeper(&mut self, at: usize, mut said: Paused, is_outside: bool) -> io::Result<()> {
        let wrapper = Vec::from_iter(said.wrapper.iter().filter_map(|pid| self.find(*pid)));
        for place in wrapper.iter().chain([&at]) {
            self.members[*place].role = Role::Supervisor;
        }
        // A front that was signalled before its keeper could answer passes that signal on.
        let stand_in = wrapper.first().copied().unwrap_or(at);
        said.told.extend(said.command.filter(|_| self.members[stand_in].stage >= Stage::Told));
        if let Some(signal) = said.stop_signal {
            self.end_first(stand_in, signal);
        }
        // The command leads that wave in the place of the supervisor, which ends last.
        self.members[at].leads = self.members[stand_in].leads;
        self.members[at].leads.into_iter().for_each(|wave| self.waves[wave].leader = None);
        let markers = std::mem::take(&mut said.members);
        self.keepers.push(Keeper { at, said, stand_in, is_outside, spared: false, resumed: false });
        // These include the orphans that are no longer below the command, or even below the keeper.
        for marker in markers {
            let process = Process::new(marker, None);
            if let Some(status) = unless_refused(process.status())?.flatten() {
                self.admit_listed_by(at, (process, Some(status)))?;
            }
        }
        Ok(())
    }

    /// Gives a member below a paused keeper the part that the keeper has said it has.
    pub(super) fn apply_keepers_word(&mut self, at: usize) {
        let pid = self.members[at].process.pid();
        if self.keepers.iter().any(|keeper| keeper.said.wrapper.contains(&pid)) {
            self.members[at].role = Role::Supervisor;
        }
        let Some(keeper) = self.members[at].keeper.map(|keeper| &self.keepers[keeper]) else {
            return;
        };
        if keeper.said.told.contains(&pid) {
            self.members[at].stage = self.members[at].stage.max(Stage::Told);
        }
        let stand_in = &self.members[keeper.stand_in];
        if keeper.said.command == Some(pid)
            && let Some(wave) = stand_in.leads.filter(|it| self.waves[*it].leader.is_none())
        {
            let part = (stand_in.wave, stand_in.leads, stand_in.stop_signal);
            let command = &mut self.members[at];
            (command.wave, command.leads, command.stop_signal) = part;
            self.waves[wave].leader = Some(at);
        }
    }

    /// Whether the member's children are its keeper's own business.
    pub(super) fn is_closed(&self, at: usize) -> bool {
        self.keepers.iter().any(|keeper| keeper.at == at && (keeper.resumed || keeper.is_outside))
    }

    pub fn has_keepers(&self) -> bool {
        self.keepers.iter().any(|keeper| self.members[keeper.at].is_pending())
    }

    pub(super) fn grace(&self) -> Duration {
        let own = self.keepers.iter().filter_map(|keeper| seconds(keeper.said.grace)).max();
        self.target.grace.or(own).unwrap_or(DEFAULT_GRACE)
    }

    /// Resumes each keeper whose processes have ended, and notes those that will not exit.
    pub(super) fn resume_keepers(&mut self) -> io::Result<()> {
        for index in (0..self.keepers.len()).rev() {
            let is_due = self.members[self.keepers[index].at].is_pending()
                && !self.pending().any(|member| member.keeper == Some(index));
            let Some(prospect) = is_due.then(|| self.resume(index)).transpose()? else { continue };
            let keeper = &mut self.keepers[index];
            if !std::mem::replace(&mut keeper.resumed, true) || prospect == Some(Prospect::Busy) {
                self.last_progress = Instant::now();
            }
            let (at, wrapper) = (keeper.at, keeper.said.wrapper.clone());
            let staying = match prospect {
                Some(Prospect::Busy) => continue,
                Some(Prospect::Running) => wrapper.iter().map(|pid| self.find(*pid)).collect(),
                Some(Prospect::Leaving) | None if !keeper.is_outside => continue,
                _ => Vec::new(),
            };
            for place in staying.into_iter().flatten().chain([at]) {
                self.members[place].role = Role::Bystander;
            }
        }
        Ok(())
    }

    fn resume(&self, index: usize) -> io::Result<Option<Prospect>> {
        let Keeper { at, spared, resumed, ref said, .. } = self.keepers[index];
        let command = said.command.filter(|_| !said.has_exited);
        let mut ended = self.leftovers_where(|member| member.keeper == Some(index) && !resumed);
        ended.retain(|it| Some(it.pid) != command && it.fate != Fate::Survived);
        let request = Request::Resume { spared, grace: self.grace().as_secs_f64(), ended };
        Ok(match channel::ask(&self.members[at].process, request)? {
            Some(Reply::Prospect(prospect)) => Some(prospect),
            _ => None,
        })
    }

    /// A supervisor is never killed. One that is free to exit and does not is a survivor.
    pub(super) fn give_up_on_supervisors(&mut self) {
        if self.pending().all(|member| member.role == Role::Supervisor) {
            let supervisors = self.members.iter_mut().filter(|it| it.role == Role::Supervisor);
            supervisors.for_each(|member| member.given_up = true);
        }
    }
}

/// After an error or Ctrl+C, the supervisors go on by their own rules.
impl Drop for Roster<'_> {
    fn drop(&mut self) {
        for index in 0..self.keepers.len() {
            if !self.keepers[index].resumed {
                self.keepers[index].spared |= !self.target.spared.is_empty();
                let _ = self.resume(index);
            }
        }
    }
}
