//! The ending of a tree, a step at a time, and the waits between the steps.

use std::io;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use super::member::{Life, Role};
use super::members::{Members, Progress};
use super::results::ResultFile;
use super::stops::Stops;
use super::target::Target;
use crate::model::kinship::{Report, Stage};
use crate::model::message::TreeResult;
use crate::model::outcome::Leftover;
use crate::model::record::seconds;
use crate::model::supervisor::{DEFAULT_GRACE, KILL_PATIENCE};
use crate::process::wait::{Deadline, InterruptCheck};
use crate::sys::{self, Doubt, unless_refused};

/// The least time between two looks for new descendants during a wait.
const RESCAN: Duration = Duration::from_millis(50);
/// The first wait for a supervisor's result. It is short, since most have little to do.
const FIRST_WAIT_FOR_RESULT: Duration = Duration::from_millis(1);
/// How long a step is tried again while descriptors or memory have run out.
const SHORTAGE_PATIENCE: Duration = Duration::from_millis(200);
/// The wait before such a try.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(5);

/// Returns when all have ended, or have been given up.
pub fn terminate(target: Target<'_>, interrupt: InterruptCheck<'_>) -> io::Result<Report> {
    let mut hurry = target.hurry;
    let mut termination = Termination::new(target);
    let mut shortage_limit = None;
    loop {
        if hurry.is_some_and(|hurry| hurry.load(Ordering::Relaxed)) {
            hurry = None;
            termination.hurry(Duration::ZERO);
        }
        match termination.advance(interrupt) {
            Ok(true) => return termination.members.report(),
            Ok(false) => shortage_limit = None,
            // A signal has cut a system call short. Its handler runs below, and the step is repeated.
            Err(error) if is_eintr(&error) => {}
            Err(error) if Doubt::of(&error) != Doubt::Shortage => return Err(error),
            Err(_) if termination.can_wait_out_shortage() => thread::sleep(SHORTAGE_PAUSE),
            Err(error) => {
                let limit = shortage_limit.get_or_insert(Deadline::after(SHORTAGE_PATIENCE));
                if limit.has_passed() {
                    return Err(error);
                }
                thread::sleep(SHORTAGE_PAUSE);
            }
        }
        termination.wait(Deadline::after(termination.time_to_next_step()), interrupt)?;
        interrupt()?;
    }
}

/// The error of an `InterruptCheck` has no number, and ends the call.
fn is_eintr(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::Interrupted && error.raw_os_error().is_some()
}

pub struct Termination<'a> {
    members: Members<'a>,
    result_file: Option<ResultFile>,
    /// Results that have been read, and not taken in yet.
    results: Vec<TreeResult>,
    has_roots: bool,
    /// The last round was put off, because its walk had found a keeper.
    has_put_off_round: bool,
    /// A member was forking fast when it was signalled.
    has_met_a_forker: bool,
    /// When a member last ended or was signalled, or a supervisor last said that it is at work.
    last_progress: Instant,
    /// The time between two walks.
    interval: Duration,
}

impl<'a> Termination<'a> {
    pub fn new(target: Target<'a>) -> Self {
        Self {
            members: Members::new(target),
            result_file: None,
            results: Vec::new(),
            has_roots: false,
            has_put_off_round: false,
            has_met_a_forker: false,
            last_progress: Instant::now(),
            interval: RESCAN,
        }
    }

    /// Looks the tree over and sends what is due. It waits for nothing but a keeper's reply. Returns
    /// whether all is done. It can be repeated after an error, since each member remembers what it
    /// has been sent.
    pub fn advance(&mut self, interrupt: InterruptCheck<'_>) -> io::Result<bool> {
        let began = Instant::now();
        if self.has_roots {
            self.members.refresh_roots()?;
        } else {
            self.members.admit_roots()?;
            self.has_roots = true;
        }
        self.collect_results()?;
        self.members.meet_keepers(interrupt)?;
        if !self.members.has_signals_due() {
            self.members.walk(None)?;
            self.members.remind(self.has_met_a_forker)?;
            self.members.continue_supervisors()?;
        }
        if self.members.has_signals_due() {
            self.walk_and_signal()?;
        }
        let has_asked = self.members.ask_keepers(&mut self.result_file, interrupt)?;
        if has_asked {
            self.last_progress = Instant::now();
        }
        // On Windows the last member to end may have finished creating a child since the walk.
        if cfg!(windows) && self.is_done() {
            self.members.walk(None)?;
        }
        // A large tree is looked over less often, so that it has the processor to end with.
        self.interval = RESCAN.max(began.elapsed().min(Duration::from_secs(1)) * 5);
        if self.last_progress.elapsed() > KILL_PATIENCE {
            self.give_up_on_the_stuck(interrupt)?;
        }
        Ok(self.is_done())
    }

    fn is_done(&self) -> bool {
        self.members.pending().next().is_none() && !self.has_supervisors_at_work()
    }

    fn collect_results(&mut self) -> io::Result<()> {
        if let Some(file) = &mut self.result_file {
            self.results.extend(file.read_new()?);
        }
        let has_news = self.members.collect(&mut self.results)?;
        if has_news {
            self.last_progress = Instant::now();
        }
        Ok(())
    }

