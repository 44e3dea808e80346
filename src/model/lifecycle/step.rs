//! What each event and each deadline does to the lifecycle.

use std::time::Duration;

use super::duty::Duty;
use super::events::{Action, Event, Opening, Remains, Selection, StopCause, Urgency};
use super::phase::Phase;
use super::rules::{Exit, HUP};
use super::state::{Cleanup, Interruption, Lifecycle, WITH_THE_OWNER};
use crate::model::outcome::{Ending, Reason};
use crate::model::supervisor::{CLEANUP_LIMIT, KILL_PATIENCE, Leftovers, Mode};

/// How long the command stays a zombie for a caller who has not taken its status.
pub const ZOMBIE_TIME: Duration = Duration::from_millis(250);

impl Lifecycle {
    pub fn step(&mut self, event: Event, now: Duration) -> Vec<Action> {
        if self.phase == Phase::Over {
            return Vec::new();
        }
        let mut step = Step { life: self, now, actions: Vec::new() };
        step.handle(event);
        step.pass_time();
        step.finish_if_unwanted();
        step.record_if_settled();
        step.actions
    }

    /// For a front whose keeper was killed: the actions that the keeper had not finished. `exit`
    /// is the command's, which the keeper may not have lived to see.
    pub fn take_over(&mut self, exit: Option<Ending>, now: Duration) -> Vec<Action> {
        // The keeper's clients have gone with it, and so have their requests.
        self.taken = false;
        self.waiting_trees = 0;
        let mut step = Step { life: self, now, actions: Vec::new() };
        match step.life.phase {
            Phase::EndingLeftovers(selection) => step.sweep(selection, Opening::AlreadySent),
            Phase::EndingCleanup => step.sweep(Selection::Cleanup, Opening::AlreadySent),
            Phase::EndingTree { .. } => {
                step.cut_short(Reason::Stopped);
                step.end_leftovers(Selection::Scope);
            }
            _ => {}
        }
        let mut actions = step.actions;
        if let Some(ending) = exit {
            actions.extend(self.step(Event::Exited(ending), now));
        }
        actions.extend(self.step(Event::STOP, now));
        actions
    }
}

/// One step of the machine.
struct Step<'a> {
    life: &'a mut Lifecycle,
    now: Duration,
    actions: Vec<Action>,
}

