//! Having each supervisor in a tree end its own processes.
//!
//! Only a keeper sends TERM to its own processes. It is asked once, when its turn comes, and then
//! works on whether or not the caller does. What is below it is still listed until then, so that we
//! can end it ourselves if the keeper leaves or is killed.

use std::io;

use super::member::{Life, Role};
use super::members::{Members, Progress, Supervisor, Treatment};
use super::results::ResultFile;
use crate::model::kinship::{Fate, Stage};
use crate::model::lifecycle::Opening;
use crate::model::message::{Description, Reply, TreeRequest, TreeResult};
use crate::model::outcome::Leftover;
use crate::model::pid::Pid;
use crate::process::identity::child_marker;
use crate::process::wait::InterruptCheck;
use crate::process::{Process, keepers};
use crate::sys::{self, Doubt, unless_refused};

/// Finding out what a supervisor is.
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

    fn meet(&mut self, keeper: usize, description: Description) -> io::Result<()> {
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
    fn places_of_wrapper(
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
    fn treatment_of_supervisor(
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

    fn add_supervisor(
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
    fn treat_as_any_process(&mut self, at: usize) {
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

/// Asking a keeper to end its processes.
impl Members<'_> {
    /// A keeper that was started during a grace may be helping its parent to clean up. Like any
    /// such process it gets no TERM, and KILL when the grace is over.
    fn is_due(&self, supervisor: &Supervisor) -> bool {
        let keeper = &self.list[supervisor.keeper];
        let has_turn = match keeper.stage {
            Stage::Late => self.is_grace_over(keeper),
            _ => self.periods[keeper.period].is_open,
        };
        let needs_request =
            matches!(supervisor.progress, Progress::NotAsked | Progress::ToBeHurried);
        keeper.is_pending() && has_turn && needs_request
    }

    /// Returns whether a keeper was asked.
    pub fn ask_keepers(
        &mut self,
        results: &mut Option<ResultFile>,
        interrupt: InterruptCheck<'_>,
    ) -> io::Result<bool> {
        let mut has_asked = false;
        for number in 0..self.supervisors.len() {
            if !self.is_due(&self.supervisors[number]) {
                continue;
            }
            match self.ask(number, results, interrupt) {
                Ok(Some(Reply::Accepted)) => self.supervisors[number].progress = Progress::Asked,
                // It has too many requests, and is asked again at the next step.
                Ok(Some(Reply::NotYet)) => continue,
                Err(error) if is_no_reason_to_give_up(&error) => return Err(error),
                Ok(_) | Err(_) => self.do_without_keeper(number)?,
            }
            has_asked = true;
        }
        Ok(has_asked)
    }

    fn ask(
        &self,
        number: usize,
        results: &mut Option<ResultFile>,
        interrupt: InterruptCheck<'_>,
    ) -> io::Result<Option<Reply>> {
        let results = match results {
            Some(results) => results,
            None => results.insert(ResultFile::create()?),
        };
        let keeper = &self.list[self.supervisors[number].keeper].process;
        keepers::request_ending(keeper, &self.request_for(number)?, &results.file, interrupt)
    }

    fn request_for(&self, number: usize) -> io::Result<TreeRequest> {
        let (supervisor, target) = (&self.supervisors[number], &self.target);
        let keeper = &self.list[supervisor.keeper];
        let kills = keeper.stage == Stage::Late || target.opening == Opening::Kill;
        let mut skipped = Vec::from_iter(target.skipped.iter().map(|process| process.marker));
        skipped.push(child_marker(Pid::current())?);
        Ok(TreeRequest {
            id: number,
            grace: if kills { Some(0.0) } else { target.grace.map(|grace| grace.as_secs_f64()) },
            opening: if kills { Opening::Kill } else { Opening::Term },
            stop_signal: keeper.stop_signal,
            filter: target.filter,
            spared: target.spared.iter().map(|process| process.marker).collect(),
            skipped,
            has_exceptions: supervisor.has_exceptions,
            term_sent: [self.term_sent(), target.term_sent.clone()].concat(),
            leave: !keeper.is_outside,
            handle: None,
        })
    }

    /// The keeper has taken no request. If it has only just exited, its front does so too.
    fn do_without_keeper(&mut self, number: usize) -> io::Result<()> {
        let keeper = self.supervisors[number].keeper;
        if self.list[keeper].has_ended()? {
            self.list[keeper].life = Life::Ended;
        } else if self.supervisors[number].progress == Progress::ToBeHurried {
            self.supervisors[number].progress = Progress::Asked;
        } else {
            self.take_back_members(number)?;
            self.treat_as_any_process(keeper);
            self.set_role_of_wrapper(number, Role::Plain);
        }
        Ok(())
    }

    pub fn hurry_keepers(&mut self) {
        for supervisor in &mut self.supervisors {
            if supervisor.progress == Progress::Asked {
                supervisor.progress = Progress::ToBeHurried;
            }
        }
    }

    /// A supervisor that someone stops after it was asked would never finish.
    pub fn continue_supervisors(&mut self) -> io::Result<()> {
        for member in &mut self.list {
            let (Role::Keeper(number) | Role::Wrapper(number)) = member.role else { continue };
            let is_asked = self.supervisors[number].progress != Progress::NotAsked;
            if cfg!(unix) && is_asked && member.is_pending() && member.process.is_stopped() {
                member.resume()?;
            }
        }
        Ok(())
    }
}

/// Collecting what the keepers have done.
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

    fn take_result(&mut self, result: &TreeResult) -> io::Result<()> {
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

    fn take_fate(&mut self, leftover: &Leftover) {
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
    fn take_back_members(&mut self, number: usize) -> io::Result<()> {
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

    fn set_role_of_wrapper(&mut self, number: usize, role: Role) {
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

/// A shortage passes, and an interruption ends the call.
fn is_no_reason_to_give_up(error: &io::Error) -> bool {
    Doubt::of(error) == Doubt::Shortage || error.kind() == io::ErrorKind::Interrupted
}
