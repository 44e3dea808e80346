//! Finding out which members are a supervisor's, and whether it is to be ended.

use crate::model::kinship::Stage;
use crate::model::message::Description;
use crate::process::tree::member::Role;
use crate::process::tree::members::{Members, Progress, Supervisor, Treatment};
use crate::process::wait::InterruptCheck;
use crate::process::{Process, keepers};
use crate::sys::{self, unless_refused};
use std::io;

impl Members<'_> {
    /// Asks each keeper that the walks have found to describe its supervisor.
    pub fn meet_keepers(&mut self, interrupt: InterruptCheck<'_>) -> io::Result<()> {
        for at in 0..self.list.len() {
            if self.list[at].role != Role::NewKeeper || !self.list[at].is_pending() {
                continue;
            }
            match keepers::describe(&self.list[at].process, interrupt)? {
                Some(description) => self.meet(at, description)?,
                None => self.treat_as_any_process(at),
            }
        }
        Ok(())
    }

    pub(super) fn meet(&mut self, keeper: usize, description: Description) -> io::Result<()> {
        let main = description.command.or(description.main_leftover).and_then(|it| self.find(it));
        let main_root = main.filter(|at| self.list[*at].is_root && self.list[*at].is_pending());
        if self.list[keeper].is_outside && main_root.is_none() {
            self.spare(keeper);
            return Ok(());
        }
        let wrapper = self.places_of_wrapper(keeper, &description)?;
        match self.treatment_of_supervisor(keeper, &description)? {
            Treatment::End => self.add_supervisor(keeper, description, &wrapper, main_root),
            treatment => {
                self.has_exceptions = true;
                for at in wrapper.into_iter().chain([keeper]) {
                    self.list[at].role = Role::Bystander;
                    self.list[at].is_examined = true;
                }
                if treatment == Treatment::Spare {
                    self.spare(keeper);
                }
            }
        }
        Ok(())
    }

    /// The front and the relay, where they are in the tree. The relay may be newer than the walk.
    pub(super) fn places_of_wrapper(
        &mut self,
        keeper: usize,
        description: &Description,
    ) -> io::Result<Vec<usize>> {
        let Some(front) = description.wrapper.first().and_then(|front| self.find(*front)) else {
            return Ok(Vec::new());
        };
        if !self.list[keeper].is_outside {
            self.catch_up_with(front, &mut sys::Family::default(), None)?;
        }
        Ok(description.wrapper.iter().filter_map(|pid| self.find(*pid)).collect())
    }

    /// A supervisor shares the treatment of its command, since it cannot end before that does.
    pub(super) fn treatment_of_supervisor(
        &self,
        keeper: usize,
        description: &Description,
    ) -> io::Result<Treatment> {
        let command = match description.command {
            Some(pid) => unless_refused(Process::relative(pid))?.flatten(),
            None => None,
        };
        let keeper = &self.list[keeper];
        Ok(self
            .treatment_of(&command.unwrap_or_else(|| (keeper.process.unpinned(), keeper.status))))
    }

    pub(super) fn add_supervisor(
        &mut self,
        keeper: usize,
        description: Description,
        wrapper: &[usize],
        main_root: Option<usize>,
    ) {
        let number = self.supervisors.len();
        // The keeper has the turn and the stop signal of the member that stands for the command.
        if let Some(stand_in) = main_root.or(wrapper.first().copied()) {
            let stand_in = &self.list[stand_in];
            let (period, stop_signal) = (stand_in.period, stand_in.stop_signal);
            let is_late = stand_in.stage == Stage::Late;
            let keeper = &mut self.list[keeper];
            keeper.period = period;
            keeper.childrens_period = period;
            keeper.stop_signal = stop_signal.or(keeper.stop_signal);
            if keeper.stage == Stage::Late && !is_late {
                keeper.stage = Stage::Listed;
            }
        }
        if let Some(root) = main_root {
            self.list[root].role = Role::Delegated;
            self.list[root].supervisor = Some(number);
        }
        for at in wrapper {
            self.list[*at].role = Role::Wrapper(number);
            self.list[*at].is_examined = true;
        }
        self.list[keeper].role = Role::Keeper(number);
        self.list[keeper].is_examined = true;
        let progress = Progress::NotAsked;
        self.supervisors.push(Supervisor { keeper, description, has_exceptions: false, progress });
    }

    /// For a keeper that cannot be reached, or is of an earlier release.
    pub(super) fn treat_as_any_process(&mut self, at: usize) {
        let member = &self.list[at];
        if member.is_outside {
            return self.spare(at);
        }
        let treatment = self.treatment_of(&(member.process.unpinned(), member.status));
        let member = &mut self.list[at];
        member.role = if treatment == Treatment::End { Role::Plain } else { Role::Bystander };
        member.is_examined = true;
    }
}