/// Events.
impl Step<'_> {
    fn handle(&mut self, event: Event) {
        match event {
            Event::Tick => {}
            Event::Exited(ending) => self.on_exit(ending),
            Event::MainLeftoverExited => self.on_main_leftovers_exit(),
            Event::Suspended => self.on_suspension(),
            Event::Cleared => self.on_cleared(),
            Event::TreeEnded(remains) => self.on_tree_ended(remains),
            Event::CleanupExited(ending) => self.on_cleanups_exit(ending),
            Event::OwnerGone => self.on_owners_death(),
            Event::OverMemory => self.on_over_memory(),
            Event::Stop { grace, cause } => self.on_stop(grace, cause),
            Event::EndTree { patience, leave } => self.on_tree_request(patience, leave),
            Event::OwnerWasInTree => self.on_owner_in_tree(),
            Event::Terminating => self.on_terminating(),
            Event::Signal(signal, urgency) => self.on_signal(signal, urgency),
            Event::Interrupted(signal) => self.on_interruption(signal),
            Event::Reading(reading) => self.life.reading = reading,
            Event::Taken => self.life.taken |= self.life.phase.is_ready(),
        }
    }

    fn on_exit(&mut self, ending: Ending) {
        if self.life.has_exited() {
            return;
        }
        let exit = Exit { ending, at: self.now };
        self.life.exit = Some(exit);
        if self.life.phase == Phase::CommandLingers
            && self.life.rules.is_launchers(exit)
            && !self.life.duty.is_urgent()
        {
            // A launcher has exited by itself, although its owner died first.
            self.life.cause = None;
        }
        if self.life.phase.is_undisturbed()
            || matches!(self.life.phase, Phase::Stopping | Phase::Killing)
        {
            self.after_command();
        }
    }

    fn on_main_leftovers_exit(&mut self) {
        if self.waits_for_leftovers_as_command() {
            self.after_command();
        }
    }

    fn on_suspension(&mut self) {
        if self.life.phase == Phase::Stopping {
            self.actions.push(Action::Continue);
        }
    }

    fn on_cleared(&mut self) {
        match self.life.phase {
            Phase::Keeping => self.enter(Phase::HoldingZombie, Some(ZOMBIE_TIME)),
            Phase::EndingLeftovers(_) | Phase::EndingCleanup => self.proceed(),
            Phase::LeftoversLinger(selection) => {
                self.life.duty = Duty::Done(selection);
                self.proceed();
            }
            _ if self.waits_for_leftovers_as_command() => {
                self.life.duty = Duty::Done(Selection::Scope);
                self.proceed();
            }
            _ => {}
        }
    }

    /// The supervisor's own rules apply to what `terminate_tree` has left alone, but never at once:
    /// the caller of `terminate_tree` may be among it.
    fn on_tree_ended(&mut self, remains: Remains) {
        let Phase::EndingTree { has_command } = self.life.phase else { return };
        if self.life.waiting_trees > 0 {
            return self.end_tree(has_command);
        }
        if remains == Remains::Command && !self.life.has_exited() && has_command {
            return self.run_on();
        }
        if has_command {
            self.life.cause.get_or_insert(Reason::Stopped);
        }
        if remains == Remains::Nothing {
            self.life.duty = Duty::Done(Selection::Scope);
            return self.proceed();
        }
        self.life.duty.postpone();
        if has_command && self.life.duty == Duty::Keep {
            self.follow_policy();
        } else {
            self.proceed();
        }
    }

    fn on_cleanups_exit(&mut self, ending: Ending) {
        if self.life.cleanup == Cleanup::Started {
            self.life.cleanup = Cleanup::Ended(ending);
        }
        if self.life.phase == Phase::RunningCleanup {
            self.end_cleanup();
        }
    }

    fn on_owners_death(&mut self) {
        let life = &mut *self.life;
        life.owner_gone = true;
        life.duty.end_after_linger(life.rules.dependent_leftovers());
        if matches!(life.phase, Phase::EndingTree { .. }) {
            // The owner is often in the same tree. `on_tree_ended` decides what follows.
            return;
        }
        if life.phase.has_command() {
            life.cause.get_or_insert(Reason::OwnerGone);
        } else if self.has_exited_with_owner() {
            self.life.cause = Some(Reason::OwnerGone);
            self.end_all_after_owner();
        }
        match self.life.phase {
            Phase::Running | Phase::WaitingForLeftovers => self.let_command_linger(),
            Phase::LeftoversLinger(_) if self.life.duty.is_urgent() => self.proceed(),
            Phase::Keeping => self.proceed(),
            _ => {}
        }
    }

    fn on_over_memory(&mut self) {
        let life = &mut *self.life;
        life.over_memory = true;
        life.rules.linger = Duration::ZERO;
        life.duty.end_now(Selection::Scope);
        if !life.taken {
            life.cause.get_or_insert(Reason::MemoryLimit);
        }
        match life.phase {
            Phase::EndingTree { .. } | Phase::EndingLeftovers(_) => {
                self.actions.push(Action::Hurry(Duration::ZERO));
            }
            Phase::RunningCleanup | Phase::EndingCleanup => self.actions.push(Action::KillKept),
            Phase::HoldingZombie => {}
            _ => self.end_leftovers(Selection::Scope),
        }
    }

    fn on_stop(&mut self, grace: Option<Duration>, cause: StopCause) {
        // A call's timeout and its limit also hold while it reads what the leftovers write.
        match cause {
            StopCause::Timeout => _ = self.life.cause.get_or_insert(Reason::Timeout),
            StopCause::OutputLimit => _ = self.life.cause.get_or_insert(Reason::OutputLimit),
            StopCause::Stop | StopCause::Interrupt => {}
        }
        let only_ends_the_call = matches!(cause, StopCause::Timeout | StopCause::Interrupt);
        if only_ends_the_call && !self.life.phase.has_command() {
            // The command has done its job, which may have been to start a daemon.
            self.life.duty.end_now(self.life.rules.dependent_leftovers());
        } else {
            self.cut_short(Reason::Stopped);
        }
        if let Some(grace) = grace {
            self.choose_grace(grace);
            self.hurry(grace);
        } else if matches!(self.life.phase, Phase::EndingTree { .. }) {
            self.hurry(self.life.rules.grace);
        }
        self.begin_ending();
    }

    fn on_tree_request(&mut self, patience: Option<Duration>, leave: bool) {
        self.life.waiting_trees += 1;
        self.life.asked_to_leave |= leave;
        if !self.life.phase.is_busy() {
            self.end_tree(self.life.phase.has_command());
        } else if let Some(patience) = patience {
            self.hurry(patience);
        }
    }

    /// Parents are signalled first, so the owner may die before its own call has reached us.
    fn on_owner_in_tree(&mut self) {
        if self.life.phase.has_command() && self.life.cause == Some(Reason::OwnerGone) {
            self.life.cause = Some(Reason::Stopped);
        }
    }

    fn on_terminating(&mut self) {
        self.cut_short(Reason::Stopped);
        if !self.life.phase.has_command() {
            self.begin_ending();
        }
    }

    fn on_signal(&mut self, signal: i32, urgency: Urgency) {
        let phase = self.life.phase;
        // While a tree is ended, the oldest leftover may be a worker that has had TERM already.
        let is_too_late = matches!(phase, Phase::EndingTree { .. }) && self.life.has_exited();
        if phase.has_command() && !is_too_late {
            self.life.had_hangup |= signal == HUP;
            self.actions.push(Action::Signal(signal));
        }
        match (urgency, phase) {
            (Urgency::Final, _) | (Urgency::Impatient, Phase::LeftoversLinger(_)) => {
                self.on_terminating();
            }
            _ => {}
        }
    }

    fn on_interruption(&mut self, signal: i32) {
        if self.life.rules.mode == Mode::Supervise {
            self.life.interruption.get_or_insert(Interruption { signal, due: None });
            self.cut_short(Reason::Stopped);
            return self.begin_ending();
        }
        if !self.life.phase.has_command() {
            return;
        }
        // Whoever signals the keeper has usually signalled the command too, so this one waits.
        let has_one_waiting = self.life.interruption.is_some_and(|it| it.due.is_some());
        if !has_one_waiting {
            let due = Some(self.now.saturating_add(self.life.rules.linger));
            self.life.interruption = Some(Interruption { signal, due });
        }
        self.cut_short(Reason::Stopped);
    }
}

