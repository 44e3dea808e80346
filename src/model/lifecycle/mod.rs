//! A command's life under a supervisor, as a state machine: an event and the time in, actions out.
//!
//! It is the same on every system, and for `run` and `supervise`, which differ only in their
//! [`Rules`]. Times count from the command's start. docs/architecture.md has a diagram.

mod events;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::outcome::{Ending, Reason};
use crate::model::supervisor::{CLEANUP_LIMIT, KILL_PATIENCE, Leftovers, Mode};
use crate::model::supervisor::{OWN_FAILURE, OWNER_GONE, TIMED_OUT};
pub use events::{Action, Event, Order, Prospect, Urgency, Whom};

/// A dying owner's pipes close before its death is reported. So a command that exits up to this long
/// before that report has exited with its owner.
const WITH_THE_OWNER: Duration = Duration::from_millis(100);
/// How long the command stays a zombie for a caller who has not taken its status.
const ZOMBIE_TIME: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    pub mode: Mode,
    pub leftovers: Leftovers,
    pub grace: Duration,
    pub linger: Duration,
    pub timeout: Option<Duration>,
    pub has_cleanup: bool,
    pub is_launcher: bool,
}

/// In the order of a command's life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Running,
    /// The command has exited, and its leftovers count as the command.
    Waiting,
    /// The owner has died, and the command may end by itself.
    Lingering,
    /// The command has had its stop signal.
    Stopping,
    Killing,
    /// `terminate_tree` is ending the leftovers.
    Yielding,
    /// The leftovers may end by themselves.
    Settling,
    /// The leftovers get TERM, the grace and KILL.
    Clearing,
    /// The `cleanup` runs.
    Cleaning,
    /// The outcome is ready, and descendants may be alive.
    Keeping,
    /// The outcome is ready, and only the command's zombie is left.
    Empty,
    Over,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifecycle {
    rules: Rules,
    phase: Phase,
    phase_ends: Option<Duration>,
    /// Whom `Settling` and `Clearing` are about.
    whom: Whom,
    /// What cut the command short first.
    cause: Option<Reason>,
    /// How and when the command ended.
    exit: Option<(Ending, Duration)>,
    cleanup: Option<Ending>,
    cleanup_started: bool,
    /// The whole scope is still to be ended.
    must_end_all: bool,
    /// The owner has died, and what is kept for it is still to be ended.
    must_end_kept: bool,
    /// Nothing is kept any more, since the scope has been ended or the owner has died.
    has_let_go: bool,
    /// The first TERM, INT or HUP to the supervisor, and when to pass it on.
    interruption: Option<(i32, Option<Duration>)>,
    /// The grace is one that a client has chosen.
    grace_chosen: bool,
    timed_out: bool,
    owner_gone: bool,
    paused: bool,
    reading: bool,
    taken: bool,
    recorded: bool,
}

impl Lifecycle {
    pub fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    pub fn step(&mut self, event: Event, now: Duration) -> Vec<Action> {
        let mut step = Step { life: self, now, actions: Vec::new() };
        if step.life.phase != Phase::Over {
            step.handle(event);
            step.expire();
        }
        step.actions
    }

