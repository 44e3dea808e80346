//! Collecting what the keepers have done.

use crate::model::kinship::{Fate, Stage};
use crate::model::message::TreeResult;
use crate::model::outcome::Leftover;
use crate::process::tree::member::{Life, Role};
use crate::process::tree::members::{Members, Progress, Treatment};
use crate::process::wait::InterruptCheck;
use crate::process::{Process, keepers};
use std::io;

impl Members<'_> {
    /// Takes in `results`, which must have been read after the last look at who has ended. Returns
    /// whether a supervisor has finished.
    pub fn collect(&mut self, results: &mut Vec<TreeResult>) -> io::Result<bool> {
        let mut has_news = !results.is_empty();
        while let Some(result) = results.last() {
            if result.id < self.supervisors.len() {
                self.take_result(result)?;
            }
            results.pop();
        }
        for number in 0..self.supervisors.len() {
            let supervisor = &self.supervisors[number];
            let has_left = !self.list[supervisor.keeper].is_pending();
            if has_left && supervisor.progress != Progress::Finished {
                self.take_back_members(number)?;
                has_news = true;
            }
        }
        Ok(has_news)
    }

    pub(super) fn take_result(&mut self, result: &TreeResult) -> io::Result<()> {
        for leftover in &result.fates {
            self.take_fate(leftover);
        }
        self.take_back_members(result.id)?;
        let keeper = self.supervisors[result.id].keeper;
        self.list[keeper].is_closed = true;
        if result.keeper_stays || self.list[keeper].is_outside {
            self.list[keeper].role = Role::Bystander;
            self.has_exceptions = true;
        }
        if result.front_stays {
            self.set_role_of_wrapper(result.id, Role::Bystander);
        }
        Ok(())
    }

    pub(super) fn take_fate(&mut self, leftover: &Leftover) {
        let found = (Process::new(leftover.marker, None), None);
        let at = self.place_of(&found).unwrap_or_else(|| self.add(found, None));
        let member = &mut self.list[at];
        member.name.clone_from(&leftover.name);
        member.role = Role::Plain;
        member.supervisor = None;
        member.stage = if leftover.fate == Fate::Terminated { Stage::Asked } else { Stage::Killed };
        member.life = if leftover.fate == Fate::Survived { Life::GivenUp } else { Life::Ended };
    }

    /// The supervisor does no more for this call, so we end what is still alive below it.
    pub(super) fn take_back_members(&mut self, number: usize) -> io::Result<()> {
        for at in 0..self.list.len() {
            let member = &self.list[at];
            if member.supervisor != Some(number) {
                continue;
            }
            let has_ended = member.has_ended()?;
            let treatment =
                if member.role == Role::Delegated { Treatment::End } else { Treatment::Skip };
            self.list[at].supervisor = None;
            if has_ended {
                self.list[at].life = Life::Ended;
            } else {
                self.assign_role(at, treatment)?;
            }
        }
        self.supervisors[number].progress = Progress::Finished;
        Ok(())
    }

    pub(super) fn set_role_of_wrapper(&mut self, number: usize, role: Role) {
        for member in &mut self.list {
            if member.role == Role::Wrapper(number) {
                member.role = role;
            }
        }
    }

    /// For when nothing has happened for a long time. A supervisor is never killed, and has as long
    /// as it says that it is at work. Returns whether one does.
    pub fn check_on_keepers(&mut self, interrupt: InterruptCheck<'_>) -> io::Result<bool> {
        let mut is_any_at_work = false;
        for supervisor in &self.supervisors {
            let keeper = &self.list[supervisor.keeper];
            if supervisor.progress == Progress::Finished || !keeper.is_pending() {
                continue;
            }
            is_any_at_work |= supervisor.progress == Progress::NotAsked
                || keepers::describe(&keeper.process, interrupt)?
                    .is_some_and(|description| description.is_ending_tree);
        }
        Ok(is_any_at_work)
    }

    /// A supervisor that is free to exit and does not is a survivor.
    pub fn give_up_on_supervisors(&mut self) {
        for member in &mut self.list {
            if member.is_pending() && matches!(member.role, Role::Keeper(_) | Role::Wrapper(_)) {
                member.life = Life::GivenUp;
            }
        }
    }
}
