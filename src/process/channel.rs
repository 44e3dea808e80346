//! One end of the channel between a keeper and a client. It never blocks and drops nothing.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::facts::Status;
use crate::model::message::{Reply, Request};
use crate::model::pid::Pid;
use crate::process::wait::Deadline;
use crate::process::{Process, Relative};
use crate::sys::{self, Stream, unless_refused};

/// How long a keeper has for a reply. One that takes longer is frozen, and counts as unreachable.
const REPLY_PATIENCE: Duration = Duration::from_secs(5);

/// A keeper that is silent for this long may have been stopped.
const SILENCE: Duration = Duration::from_millis(5);

/// How often a client that waits for a reply tries to send the rest of a long request.
const FLUSH_INTERVAL: Duration = Duration::from_millis(1);

pub struct Channel {
    pub stream: Stream,
    unread: Vec<u8>,
    /// What the stream had no room for.
    unsent: VecDeque<u8>,
    closed: bool,
}

impl Channel {
    pub fn new(stream: Stream) -> Self {
        Self { stream, unread: Vec::new(), unsent: VecDeque::new(), closed: false }
    }

    pub fn send(&mut self, message: &impl Serialize) {
        self.unsent.extend(serde_json::to_vec(message).expect("every message has a JSON form"));
        self.unsent.push_back(b'\n');
        self.flush();
    }

    /// Call it when the stream has room again, for as long as `has_unsent`.
    pub fn flush(&mut self) {
        while self.has_unsent() {
            match self.stream.send(self.unsent.as_slices().0) {
                Ok(count) => drop(self.unsent.drain(..count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_the_reader_has_gone) => self.unsent.clear(),
            }
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// The next message that has arrived. A line that is no `T` is skipped.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        loop {
            while let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                if let Ok(message) = serde_json::from_slice(self.unread.drain(..=end).as_slice()) {
                    return Some(message);
                }
            }
            let mut buffer = [0; 4096];
            match self.stream.receive(&mut buffer) {
                Ok(count @ 1..) => self.unread.extend(&buffer[..count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
                _ => {
                    self.closed = true;
                    return None;
                }
            }
        }
    }

    /// Waits for the first message that `pick` takes. `None` at the EOF or the deadline.
    pub fn await_message<T: DeserializeOwned, U>(
        &mut self,
        deadline: Deadline,
        pick: impl Fn(T) -> Option<U>,
    ) -> Option<U> {
        loop {
            let picked = std::iter::from_fn(|| self.receive()).find_map(&pick);
            if picked.is_some() || self.closed || deadline.has_passed() {
                return picked;
            }
            self.flush();
            let until =
                if self.has_unsent() { deadline.or_after(FLUSH_INTERVAL) } else { deadline };
            self.stream.await_readable(until.left());
        }
    }

    /// Whether `receive` has met the EOF.
    pub fn has_closed(&self) -> bool {
        self.closed
    }
}

/// A connection to that process, if it is a keeper that can be reached.
pub fn connect(process: &Process) -> io::Result<Option<Stream>> {
    Ok(unless_refused(process.read(Stream::connect))?.flatten().flatten())
}

/// Makes one request of a keeper, and waits for the reply. `None` if the process is no keeper, or
/// cannot be reached. A keeper that is stopped is continued.
pub fn ask(process: &Process, request: Request) -> io::Result<Option<Reply>> {
    let Some(stream) = connect(process)? else { return Ok(None) };
    Ok(exchange(stream, request, || {
        if cfg!(unix) && process.is_stopped() {
            let _tried_again_soon = process.signal(sys::CONT);
        }
        true
    }))
}

/// A keeper can be stopped at any moment, so `keep_waiting` is called again and again while it is
/// silent.
fn exchange(stream: Stream, request: Request, keep_waiting: impl Fn() -> bool) -> Option<Reply> {
    let (mut channel, limit) = (Channel::new(stream), Deadline::after(REPLY_PATIENCE));
    channel.send(&request);
    loop {
        let reply = channel.await_message(limit.or_after(SILENCE), |reply| match reply {
            Reply::Cleaning | Reply::Ready | Reply::Outcome { .. } => None,
            answer => Some(answer),
        });
        if reply.is_some() || channel.has_closed() || limit.has_passed() || !keep_waiting() {
            return reply;
        }
    }
}

/// Takes the processes of our supervisors out of `processes`. It sends no signal.
pub fn remove_supervisors(processes: &mut Vec<Relative>) -> io::Result<()> {
    let mut ours = BTreeSet::<Pid>::new();
    for (process, status) in processes.iter() {
        let Some(Status { may_be_keeper: true, .. }) = *status else { continue };
        let Some(stream) = connect(process)? else { continue };
        ours.insert(process.pid());
        let reply = exchange(stream, Request::Identify, || !process.is_stopped());
        if let Some(Reply::Wrapper(pids)) = reply {
            ours.extend(pids);
        }
    }
    processes.retain(|(process, _)| !ours.contains(&process.pid()));
    Ok(())
}