/// Deadlines.
impl Step<'_> {
    fn is_due(&self, time: Option<Duration>) -> bool {
        time.is_some_and(|time| time <= self.now)
    }

    fn pass_time(&mut self) {
        if self.is_due(self.life.timeout()) {
            self.life.timed_out = true;
            self.cut_short(Reason::Timeout);
            self.begin_ending();
        }
        if self.is_due(self.life.interruption_time())
            && let Some(interruption) = &mut self.life.interruption
        {
            interruption.due = None;
            self.actions.push(Action::Signal(interruption.signal));
        }
        // With times of zero, several phases pass at once.
        while self.is_due(self.life.phase_ends) {
            self.end_phase();
        }
    }

    fn end_phase(&mut self) {
        match self.life.phase {
            Phase::CommandLingers => self.stop_command(),
            Phase::Stopping => {
                self.actions.push(Action::Kill);
                self.enter(Phase::Killing, Some(KILL_PATIENCE));
            }
            // The command has outlasted KILL, and is given up.
            Phase::Killing => self.proceed(),
            Phase::LeftoversLinger(selection) => self.end_leftovers(selection),
            Phase::RunningCleanup => self.end_cleanup(),
            _ => self.enter(Phase::Over, None),
        }
    }

    /// The keeper leaves once nobody will ask for the outcome, unless it has something to keep.
    fn finish_if_unwanted(&mut self) {
        let life = &*self.life;
        let is_unwanted = life.taken || life.owner_gone;
        let is_over = match life.phase {
            Phase::Keeping if life.owner_gone => true,
            Phase::Keeping => life.taken && life.duty.is_done_for(Selection::Scope),
            Phase::HoldingZombie => is_unwanted || life.asked_to_leave,
            _ => false,
        };
        if is_over {
            self.enter(Phase::Over, None);
        }
    }

    fn record_if_settled(&mut self) {
        let life = &*self.life;
        let is_settled = life.taken || life.phase == Phase::Over || self.is_due(life.record_time());
        if life.phase.is_ready() && is_settled && !life.recorded {
            self.life.recorded = true;
            self.actions.push(Action::Record);
        }
    }
}