    fn walk_and_signal(&mut self) -> io::Result<()> {
        // With signals blocked, no handler runs in this thread while a member is stopped.
        let round = sys::with_signals_blocked(|| {
            let mut stops = if self.members.target.adopts { None } else { Stops::new() };
            self.members.walk(stops.as_mut())?;
            // Only a keeper can say which process is its front, which must get no signal. A round
            // is put off just once, so that a steady stream of new keepers cannot prevent it.
            if self.members.has_new_keeper() && !self.has_put_off_round {
                return Ok(None);
            }
            self.members.send_round(&mut stops).map(Some)
        })?;
        self.has_put_off_round = round.is_none();
        let Some(round) = round else { return Ok(()) };
        self.has_met_a_forker |= round.has_met_a_forker;
        if round.has_signalled {
            self.last_progress = Instant::now();
        }
        let grace_ends = Deadline::after(self.grace());
        for period in &mut self.members.periods {
            if period.is_open && period.ends.is_none() {
                period.ends = Some(grace_ends);
            }
        }
        Ok(())
    }

    fn give_up_on_the_stuck(&mut self, interrupt: InterruptCheck<'_>) -> io::Result<()> {
        for member in &mut self.members.list {
            if member.is_pending() && member.stage == Stage::Killed {
                member.life = Life::GivenUp;
            }
        }
        let is_keeper_at_work = self.members.check_on_keepers(interrupt)?;
        if is_keeper_at_work {
            self.last_progress = Instant::now();
        }
        // A keeper may have finished just before it was asked.
        self.collect_results()?;
        let has_plain = self.members.pending().any(|member| member.role == Role::Plain);
        if self.last_progress.elapsed() > KILL_PATIENCE && !has_plain {
            self.members.give_up_on_supervisors();
        }
        Ok(())
    }

    fn grace(&self) -> Duration {
        let supervisors = self.members.supervisors.iter();
        let longest = supervisors.filter_map(|it| seconds(it.description.grace)).max();
        self.members.target.grace.or(longest).unwrap_or(DEFAULT_GRACE)
    }

    /// Lets no grace last longer than `grace` from now.
    pub fn hurry(&mut self, grace: Duration) {
        if grace < self.grace() {
            self.members.target.grace = Some(grace);
            self.members.hurry_keepers();
        }
        for period in &mut self.members.periods {
            period.ends = period.ends.map(|ends| ends.or_after(grace));
        }
    }

    /// Nothing is lost by waiting during a grace, or for as long as a member may take to die.
    fn can_wait_out_shortage(&self) -> bool {
        let mut graces = self.members.periods.iter().filter_map(|period| period.ends);
        !self.members.has_signals_due()
            && (graces.any(|it| !it.has_passed()) || self.last_progress.elapsed() < KILL_PATIENCE)
    }

    /// The longest wait before `advance` is called again.
    pub fn time_to_next_step(&self) -> Duration {
        if self.members.has_signals_due() || self.members.has_new_keeper() {
            return Duration::ZERO;
        }
        let mut time = self.interval;
        for member in self.members.pending().filter(|member| member.stage != Stage::Killed) {
            let left = self.members.periods[member.period].ends.and_then(Deadline::left);
            if let Some(left) = left.filter(|left| !left.is_zero()) {
                time = time.min(left);
            }
        }
        if self.has_supervisors_at_work() {
            time = time.min(FIRST_WAIT_FOR_RESULT.max(self.last_progress.elapsed() / 2));
        }
        time
    }

    /// Notes who has ended. Until the deadline, it waits for each member that has been signalled, or
    /// else for the supervisors. It begins with the last, after which the others seldom block.
    pub fn wait(&mut self, deadline: Deadline, interrupt: InterruptCheck<'_>) -> io::Result<()> {
        let is_signalled = |role, stage| role == Role::Plain && stage != Stage::Listed;
        let has_signalled = self.members.pending().any(|it| is_signalled(it.role, it.stage));
        for member in self.members.list.iter_mut().rev() {
            if !member.is_pending() {
                continue;
            }
            let is_next = is_signalled(member.role, member.stage)
                || (member.role != Role::Plain && !has_signalled);
            let deadline = if is_next { deadline } else { Deadline::after(Duration::ZERO) };
            match unless_refused(member.process.wait_gone(deadline, interrupt)) {
                Ok(Some(true)) => {
                    member.life = Life::Ended;
                    self.last_progress = Instant::now();
                }
                Ok(Some(false)) => {}
                Err(error) if is_eintr(&error) => {}
                Err(error) if Doubt::of(&error) != Doubt::Shortage => return Err(error),
                Ok(None) | Err(_) => {
                    thread::sleep(deadline.or_after(SHORTAGE_PAUSE).left().unwrap_or_default());
                }
            }
        }
        Ok(())
    }

    pub fn time_since_progress(&self) -> Duration {
        self.last_progress.elapsed()
    }

    /// What has become of each member so far. Supervisors are left out.
    pub fn leftovers(&self) -> Vec<Leftover> {
        self.members.leftovers()
    }

    /// Whether anyone has been asked to end.
    pub fn has_begun(&self) -> bool {
        self.members.list.iter().any(|member| member.stage.has_been_signalled())
    }

    /// Whether a process has been left alone on purpose.
    pub fn has_exceptions(&self) -> bool {
        self.members.has_exceptions
    }

    /// Whether every member has had its grace, and KILL is all that is left.
    pub fn is_grace_over(&self) -> bool {
        self.members.periods.iter().all(|period| period.ends.is_some_and(Deadline::has_passed))
            && !self.members.has_signals_due()
    }

    /// Whether a process of a supervisor is waited for, which must not be killed.
    pub fn has_supervisors(&self) -> bool {
        self.members.pending().any(|member| member.role != Role::Plain)
    }

    fn has_supervisors_at_work(&self) -> bool {
        self.members.supervisors.iter().any(|it| it.progress != Progress::Finished)
    }
}