    /// For a front whose keeper was killed: the actions that the keeper had not finished. `exit`
    /// is the command's, which the keeper may not have lived to see.
    pub fn take_over(&mut self, exit: Option<Ending>, now: Duration) -> Vec<Action> {
        let (whom, grace) = (self.whom, self.rules.grace);
        let unfinished = match self.phase {
            Phase::Clearing => Some(Action::EndLeftovers { whom, grace, told: true }),
            _ => None,
        };
        (self.paused, self.taken) = (false, false);
        let stop = Event::Stop { grace: None, timeout: false };
        let events = exit.map(Event::Exited).into_iter().chain([stop]);
        unfinished.into_iter().chain(events.flat_map(|event| self.step(event, now))).collect()
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Whether a client can take the outcome.
    pub fn is_ready(&self) -> bool {
        self.phase >= Phase::Keeping
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn has_exited(&self) -> bool {
        self.exit.is_some()
    }

    pub fn has_started_cleanup(&self) -> bool {
        self.cleanup_started
    }

    pub fn has_timed_out(&self) -> bool {
        self.timed_out
    }

    pub fn is_taken(&self) -> bool {
        self.taken
    }

    pub fn is_owner_gone(&self) -> bool {
        self.owner_gone
    }

    /// Whether the command, or a leftover that counts as the command, may still be alive.
    pub fn is_alive(&self) -> bool {
        self.phase <= Phase::Killing
    }

    /// The processes whose end the keeper is to report as `Cleared`.
    pub fn awaits(&self) -> Option<Whom> {
        match self.phase {
            Phase::Settling => Some(self.whom),
            Phase::Keeping => Some(Whom::Anyone),
            _ => (self.is_alive() && self.has_exited()).then_some(Whom::Scope),
        }
    }

    /// When the next `Tick` is due.
    pub fn deadline(&self) -> Option<Duration> {
        let (timeout, relay) = (self.timeout(), self.relay().map(|(_, at)| at));
        [self.phase_end(), timeout, relay, self.record_time()].into_iter().flatten().min()
    }

    pub fn reason(&self) -> Reason {
        self.cause.unwrap_or(match self.ending() {
            Ending::Exited(_) => Reason::Exited,
            Ending::Signalled(_) => Reason::Signalled,
        })
    }

    /// The command's own. One that could not be ended has none, which is a failure of ours.
    pub fn ending(&self) -> Ending {
        self.exit.map_or(Ending::Exited(OWN_FAILURE), |(ending, _)| ending)
    }

    pub fn cleanup_ending(&self) -> Option<Ending> {
        self.cleanup.or(self.cleanup_started.then_some(Ending::Exited(OWN_FAILURE)))
    }

    /// How the wrapper is to end.
    pub fn status(&self) -> Ending {
        match (self.rules.mode, self.interruption, self.reason(), self.ending()) {
            (Mode::Run, ..) if self.timed_out => Ending::Exited(TIMED_OUT),
            (Mode::Run, _, _, ending) => ending,
            (_, Some((signal, _)), _, _) => Ending::Exited(128 + signal),
            (_, _, Reason::OwnerGone, _) => Ending::Exited(OWNER_GONE),
            (_, _, _, Ending::Signalled(signal)) => Ending::Exited(128 + signal),
            (_, _, _, ending) => ending,
        }
    }

    pub fn prospect(&self) -> Prospect {
        match self.phase {
            Phase::Yielding | Phase::Clearing | Phase::Cleaning => Prospect::Busy,
            Phase::Keeping => Prospect::Keeping,
            Phase::Empty | Phase::Over => Prospect::Leaving,
            _ => Prospect::Running,
        }
    }

    /// A linger does not run out while `terminate_tree` gives the same processes its own grace.
    fn phase_end(&self) -> Option<Duration> {
        let lingers = matches!(self.phase, Phase::Lingering | Phase::Settling);
        self.phase_ends.filter(|_| !(lingers && self.paused))
    }

    fn timeout(&self) -> Option<Duration> {
        self.rules.timeout.filter(|_| self.phase < Phase::Stopping)
    }

    /// The signal to the keeper that is still to be passed on, and when.
    fn relay(&self) -> Option<(i32, Duration)> {
        let (signal, at) = self.interruption?;
        at.filter(|_| self.phase < Phase::Stopping && !self.paused).map(|at| (signal, at))
    }

    /// When the outcome is settled though nobody has taken it.
    fn record_time(&self) -> Option<Duration> {
        let exited = self.exit.map_or(Duration::ZERO, |(_, at)| at);
        (self.is_ready() && !self.recorded && !self.reading).then(|| exited + WITH_THE_OWNER)
    }
}

/// One step of the machine. Each phase is entered by one function.
struct Step<'a> {
    life: &'a mut Lifecycle,
    now: Duration,
    actions: Vec<Action>,
}

impl Step<'_> {
    fn handle(&mut self, event: Event) {
        use Phase::*;
        let life = &mut *self.life;
        let (is_alive, is_server) = (life.is_alive(), life.rules.mode == Mode::Supervise);
        match (event, life.phase) {
            (Event::Exited(ending), _) if life.exit.is_none() => {
                life.exit = Some((ending, self.now));
                if is_alive {
                    self.after_exit();
                }
            }
            (Event::HeirExited, _) if is_alive && life.has_exited() => self.after_exit(),
            (Event::Suspended, Stopping) => self.actions.push(Action::Send(Order::Continue)),

            (Event::Cleared, Keeping) => self.enter(Empty, Some(ZOMBIE_TIME)),
            (Event::Cleared, Settling | Clearing) => self.proceed(),
            (Event::Cleared, _) if is_alive && life.has_exited() => self.after_heirs(),
            (Event::CleanupExited(ending), phase) if life.cleanup_started => {
                life.cleanup.get_or_insert(ending);
                if phase == Cleaning {
                    self.clear(Whom::Cleanup);
                }
            }

            (Event::OwnerGone, _) => self.after_owner(),
            (Event::Stop { grace, timeout }, _) => {
                // The client's timeout also runs while it reads what the leftovers write.
                life.cause = life.cause.or(timeout.then_some(Reason::Timeout));
                self.stop(Reason::Stopped, grace);
            }
            (Event::Terminating, _) if is_alive => self.cut_short(Reason::Stopped),
            (Event::Signal(signal, urgency), _) if is_alive => {
                if urgency == Urgency::Final {
                    self.cut_short(Reason::Stopped);
                }
                self.actions.push(Action::Send(Order::Signal(signal)));
            }
            (Event::Terminating | Event::Signal(_, Urgency::Final), _)
            | (Event::Signal(_, Urgency::Impatient), Settling) => self.stop(Reason::Stopped, None),
            (Event::Interrupted(signal), _) if is_server => {
                life.interruption.get_or_insert((signal, None));
                self.stop(Reason::Stopped, None);
            }
            (Event::Interrupted(signal), _) if is_alive => {
                let waiting = life.interruption.filter(|(_, at)| at.is_some());
                let at = self.now.saturating_add(life.rules.linger);
                life.interruption = waiting.or(Some((signal, Some(at))));
                self.cut_short(Reason::Stopped);
            }

            (Event::Pause, _) => life.paused = true,
            (Event::Resume { spared, grace }, phase) => {
                let was_paused = std::mem::take(&mut life.paused);
                match phase {
                    Yielding if !spared => self.stop(Reason::Stopped, grace),
                    Yielding if std::mem::take(&mut life.must_end_all) => self.settle(Whom::Scope),
                    Yielding if life.has_let_go => self.proceed(),
                    Yielding => self.follow_policy(),
                    // What was spared has its whole linger, counted from now.
                    Lingering | Settling if was_paused => self.linger(phase),
                    _ => {}
                }
            }
            (Event::Reading(reading), _) => life.reading = reading,
            (Event::Taken, Keeping | Empty) => life.taken = true,
            _ => {}
        }
    }

