//! The clients' requests that mean the same on every system.

use super::KeeperCore;
use crate::model::lifecycle::{Event, Phase};
use crate::model::message::{Reply, Request, TreeRequest};
use crate::model::record::seconds;
use crate::supervise::clients::Kind;
use std::fs::File;

impl KeeperCore<'_> {
    /// Acts on a request that means the same on every system, and ignores any other.
    pub fn handle(&mut self, at: usize, request: Request) {
        let client = &mut self.clients.list[at];
        match request {
            Request::Stop { grace, cause } => {
                self.feed(Event::Stop { grace: grace.and_then(seconds), cause });
            }
            Request::Terminating => self.feed(Event::Terminating),
            Request::Interrupt(signal) => self.feed(Event::Interrupted(signal)),
            Request::OwnerGone => self.feed(Event::OwnerGone),
            Request::Reading => {
                client.is_reading = true;
                self.feed(Event::Reading(true));
            }
            Request::Await => client.awaits_outcome = true,
            Request::Take | Request::Members | Request::Identify | Request::Describe => {
                client.questions.push(request);
            }
            Request::EndTree(request) => {
                let file = client.passed.pop();
                self.accept_tree_request(at, *request, file);
            }
            _ => {}
        }
    }

    pub(super) fn accept_tree_request(
        &mut self,
        at: usize,
        request: TreeRequest,
        file: Option<File>,
    ) {
        // A write to anything but a regular file could block.
        let file = file.filter(|file| file.metadata().is_ok_and(|it| it.is_file()));
        let Some(file) = file else { return self.clients.list[at].send(&Reply::Refused) };
        if !self.tree_requests.has_room() {
            return self.clients.list[at].send(&Reply::NotYet);
        }
        self.clients.list[at].send(&Reply::Accepted);
        // During `Stopping` only the command has a grace, and the command is never an exception.
        let may_hurry = !request.has_exceptions || self.life.phase() == Phase::Stopping;
        let patience = if may_hurry { Some(self.grace_of(&request)) } else { None };
        if self.owner.is_some_and(|owner| request.term_sent.contains(&owner)) {
            self.feed(Event::OwnerWasInTree);
        }
        let event = Event::EndTree { patience, leave: request.leave };
        self.tree_requests.add(request, file, &self.ledger);
        self.feed(event);
    }

    /// Forgets the clients that have gone. Returns whether the front has just been killed.
    pub fn forget_gone_clients(&mut self) -> bool {
        let mut was_killed = false;
        for gone in self.clients.remove_gone() {
            if gone.kind == Kind::Front {
                was_killed = !gone.has_outcome;
                self.wrapper.clear();
            }
            if gone.is_reading {
                self.feed(Event::Reading(false));
            }
        }
        self.has_lost_front |= was_killed;
        was_killed
    }
}
