//! Making a request of a keeper that this process has not started.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::time::Duration;

use crate::model::message::{Description, Reply, Request, TreeRequest};
use crate::model::pid::Pid;
use crate::process::channel::{Channel, line_of};
use crate::process::wait::{Deadline, InterruptCheck};
use crate::process::{Process, Relative};
use crate::sys::{self, Stream, unless_refused};

/// How long a keeper has for a reply. One that takes longer is frozen, and counts as unreachable.
const REPLY_PATIENCE: Duration = Duration::from_secs(5);

/// A keeper that is silent for this long may have been stopped.
const SILENCE: Duration = Duration::from_millis(5);

/// A connection to that process, if it is a keeper that can be reached.
pub fn connect(process: &Process) -> io::Result<Option<Stream>> {
    Ok(unless_refused(process.read(Stream::connect))?.flatten().flatten())
}

/// Whether the process takes connections as a keeper does. Nothing is sent to it.
pub fn is_keeper((process, status): &Relative) -> io::Result<bool> {
    let may_be_one = status.is_some_and(|status| status.may_be_keeper);
    Ok(may_be_one && process.pid() != Pid::current() && connect(process)?.is_some())
}

/// `None` if the keeper cannot be reached, or is of a release that takes no `EndTree`.
pub fn describe(
    keeper: &Process,
    interrupt: InterruptCheck<'_>,
) -> io::Result<Option<Description>> {
    let send = |channel: &mut Channel| {
        send_describe(channel);
        Ok(())
    };
    Ok(match ask(keeper, send, interrupt)? {
        Some(Reply::Description(description)) => Some(description),
        _ => None,
    })
}

/// A keeper skips a request that it does not know, and every release answers `Identify`. So the first
/// reply is a `Description` or, from an older keeper, a `Wrapper`.
fn send_describe(channel: &mut Channel) {
    channel.send_bytes(&[line_of(&Request::Describe), line_of(&Request::Identify)].concat());
}

/// The keeper will append its result to `results`. `None` if it cannot be reached.
pub fn request_ending(
    keeper: &Process,
    request: &TreeRequest,
    results: &File,
    interrupt: InterruptCheck<'_>,
) -> io::Result<Option<Reply>> {
    ask(keeper, |channel| send_with_file(keeper, channel, request, results), interrupt)
}

#[cfg(unix)]
fn send_with_file(
    _keeper: &Process,
    channel: &mut Channel,
    request: &TreeRequest,
    file: &File,
) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    let line = line_of(&Request::EndTree(request.clone().into()));
    let sent = channel.stream.send_passing(&line, &[file.as_raw_fd()])?;
    channel.send_bytes(&line[sent..]);
    Ok(())
}

#[cfg(windows)]
fn send_with_file(
    keeper: &Process,
    channel: &mut Channel,
    request: &TreeRequest,
    file: &File,
) -> io::Result<()> {
    let recipient = keeper.read(sys::Recipient::open)?.flatten().ok_or(io::ErrorKind::NotFound)?;
    let handle = Some(recipient.give(&file.try_clone()?.into())?);
    channel.send(&Request::EndTree(TreeRequest { handle, ..request.clone() }.into()));
    Ok(())
}

/// Makes one request, and waits for the reply. A keeper that is stopped is continued. One that hangs
/// up is asked again, since it drops its oldest idle client when it has too many.
fn ask(
    keeper: &Process,
    send: impl Fn(&mut Channel) -> io::Result<()>,
    interrupt: InterruptCheck<'_>,
) -> io::Result<Option<Reply>> {
    let limit = Deadline::after(REPLY_PATIENCE);
    while !limit.has_passed() {
        let Some(stream) = connect(keeper)? else { break };
        let mut channel = Channel::new(stream);
        match send(&mut channel) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => continue,
            Err(error) if sys::Doubt::of(&error) == sys::Doubt::Shortage => return Err(error),
            Err(_) => break,
        }
        while !channel.has_closed() && !limit.has_passed() {
            if let Some(reply) = await_answer(&mut channel, limit) {
                return Ok(Some(reply));
            }
            if cfg!(unix) && keeper.is_stopped() {
                let _tried_again_soon = keeper.signal(sys::CONT);
            }
            interrupt()?;
        }
    }
    Ok(None)
}

/// Waits for a moment, and skips the news that a keeper sends to every client.
fn await_answer(channel: &mut Channel, limit: Deadline) -> Option<Reply> {
    channel.await_message(limit.or_after(SILENCE), |reply| match reply {
        Reply::Cleaning | Reply::CutShort | Reply::Ready | Reply::Outcome { .. } => None,
        answer => Some(answer),
    })
}

/// Takes the processes of our supervisors out of `processes`, and each running `cleanup` with the
/// descendants that are listed after it. It sends no signal.
pub fn remove_supervisors(processes: &mut Vec<Relative>) -> io::Result<()> {
    let Supervisors { own, cleanups } = find_supervisors(processes)?;
    remove_subtrees(processes, cleanups);
    processes.retain(|(process, _)| !own.contains(&process.pid()));
    Ok(())
}

/// The running `cleanup` of each keeper among `processes`. It sends no signal.
#[cfg(unix)]
pub fn running_cleanups(processes: &[Relative]) -> io::Result<Vec<Pid>> {
    Ok(find_supervisors(processes)?.cleanups)
}

#[derive(Default)]
struct Supervisors {
    /// Their keepers, fronts and relays.
    own: BTreeSet<Pid>,
    cleanups: Vec<Pid>,
}

fn find_supervisors(processes: &[Relative]) -> io::Result<Supervisors> {
    let mut found = Supervisors::default();
    for (process, status) in processes {
        if !status.is_some_and(|status| status.may_be_keeper) {
            continue;
        }
        let Some(stream) = connect(process)? else { continue };
        found.own.insert(process.pid());
        match describe_unless_stopped(process, stream) {
            Some(Reply::Wrapper(pids)) => found.own.extend(pids),
            Some(Reply::Description(description)) => {
                found.own.extend(description.wrapper);
                found.cleanups.extend(description.cleanup);
            }
            _ => {}
        }
    }
    Ok(found)
}

/// Takes `roots` and their descendants out of `processes`, in which parents come first.
pub fn remove_subtrees(processes: &mut Vec<Relative>, roots: impl IntoIterator<Item = Pid>) {
    let mut removed = BTreeSet::from_iter(roots);
    for (process, status) in processes.iter() {
        let parent = status.and_then(|status| status.parent);
        if parent.is_some_and(|parent| removed.contains(&parent)) {
            removed.insert(process.pid());
        }
    }
    processes.retain(|(process, _)| !removed.contains(&process.pid()));
}

fn describe_unless_stopped(keeper: &Process, stream: Stream) -> Option<Reply> {
    let mut channel = Channel::new(stream);
    send_describe(&mut channel);
    let limit = Deadline::after(REPLY_PATIENCE);
    loop {
        let reply = await_answer(&mut channel, limit);
        if reply.is_some() || channel.has_closed() || limit.has_passed() || keeper.is_stopped() {
            return reply;
        }
    }
}