    /// Does what has become due.
    fn expire(&mut self) {
        let now = self.now;
        let is_due = |time: Option<Duration>| time.is_some_and(|time| time <= now);
        if is_due(self.life.timeout()) {
            self.life.timed_out = true;
            self.stop(Reason::Timeout, None);
        }
        if let Some((signal, _)) = self.life.relay().filter(|(_, at)| *at <= now) {
            self.life.interruption = Some((signal, None));
            self.actions.push(Action::Send(Order::Signal(signal)));
        }
        // Times of zero can pass several phases at once, but never more than there are.
        for _ in 0..=Phase::Over as usize {
            match self.life.phase {
                _ if !is_due(self.life.phase_end()) => break,
                Phase::Lingering => self.ask(),
                Phase::Stopping => {
                    self.actions.push(Action::Send(Order::Kill));
                    self.enter(Phase::Killing, Some(KILL_PATIENCE));
                }
                // The command has outlasted KILL, and is given up.
                Phase::Killing => self.proceed(),
                Phase::Settling => self.clear(self.life.whom),
                Phase::Cleaning => self.clear(Whom::Cleanup),
                _ => self.enter(Phase::Over, None),
            }
        }
        let life = &*self.life;
        let is_unwanted = life.taken || life.owner_gone;
        let keeps = life.phase == Phase::Keeping && !life.has_let_go;
        if life.is_ready() && is_unwanted && !keeps {
            self.enter(Phase::Over, None);
        }
        let life = &mut *self.life;
        let is_settled = life.taken || life.phase == Phase::Over || is_due(life.record_time());
        if life.is_ready() && is_settled && !life.recorded {
            life.recorded = true;
            self.actions.push(Action::Record);
        }
    }

    fn enter(&mut self, phase: Phase, time: Option<Duration>) {
        self.life.phase = phase;
        self.life.phase_ends = time.map(|time| self.now.saturating_add(time));
    }

    /// Notes that the command's end will not be its own, so that everything ends with it.
    fn cut_short(&mut self, reason: Reason) {
        self.life.must_end_all = true;
        if self.life.is_alive() {
            self.life.cause.get_or_insert(reason);
        }
    }

    /// Ends everything, beginning now. A client's grace replaces ours, and later ones only shorten it.
    fn stop(&mut self, reason: Reason, grace: Option<Duration>) {
        self.cut_short(reason);
        let life = &mut *self.life;
        if let Some(grace) = grace {
            life.rules.grace = if life.grace_chosen { grace.min(life.rules.grace) } else { grace };
            life.grace_chosen = true;
        }
        match (life.phase, grace) {
            (Phase::Running | Phase::Waiting | Phase::Lingering, _) => self.ask(),
            (Phase::Stopping, Some(grace)) => {
                life.phase_ends = life.phase_ends.min(Some(self.now.saturating_add(grace)));
            }
            (Phase::Clearing, _) if life.whom != Whom::Cleanup => {
                life.must_end_all = life.whom != Whom::Scope;
                self.actions.extend(grace.map(Action::Hurry));
            }
            (Phase::Yielding | Phase::Settling | Phase::Keeping, _) => self.proceed(),
            _ => {}
        }
    }