/// Decisions that several events share.
impl Step<'_> {
    /// Whether the command has exited, and its leftovers are waited for and signalled in its place.
    fn waits_for_leftovers_as_command(&self) -> bool {
        self.life.phase.has_command() && self.life.awaits().is_some()
    }

    /// Whether the command has just exited because its owner was dying.
    fn has_exited_with_owner(&self) -> bool {
        let life = &*self.life;
        let Some(exit) = life.exit else { return false };
        self.now <= exit.at + WITH_THE_OWNER
            && !life.taken
            && life.cause.is_none()
            && !life.rules.is_launchers(exit)
    }

    /// A server's leftovers end anyway, and keep their time to do so by themselves.
    fn end_all_after_owner(&mut self) {
        if self.life.rules.mode == Mode::Run {
            self.life.duty.end_now(Selection::Scope);
        }
    }

    /// Notes that the command's end will not be its own, so that everything ends with it.
    fn cut_short(&mut self, reason: Reason) {
        self.life.duty.end_now(Selection::Scope);
        if self.life.phase.has_command() {
            self.life.cause.get_or_insert(reason);
        }
    }

    /// A client's grace replaces ours, and later ones only shorten it.
    fn choose_grace(&mut self, grace: Duration) {
        let life = &mut *self.life;
        life.rules.grace = if life.grace_chosen { grace.min(life.rules.grace) } else { grace };
        life.grace_chosen = true;
    }

    /// Lets a grace that is running end no later than that time from now. Nothing hurries a `cleanup`.
    fn hurry(&mut self, patience: Duration) {
        match self.life.phase {
            Phase::Stopping => {
                let sooner = Some(self.now.saturating_add(patience));
                self.life.phase_ends = self.life.phase_ends.min(sooner);
            }
            Phase::EndingTree { .. } | Phase::EndingLeftovers(_) => {
                self.actions.push(Action::Hurry(patience));
            }
            _ => {}
        }
    }

    /// Takes up the duty now, unless an ending or the `cleanup` has to finish first.
    fn begin_ending(&mut self) {
        match self.life.phase {
            phase if phase.is_undisturbed() => self.stop_command(),
            Phase::LeftoversLinger(_) | Phase::Keeping => self.proceed(),
            _ => {}
        }
    }

    /// The command has ended, or the leftover that was signalled in its place.
    fn after_command(&mut self) {
        let life = &mut *self.life;
        if life.rules.is_fatal(life.ending(), life.had_hangup) {
            life.duty.end_now(Selection::Scope);
        }
        if life.cause == Some(Reason::OwnerGone) {
            self.end_all_after_owner();
        }
        if self.life.duty == Duty::Keep {
            self.follow_policy();
        } else {
            self.proceed();
        }
    }

    /// Treats the leftovers as those of a command that has exited by itself.
    fn follow_policy(&mut self) {
        match self.life.rules.leftovers_after(self.life.ending()) {
            Leftovers::Auto | Leftovers::Keep => self.proceed(),
            Leftovers::Wait => self.enter(Phase::WaitingForLeftovers, None),
            Leftovers::End => {
                self.life.duty.end_after_linger(Selection::Scope);
                self.proceed();
            }
        }
    }

    /// Goes on to the first thing that is still to be done after the command's end.
    fn proceed(&mut self) {
        if self.life.waiting_trees > 0 {
            return self.end_tree(false);
        }
        let is_cleanup_due = self.life.rules.has_cleanup && !self.life.has_started_cleanup();
        match self.life.duty {
            Duty::EndNow(selection) => self.end_leftovers(selection),
            Duty::EndAfterLinger(selection) => {
                self.enter(Phase::LeftoversLinger(selection), Some(self.life.rules.linger));
            }
            Duty::Keep | Duty::Done(_) if is_cleanup_due => self.start_cleanup(),
            Duty::Keep | Duty::Done(_) => self.enter(Phase::Keeping, None),
        }
    }
}

