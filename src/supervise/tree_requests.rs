//! The requests of `terminate_tree` that a keeper has accepted, from their arrival to their results.
//!
//! Calls may overlap, and each has its own processes to spare. So they are carried out in turn.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;

use super::ledger::Ledger;
use crate::model::message::{TreeRequest, TreeResult};
use crate::process::channel::line_of;

/// Each unfinished request holds a descriptor. A client that is refused asks again.
const MOST_UNFINISHED: usize = 32;

/// Where the result of one request goes.
struct Recipient {
    id: usize,
    file: File,
    /// The end of the ledger when the request arrived.
    ledger_position: usize,
}

#[derive(Default)]
pub struct TreeRequests {
    waiting: VecDeque<TreeRequest>,
    recipients: Vec<Recipient>,
}

impl TreeRequests {
    pub fn has_room(&self) -> bool {
        self.recipients.len() < MOST_UNFINISHED
    }

    pub fn has_unfinished(&self) -> bool {
        !self.recipients.is_empty()
    }

    pub fn add(&mut self, request: TreeRequest, file: File, ledger: &Ledger) {
        self.recipients.push(Recipient { id: request.id, file, ledger_position: ledger.end() });
        self.waiting.push_back(request);
    }

    pub fn take_next(&mut self) -> Option<TreeRequest> {
        self.waiting.pop_front()
    }

    /// Appends each request's result to its file, in one write, since other keepers append too. A
    /// caller that gets no result finds out for itself who has ended.
    pub fn finish_all(&mut self, ledger: &Ledger, keeper_stays: bool, front_stays: bool) {
        self.waiting.clear();
        for Recipient { id, mut file, ledger_position } in self.recipients.drain(..) {
            let fates = ledger.since(ledger_position).to_vec();
            let _ = file.write_all(&line_of(&TreeResult { id, fates, keeper_stays, front_stays }));
        }
    }
}
