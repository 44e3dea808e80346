//! Asking a keeper to end its processes.

use crate::model::kinship::Stage;
use crate::model::lifecycle::Opening;
use crate::model::message::{Reply, TreeRequest};
use crate::model::pid::Pid;
use crate::process::identity::child_marker;
use crate::process::keepers;
use crate::process::tree::member::{Life, Role};
use crate::process::tree::members::{Members, Progress, Supervisor};
use crate::process::tree::results::ResultFile;
use crate::process::wait::InterruptCheck;
use crate::sys::Doubt;
use std::io;

impl Members<'_> {
    /// A keeper that was started during a grace may be helping its parent to clean up. Like any
    /// such process it gets no TERM, and KILL when the grace is over.
    pub(super) fn is_due(&self, supervisor: &Supervisor) -> bool {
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

    pub(super) fn ask(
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

    pub(super) fn request_for(&self, number: usize) -> io::Result<TreeRequest> {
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
    pub(super) fn do_without_keeper(&mut self, number: usize) -> io::Result<()> {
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

/// A shortage passes, and an interruption ends the call.
fn is_no_reason_to_give_up(error: &io::Error) -> bool {
    Doubt::of(error) == Doubt::Shortage || error.kind() == io::ErrorKind::Interrupted
}
