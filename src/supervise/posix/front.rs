//! The front: the process that the caller sees in place of the command.

use std::os::fd::AsFd;

use super::job::GroupWatch;
use super::launch::Gate;
use super::line::Message;
use super::teardown::Begin;
use super::{Half, cleanup, keeper, teardown};
use crate::model::pid::Pid;
use crate::model::supervisor::Mode;
use crate::process::owner::Subject;
use crate::process::wait::soonest;
use crate::supervise::report::StartReport;
use crate::sys::posix::children::{self, Among, Ending};
use crate::sys::posix::signals::{self, SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU};
use crate::sys::posix::{await_any, descriptors};
use crate::sys::{self, POLL_INTERVAL};

/// How far the keeper has come.
#[derive(Default)]
struct Progress {
    command: Option<Pid>,
    stopping: bool,
    ending: Option<Ending>,
    told: bool,
    cleaning: Option<Pid>,
}

/// Returns how the supervisor is to end. `owner` is one that the keeper cannot follow.
pub fn run(
    half: Half<'_>,
    keeper: Pid,
    mut owner: Option<Subject>,
    mut gate: Option<Gate>,
    report: &StartReport,
) -> Ending {
    let keeper_line = report.keeper_line(keeper);
    descriptors::release_inherited();
    let (mode, mut progress, mut asked_by) = (half.plan.mode, Progress::default(), None);
    let mut group_watch = None;
    let keepers_end = loop {
        while let Some(arrival) = half.signals.next() {
            let message = match arrival.signal {
                // The keeper sends CONT to continue the front alone.
                _ if arrival.sender == Some(keeper) => None,
                sys::CONT if give_back_terminal(&half, progress.command) => {
                    Some(Message::GroupSignal(sys::CONT))
                }
                signal => meaning(&half, signal),
            };
            if let Some(Message::End(signal)) = message {
                asked_by.get_or_insert(Ending::Signalled(signal));
                children::signal(Among::Only(keeper), sys::CONT);
            }
            message.into_iter().for_each(|message| half.line.send(message));
        }
        if owner.take_if(|owner| owner.is_gone()).is_some() {
            half.line.send(Message::OwnerGone);
        }
        // Asked before the line is read, so that all that the keeper has sent is read.
        let keepers_end = children::ending_of(keeper);
        while let Some(message) = half.line.receive() {
            match message {
                Message::Forked(command) => {
                    progress.command = Some(command);
                    half.strays.inspect(|strays| strays.note(command));
                    if let Some(_opened_when_dropped) = gate.take() {
                        // If this fails, a signal to the group arrives twice, and no more.
                        let _ = half.job.move_front();
                        report.processes(&keeper_line, command);
                    }
                    if mode == Mode::Run && half.job.may_be_deserted() {
                        group_watch = Some(GroupWatch::new(command));
                    }
                }
                Message::Stopped(signal) => stop_with_command(&half, progress.command, signal),
                Message::Stopping => progress.stopping = true,
                Message::Ended(ending) => progress.ending = Some(ending),
                Message::Told => progress.told = true,
                Message::Cleaning(pid) => progress.cleaning = Some(pid),
                _ => {}
            }
        }
        if let Some(ending) = keepers_end {
            break ending;
        }
        group_watch = group_watch.and_then(|watch| watch.check(half.job));
        let timeout = soonest([
            owner.as_ref().map(|_| POLL_INTERVAL),
            group_watch.as_ref().and_then(GroupWatch::time_to_check),
        ]);
        await_any(
            &Vec::from_iter([half.signals.as_fd()].into_iter().chain(half.line.source())),
            timeout,
        );
    };
    children::reap(keeper);

    let ending = match keepers_end {
        Ending::Exited(_) => progress.ending,
        Ending::Signalled(_) => take_over(&half, progress, gate),
    };
    asked_by.filter(|_| mode == Mode::Supervise).or(ending).unwrap_or(keepers_end)
}

/// What the keeper is to do about a signal that the front has received.
fn meaning(half: &Half<'_>, signal: i32) -> Option<Message> {
    Some(match (half.plan.mode, signal) {
        (Mode::Run, sys::END_REQUEST) => Message::End(signal),
        // They may have been meant for the whole group, as Ctrl+C is.
        (Mode::Run, SIGINT | SIGQUIT) if half.job.has_own_group() => Message::GroupSignal(signal),
        (Mode::Run, _) => Message::Signal(signal),
        (Mode::Supervise, sys::TERM | SIGINT | SIGHUP) => Message::End(signal),
        (Mode::Supervise, sys::CONT) => Message::GroupSignal(signal),
        // The command starts with default actions, and would die of what the caller ignores.
        (Mode::Supervise, _) if signals::is_ignored(signal) => return None,
        (Mode::Supervise, SIGTSTP | SIGTTIN | SIGTTOU) => Message::Suspend(signal),
        (Mode::Supervise, _) => Message::Signal(signal),
    })
}

/// A shell puts the group that it made in the foreground. If the command has left that group for
/// its own, this passes the terminal on to it. Returns whether it did.
fn give_back_terminal(half: &Half<'_>, command: Option<Pid>) -> bool {
    let new_group =
        command.filter(|_| half.plan.mode == Mode::Run).and_then(|it| half.job.follow(it));
    new_group.is_some_and(|group| half.job.pass_terminal(group))
}

/// Stops the front by the command's signal, so that a shell sees its job stop.
fn stop_with_command(half: &Half<'_>, command: Option<Pid>, signal: i32) {
    if give_back_terminal(half, command) && matches!(signal, SIGTTIN | SIGTTOU) {
        return half.line.send(Message::GroupSignal(sys::CONT));
    }
    // The keeper sends `Continued` before its CONT, so one of the two cancels a stop that is late.
    // STOP cannot be held back for that check, and is sent by the keeper itself.
    if signal == sys::STOP {
        return half.line.send(Message::ReadyToStop);
    }
    signals::stop_by(signal, || !half.line.has_news());
    if half.plan.mode == Mode::Supervise {
        // The kernel does not stop an orphaned group, and then no CONT would come for the command.
        signals::send_to_self(sys::CONT);
    }
}

/// Does what the dead keeper has left undone. Returns the command's ending, if that is known.
fn take_over(half: &Half<'_>, mut progress: Progress, gate: Option<Gate>) -> Option<Ending> {
    drop(gate);
    // A child that has not called exec yet holds the keeper's end of the line, and has more to say.
    while let Some(source) = half.line.source() {
        await_any(&[source], None);
        match half.line.receive() {
            Some(Message::Forked(command)) => progress.command = Some(command),
            Some(Message::Cleaning(pid)) => progress.cleaning = Some(pid),
            _ => {}
        }
    }
    let command = progress.command?;
    if half.plan.mode == Mode::Run && half.adopts && progress.ending.is_none() {
        progress.ending = Some(keeper::stop_adopted(half, command, progress.stopping));
    }
    if progress.cleaning.is_none() {
        teardown::end_scope(half, command, if progress.told { Begin::Grace } else { Begin::Term });
    }
    cleanup::run(half, progress.cleaning);
    progress.ending.filter(|_| half.plan.mode == Mode::Run)
}
