//! The keeper: it waits for the command to end or for a reason to end it, and then clears up.

use std::os::fd::AsFd;
use std::time::Duration;

use super::line::Message;
use super::teardown::{self, Begin};
use super::{Half, cleanup};
use crate::model::facts::{Os, Parent};
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::process::owner::Subject;
use crate::process::tree::KILL_PATIENCE;
use crate::process::wait::{Deadline, soonest};
use crate::supervise::{OWN_FAILURE, OWNER_GONE, TIMED_OUT};
use crate::sys::posix::children::{self, Among, Change, Ending};
use crate::sys::posix::signals::{SIGHUP, SIGINT};
use crate::sys::posix::{await_any, groups};
use crate::sys::{self, Handle, POLL_INTERVAL};

/// macOS does not say who sent a signal, so the front passes our own CONT back to us.
const FRONT_ECHOES_CONT: bool = matches!(sys::OS, Os::MacOs);
/// macOS sends no CHLD when a child is continued, so a stopped command is polled.
const CONTINUES_SILENTLY: bool = matches!(sys::OS, Os::MacOs);

/// What is happening to the command. Each phase but the first has a deadline.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Running,
    /// The owner has died, and the command may end by itself.
    Lingering,
    /// It has had its stop signal. Under `supervise` the teardown begins here.
    Stopping,
    Killed,
    /// It refuses KILL, or outlasts it.
    GivenUp,
}

struct Keeper<'a, 'b> {
    half: &'a Half<'b>,
    command: Pid,
    phase: Phase,
    phase_ends: Deadline,
    /// The supervisor's status, where it is not the command's.
    status: Option<Ending>,
    /// `None` in a front that has taken over.
    front: Option<Pid>,
    /// The signal by which the front has been told to stop.
    front_stop: Option<i32>,
    /// The next CONT from the front is the one that we sent to it.
    expects_echo: bool,
}

pub fn run(half: &Half<'_>, command: Pid, front: Pid, owner: Option<Subject>) {
    let mut keeper = Keeper::new(half, command, Some(front));
    let ending = keeper.wait(owner);
    let by_itself = keeper.phase < Phase::Stopping;
    half.line.send(Message::Ended(keeper.status.unwrap_or(ending)));
    if keeper.front_stop.is_some() {
        keeper.signal_front(sys::CONT);
    }
    let lingers = by_itself && matches!(ending, Ending::Exited(_));
    teardown::end_scope(half, command, if lingers { Begin::Linger } else { Begin::Term });
    cleanup::run(half, None);
    if keeper.status.is_some() || !by_itself {
        // Someone else may have stopped the front, which must not be left behind either.
        keeper.signal_front(sys::CONT);
    }
}

/// In a front that has adopted the command: ends it, and says how it ended.
pub fn stop_adopted(half: &Half<'_>, command: Pid, has_had_its_signal: bool) -> Ending {
    let mut keeper = Keeper::new(half, command, None);
    if has_had_its_signal {
        (keeper.phase, keeper.phase_ends) = (Phase::Stopping, Deadline::after(half.plan.grace));
    }
    keeper.enter(Phase::Stopping);
    keeper.wait(None)
}

/// The signal, if one has come that asks the keeper itself to end its scope.
pub fn own_end_request(half: &Half<'_>) -> Option<i32> {
    let arrivals = std::iter::from_fn(|| half.signals.next()).map(|arrival| arrival.signal);
    let requests = arrivals.filter(|signal| match half.plan.mode {
        Mode::Supervise => matches!(*signal, sys::TERM | SIGINT | SIGHUP),
        Mode::Run => *signal == sys::END_REQUEST,
    });
    // `last` reads every signal, or the descriptor would stay readable.
    requests.last()
}

impl<'a, 'b> Keeper<'a, 'b> {
    fn new(half: &'a Half<'b>, command: Pid, front: Option<Pid>) -> Self {
        let (phase, phase_ends) = (Phase::Running, Deadline::NEVER);
        let (status, front_stop, expects_echo) = Default::default();
        Self { half, command, phase, phase_ends, status, front, front_stop, expects_echo }
    }

    /// Returns how the command ended. Under `supervise` it also returns once it is to be ended.
    fn wait(&mut self, owner: Option<Subject>) -> Ending {
        let (half, mode) = (self.half, self.half.plan.mode);
        let timeout = half.plan.timeout.map_or(Deadline::NEVER, Deadline::after);
        let mut owners_exit = owner.as_ref().and_then(|owner| owner.handle()?.exit_source());
        loop {
            self.take_orders();
            let following = owner.as_ref().filter(|_| self.phase == Phase::Running);
            if following.is_some_and(Subject::is_gone) {
                self.obey(Message::OwnerGone);
            }
            if let Some(ending) = children::ending_of(self.command) {
                return ending;
            }
            if self.phase < Phase::Stopping && timeout.has_passed() {
                self.status = Some(Ending::Exited(TIMED_OUT));
                self.enter(Phase::Stopping);
            }
            if self.phase_ends.has_passed() {
                self.enter(match self.phase {
                    Phase::Running | Phase::Lingering => Phase::Stopping,
                    Phase::Stopping => Phase::Killed,
                    Phase::Killed | Phase::GivenUp => Phase::GivenUp,
                });
            }
            if self.phase >= if mode == Mode::Run { Phase::GivenUp } else { Phase::Stopping } {
                return Ending::Exited(OWN_FAILURE);
            }
            if mode == Mode::Run {
                self.mirror_stops();
            }

            let following = following.is_some() && self.phase == Phase::Running;
            let exit = owners_exit.as_ref().filter(|_| following).map(AsFd::as_fd);
            let sources = [Some(half.signals.as_fd()), half.line.source(), exit];
            let sources = Vec::from_iter(sources.into_iter().flatten());
            let may_continue = CONTINUES_SILENTLY && mode == Mode::Run && self.front_stop.is_some();
            let polling = (may_continue || (following && exit.is_none())).then_some(POLL_INTERVAL);
            let timeout = timeout.left().filter(|_| self.phase < Phase::Stopping);
            let ready = await_any(&sources, soonest([self.phase_ends.left(), timeout, polling]));
            // The kernel may report an exit a moment before it shows, and waiting again would spin.
            if exit.is_some() && ready == Some(sources.len() - 1) {
                owners_exit = None;
            }
        }
    }