    /// Asks the command to end. A server is asked together with all that it has started.
    fn ask(&mut self) {
        if self.life.rules.mode == Mode::Supervise {
            return self.clear(Whom::Scope);
        }
        if !self.life.paused {
            self.actions.extend([Order::End, Order::Continue].map(Action::Send));
        }
        self.enter(Phase::Stopping, Some(self.life.rules.grace));
    }

    fn after_owner(&mut self) {
        let life = &mut *self.life;
        (life.owner_gone, life.must_end_kept) = (true, true);
        let has_just_exited = life.exit.is_some_and(|(_, at)| self.now <= at + WITH_THE_OWNER);
        if life.is_alive() || (has_just_exited && !life.taken && life.cause.is_none()) {
            life.cause.get_or_insert(Reason::OwnerGone);
            // A server's leftovers end anyway, and keep their time to do so by themselves.
            let is_ending_already = life.has_let_go && life.phase != Phase::Settling;
            life.must_end_all |= life.rules.mode == Mode::Run && !is_ending_already;
        }
        match life.phase {
            Phase::Running | Phase::Waiting => self.linger(Phase::Lingering),
            Phase::Settling if life.must_end_all => self.proceed(),
            Phase::Keeping => self.proceed(),
            _ => {}
        }
    }

    /// The command has ended, or the leftover that was signalled in its place.
    fn after_exit(&mut self) {
        let life = &mut *self.life;
        if life.paused && life.phase < Phase::Stopping {
            life.cause.get_or_insert(Reason::Stopped);
            return self.enter(Phase::Yielding, None);
        }
        life.must_end_all |= match life.rules.mode {
            Mode::Run => life.ending().is_interruption(),
            Mode::Supervise => matches!(life.ending(), Ending::Signalled(_)),
        };
        if life.must_end_all { self.proceed() } else { self.follow_policy() }
    }

    /// All the leftovers that counted as the command have ended.
    fn after_heirs(&mut self) {
        let life = &mut *self.life;
        life.cause = life.cause.or(life.paused.then_some(Reason::Stopped));
        life.has_let_go = true;
        self.proceed();
    }

    /// Treats the leftovers as those of a command that has exited by itself.
    fn follow_policy(&mut self) {
        let has_launched = self.life.rules.is_launcher && self.life.ending() == Ending::Exited(0);
        match if has_launched { Leftovers::Wait } else { self.life.rules.leftovers } {
            Leftovers::Auto | Leftovers::Keep => self.proceed(),
            Leftovers::Wait if !self.life.owner_gone => self.enter(Phase::Waiting, None),
            Leftovers::Wait | Leftovers::End => self.settle(Whom::Scope),
        }
    }

    fn settle(&mut self, whom: Whom) {
        (self.life.whom, self.life.must_end_kept, self.life.has_let_go) = (whom, false, true);
        self.linger(Phase::Settling);
    }

    fn linger(&mut self, phase: Phase) {
        self.enter(phase, Some(self.life.rules.linger));
    }

    fn clear(&mut self, whom: Whom) {
        let life = &mut *self.life;
        life.whom = whom;
        if whom == Whom::Scope {
            (life.must_end_all, life.has_let_go) = (false, true);
        }
        let told = life.paused && whom != Whom::Cleanup;
        self.actions.push(Action::EndLeftovers { whom, grace: life.rules.grace, told });
        self.enter(Phase::Clearing, None);
    }

    /// Goes on to the first thing that is still to be done.
    fn proceed(&mut self) {
        let life = &mut *self.life;
        if life.must_end_all {
            self.clear(Whom::Scope);
        } else if life.must_end_kept && !life.has_let_go {
            let keeps_daemons = life.rules.leftovers == Leftovers::Auto;
            self.settle(if keeps_daemons { Whom::Attached } else { Whom::Scope });
        } else if life.rules.has_cleanup && !life.cleanup_started {
            if life.paused {
                // `terminate_tree` would take a new process for one more leftover.
                return self.enter(Phase::Yielding, None);
            }
            life.cleanup_started = true;
            self.actions.push(Action::StartCleanup);
            self.enter(Phase::Cleaning, Some(CLEANUP_LIMIT));
        } else {
            self.enter(Phase::Keeping, None);
        }
    }
}
