//! One end of the channel between a keeper and a client. It never blocks.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::process::wait::Deadline;
use crate::sys::Stream;

/// How often a client that waits for a reply tries to send the rest of a long request.
const FLUSH_INTERVAL: Duration = Duration::from_millis(1);

pub struct Channel {
    pub stream: Stream,
    /// Whole lines that have arrived, oldest first.
    lines: VecDeque<Vec<u8>>,
    /// The beginning of the next line.
    unfinished: Vec<u8>,
    /// What the stream had no room for.
    unsent: VecDeque<u8>,
    closed: bool,
}

/// A message as it is sent.
pub fn line_of(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("every message has a JSON form");
    line.push(b'\n');
    line
}

impl Channel {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            lines: VecDeque::new(),
            unfinished: Vec::new(),
            unsent: VecDeque::new(),
            closed: false,
        }
    }

    pub fn send(&mut self, message: &impl Serialize) {
        self.send_bytes(&line_of(message));
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.unsent.extend(bytes);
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

    pub fn unsent_length(&self) -> usize {
        self.unsent.len()
    }

    pub fn unfinished_length(&self) -> usize {
        self.unfinished.len()
    }

    /// Takes one piece of what has arrived from the stream. Returns whether there was one.
    pub fn read_piece(&mut self) -> bool {
        let mut buffer = [0; 4096];
        let count = match self.stream.receive(&mut buffer) {
            Ok(count @ 1..) => count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
            Ok(0) | Err(_) => {
                self.closed = true;
                return false;
            }
        };
        for part in buffer[..count].split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend(part);
            if part.ends_with(b"\n") {
                self.lines.push_back(std::mem::take(&mut self.unfinished));
            }
        }
        true
    }

    /// The next message among the pieces that have been read. A line that is no `T` is skipped.
    pub fn next_message<T: DeserializeOwned>(&mut self) -> Option<T> {
        while let Some(line) = self.lines.pop_front() {
            if let Ok(message) = serde_json::from_slice(&line) {
                return Some(message);
            }
        }
        None
    }

    /// The next message that has arrived.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        loop {
            if let Some(message) = self.next_message() {
                return Some(message);
            }
            let has_more = self.read_piece();
            if !has_more {
                return None;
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
            while let Some(message) = self.receive() {
                if let Some(picked) = pick(message) {
                    return Some(picked);
                }
            }
            if self.closed || deadline.has_passed() {
                return None;
            }
            self.flush();
            let until =
                if self.has_unsent() { deadline.or_after(FLUSH_INTERVAL) } else { deadline };
            self.stream.await_readable(until.left());
        }
    }

    /// Whether a read has met the EOF.
    pub fn has_closed(&self) -> bool {
        self.closed
    }
}