    fn take_orders(&mut self) {
        if let Some(signal) = own_end_request(self.half) {
            self.obey(Message::End(signal));
        }
        while let Some(message) = self.half.line.receive() {
            self.obey(message);
        }
        if self.front.is_some() && self.half.line.has_closed() {
            // Only KILL ends the front, and under `run` that was meant for the command.
            self.enter(if self.half.plan.mode == Mode::Run {
                Phase::Killed
            } else {
                Phase::Stopping
            });
        }
    }

    fn obey(&mut self, message: Message) {
        let supervises = self.half.plan.mode == Mode::Supervise;
        match message {
            Message::Signal(sys::CONT) | Message::GroupSignal(sys::CONT) if self.expects_echo => {
                self.expects_echo = false;
            }
            Message::Signal(signal) => _ = self.signal(signal),
            Message::GroupSignal(signal) => {
                self.signal_group(signal);
                if supervises {
                    self.continue_front();
                }
            }
            // The command's group is orphaned, so the kernel would discard any other stop signal.
            Message::Suspend(signal) => {
                self.signal_group(sys::STOP);
                self.stop_front(signal);
            }
            Message::End(signal) => {
                self.status = self.status.or(supervises.then_some(Ending::Signalled(signal)));
                self.enter(Phase::Stopping);
            }
            Message::OwnerGone => {
                self.status = self.status.or(supervises.then_some(Ending::Exited(OWNER_GONE)));
                self.enter(Phase::Lingering);
            }
            Message::ReadyToStop => {
                // The command may have been continued meanwhile.
                self.mirror_stops();
                if self.front_stop == Some(sys::STOP) {
                    self.signal_front(sys::STOP);
                }
            }
            _ => {}
        }
    }

    /// Does nothing if the command is already in that phase or a later one.
    fn enter(&mut self, phase: Phase) {
        if phase <= self.phase {
            return;
        }
        let plan = self.half.plan;
        let time = match phase {
            Phase::Lingering => plan.linger,
            Phase::Stopping if plan.mode == Mode::Supervise => Duration::MAX,
            Phase::Stopping => {
                self.signal(plan.stop_signal);
                self.half.line.send(Message::Stopping);
                if self.front_stop.is_some() || self.front.is_none() {
                    self.signal(sys::CONT);
                }
                plan.grace
            }
            Phase::Killed if self.signal(sys::KILL) => KILL_PATIENCE,
            _ => Duration::ZERO,
        };
        (self.phase, self.phase_ends) = (phase, Deadline::after(time));
    }

    fn signal(&self, signal: i32) -> bool {
        children::signal(Among::Only(self.command), signal)
    }

    fn signal_group(&self, signal: i32) {
        let group = groups::group_of(self.command);
        if !group.is_some_and(|group| children::signal(Among::Group(group), signal)) {
            self.signal(signal);
        }
    }

    /// Makes the front stop and continue with the command.
    fn mirror_stops(&mut self) {
        while let Some(change) = children::stop_or_continue(self.command) {
            match change {
                // It could not act on its stop signal.
                Change::Stopped(sys::STOP) if self.phase == Phase::Stopping => {
                    _ = self.signal(sys::CONT)
                }
                Change::Stopped(signal) => self.stop_front(signal),
                Change::Continued | Change::Ended(_) => self.continue_front(),
            }
        }
    }

    fn stop_front(&mut self, signal: i32) {
        // If the command was continued and has stopped again, the kernel reports only the stop. A
        // shell that has continued its job waits to see it stop anew.
        self.continue_front();
        self.front_stop = Some(signal);
        self.half.line.send(Message::Stopped(signal));
    }

    fn continue_front(&mut self) {
        if self.front_stop.take().is_some() {
            self.half.line.send(Message::Continued);
            self.expects_echo = FRONT_ECHOES_CONT;
            self.signal_front(sys::CONT);
        }
    }

    fn signal_front(&self, signal: i32) {
        let Some(front) = self.front else { return };
        let pinned = Handle::open(front).ok().and_then(|found| found.live());
        // If that PID is still our parent's after the pinning, it was the front that we pinned.
        if sys::parent().is_ok_and(|parent| parent == Parent::Is(front))
            && pinned.is_none_or(|front| front.signal(signal).is_err())
            && signal == sys::CONT
        {
            sys::resume(front);
        }
    }
}
