//! The connections to a keeper, and the limits that keep one client from harming another.
//!
//! The limits are for outsiders: those that have connected to the keeper's address. The front and
//! the `Popen` that started the keeper are never disconnected.

use std::fs::File;
use std::time::Duration;

use crate::model::message::{Reply, Request};
use crate::process::channel::Channel;
use crate::process::wait::Deadline;
use crate::sys::{Listener, POLL_INTERVAL};

/// Beyond this many outsiders, the oldest idle one is disconnected.
const MOST_OUTSIDERS: usize = 64;
/// The longest request in bytes. That is room to spare about 10,000 processes.
const LONGEST_REQUEST: usize = 1 << 20;
/// An outsider that has left this many bytes unread is disconnected, and gets no further reply.
const MOST_UNREAD: usize = 1 << 20;
/// The most descriptors that are kept for a client's next request.
const MOST_PASSED: usize = 4;
/// How long a keeper that is done waits for an outsider to read its last reply.
const PARTING_PATIENCE: Duration = Duration::from_secs(2);
// In one turn of its loop the keeper does at most this much for its clients, so that a flood of
// requests or connections cannot keep it from its command.
const ARRIVALS_PER_TURN: usize = 16;
const PIECES_PER_TURN: usize = 4;

/// Under a low limit on descriptors, the keeper needs most of them for its own work.
fn most_outsiders() -> usize {
    #[cfg(unix)]
    return (crate::sys::posix::descriptors::limit() / 4).clamp(1, MOST_OUTSIDERS);
    #[cfg(windows)]
    MOST_OUTSIDERS
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Front,
    /// The `Popen` that has started the keeper.
    Caller,
    Outsider,
}

pub struct Client {
    pub channel: Channel,
    pub kind: Kind,
    /// The requests that want a reply. That comes once the keeper has done what is due.
    pub questions: Vec<Request>,
    /// It has sent `Await`, which is answered once there is an outcome.
    pub awaits_outcome: bool,
    pub has_outcome: bool,
    pub is_reading: bool,
    /// The descriptors that have come with its requests.
    pub passed: Vec<File>,
    has_broken_a_limit: bool,
}

impl Client {
    pub fn send(&mut self, reply: &Reply) {
        if self.kind == Kind::Outsider && self.channel.unsent_length() > MOST_UNREAD {
            self.has_broken_a_limit = true;
        } else {
            self.channel.send(reply);
        }
    }

    fn read(&mut self) -> Vec<Request> {
        self.channel.flush();
        if self.channel.unfinished_length() == 0 {
            // No request is on its way that could claim them.
            self.passed.clear();
        }
        let most = if self.kind == Kind::Outsider { PIECES_PER_TURN } else { usize::MAX };
        for _ in 0..most {
            let has_read = self.channel.read_piece();
            if !has_read {
                break;
            }
        }
        #[cfg(unix)]
        self.passed.extend(self.channel.stream.take_passed());
        if self.kind == Kind::Outsider {
            self.passed.truncate(MOST_PASSED);
            self.has_broken_a_limit |= self.channel.unfinished_length() > LONGEST_REQUEST;
        }
        let mut requests = Vec::new();
        while let Some(request) = self.channel.next_message() {
            requests.push(request);
        }
        requests
    }

    fn is_idle(&self) -> bool {
        self.questions.is_empty() && !self.awaits_outcome && !self.channel.has_unsent()
    }
}

pub struct Clients {
    /// Oldest first.
    pub list: Vec<Client>,
    listener: Option<Listener>,
    /// The last client could not be accepted, for lack of descriptors.
    is_short: bool,
    /// Set once the keeper has nothing left to do but send.
    parting_ends: Option<Deadline>,
}

impl Clients {
    pub fn new(listener: Option<Listener>) -> Self {
        Self { list: Vec::new(), listener, is_short: false, parting_ends: None }
    }

    pub fn add(&mut self, channel: Channel, kind: Kind) {
        self.list.push(Client {
            channel,
            kind,
            questions: Vec::new(),
            awaits_outcome: false,
            has_outcome: false,
            is_reading: false,
            passed: Vec::new(),
            has_broken_a_limit: false,
        });
    }

    pub fn front(&mut self) -> Option<&mut Channel> {
        let front = self.list.iter_mut().find(|client| client.kind == Kind::Front)?;
        Some(&mut front.channel)
    }

    pub fn channels(&self) -> impl Iterator<Item = &Channel> {
        self.list.iter().map(|client| &client.channel)
    }

    /// What to wait on for a new client.
    pub fn listener(&self) -> Option<&Listener> {
        if self.is_short { None } else { self.listener.as_ref() }
    }

    pub fn is_listening(&self) -> bool {
        self.listener.is_some()
    }

    pub fn has_front_or_caller(&self) -> bool {
        self.list.iter().any(|client| client.kind != Kind::Outsider)
    }

    /// The longest that the keeper may sleep for its clients' sake.
    pub fn timeout(&self) -> Option<Duration> {
        let is_parting = self.parting_ends.is_some() && self.has_outsider_to_wait_for();
        if self.is_short || is_parting { Some(POLL_INTERVAL) } else { None }
    }

    /// The requests that have arrived, each with the place of its client. Places hold until
    /// `remove_gone` is called.
    pub fn receive(&mut self) -> Vec<(usize, Request)> {
        self.accept();
        let mut requests = Vec::new();
        for (at, client) in self.list.iter_mut().enumerate() {
            for request in client.read() {
                requests.push((at, request));
            }
        }
        requests
    }

    fn accept(&mut self) {
        for _ in 0..ARRIVALS_PER_TURN {
            let Some(listener) = &self.listener else { return };
            let accepted = listener.accept();
            self.is_short = accepted.is_err();
            let Ok(Some((stream, _))) = accepted else { return };
            self.add(Channel::new(stream), Kind::Outsider);
        }
    }

    /// Takes out and returns the clients that have hung up or broken a limit, and those too many.
    pub fn remove_gone(&mut self) -> Vec<Client> {
        let is_gone =
            |client: &mut Client| client.channel.has_closed() || client.has_broken_a_limit;
        let mut gone = Vec::from_iter(self.list.extract_if(.., is_gone));
        let outsiders = self.outsiders().count();
        let most = if outsiders > 1 { most_outsiders() } else { 1 };
        for _ in most..outsiders {
            let idle = self.outsiders().find(|(_, client)| client.is_idle());
            let oldest = self.outsiders().next();
            if let Some((at, _)) = idle.or(oldest) {
                gone.push(self.list.remove(at));
                // That has freed a descriptor.
                self.is_short = false;
            }
        }
        gone
    }

    fn outsiders(&self) -> impl Iterator<Item = (usize, &Client)> {
        self.list.iter().enumerate().filter(|(_, client)| client.kind == Kind::Outsider)
    }

    /// The keeper has finished. From now on it waits only so long for an outsider to read.
    pub fn begin_parting(&mut self) {
        self.parting_ends.get_or_insert(Deadline::after(PARTING_PATIENCE));
    }

    /// Whether the keeper's exit would cut an outsider's reply short, and that is worth waiting for.
    pub fn has_outsider_to_wait_for(&self) -> bool {
        self.outsiders().any(|(_, client)| client.channel.has_unsent())
            && !self.parting_ends.is_some_and(Deadline::has_passed)
    }

    pub fn has_unsent_to_front_or_caller(&self) -> bool {
        self.list.iter().any(|it| it.kind != Kind::Outsider && it.channel.has_unsent())
    }
}