/// Ways into a phase.
impl Step<'_> {
    fn enter(&mut self, phase: Phase, time: Option<Duration>) {
        self.life.phase = phase;
        self.life.phase_ends = time.map(|time| self.now.saturating_add(time));
    }

    /// `terminate_tree` has left the command alone. What has happened meanwhile takes effect now.
    fn run_on(&mut self) {
        if self.life.duty.is_urgent() {
            self.stop_command();
        } else if self.life.owner_gone {
            self.life.cause.get_or_insert(Reason::OwnerGone);
            self.let_command_linger();
        } else {
            self.enter(Phase::Running, None);
        }
    }

    fn let_command_linger(&mut self) {
        self.enter(Phase::CommandLingers, Some(self.life.rules.linger));
    }

    /// Asks the command to end. A server is asked together with all that it has started.
    fn stop_command(&mut self) {
        if self.life.rules.mode == Mode::Supervise || self.life.over_memory {
            return self.end_leftovers(Selection::Scope);
        }
        self.life.duty.end_now(Selection::Scope);
        self.actions.extend([Action::SendStopSignal, Action::Continue]);
        self.enter(Phase::Stopping, Some(self.life.rules.grace));
    }

    fn end_tree(&mut self, has_command: bool) {
        self.life.waiting_trees -= 1;
        self.actions.push(Action::EndTree);
        if self.life.over_memory {
            self.actions.push(Action::Hurry(Duration::ZERO));
        }
        self.enter(Phase::EndingTree { has_command }, None);
    }

    fn end_leftovers(&mut self, selection: Selection) {
        self.life.duty = Duty::Done(selection);
        let opening = if self.life.over_memory { Opening::Kill } else { Opening::Term };
        self.sweep(selection, opening);
        self.enter(Phase::EndingLeftovers(selection), None);
    }

    fn start_cleanup(&mut self) {
        self.life.cleanup = Cleanup::Started;
        self.actions.push(Action::StartCleanup);
        self.enter(Phase::RunningCleanup, Some(CLEANUP_LIMIT));
    }

    fn end_cleanup(&mut self) {
        self.sweep(Selection::Cleanup, Opening::Term);
        self.enter(Phase::EndingCleanup, None);
    }

    fn sweep(&mut self, selection: Selection, opening: Opening) {
        let grace = if opening == Opening::Kill { Duration::ZERO } else { self.life.rules.grace };
        self.actions.push(Action::EndLeftovers { selection, opening, grace });
    }
}
