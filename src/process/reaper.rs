//! Reaps the keepers that stay after their caller has the command's status.
//!
//! A program may keep more leftovers than it may open descriptors. So this holds none, and one
//! thread looks at all those keepers a few times a second, for as long as there are any.

use std::io;
use std::sync::Mutex;
use std::thread;

use crate::model::marker::Marker;
use crate::model::outcome::Ending;
use crate::model::pid::Pid;
use crate::model::supervisor::OVER_MEMORY;
use crate::process::identity::child_marker;
use crate::sys::posix::children::{self, Among};
use crate::sys::{self, POLL_INTERVAL, PerProcess, lock};

#[derive(Default)]
struct Reaper {
    children: Vec<Marker>,
    has_thread: bool,
    /// The reaped keepers that had killed their leftovers for `max_memory`. No client was connected
    /// then, so they could say that only by their exit code.
    over_memory: Vec<Marker>,
}

static REAPER: PerProcess<Mutex<Reaper>> = PerProcess::new();

/// Reaps that child of ours once it has ended.
pub fn reap_later(child: Pid) -> io::Result<()> {
    let marker = child_marker(child)?;
    let mut reaper = lock(REAPER.get());
    reaper.children.push(marker);
    if !reaper.has_thread {
        sys::start_thread(thread::Builder::new().name("hermes-procid".into()), run)?;
        reaper.has_thread = true;
    }
    Ok(())
}

/// Reaps those that have ended, without waiting for the thread to do so.
pub fn reap_ended() {
    let mut reaper = lock(REAPER.get());
    for child in std::mem::take(&mut reaper.children) {
        if let Some((_, ending)) = children::ended(Among::Only(child.pid)) {
            match is_same_child(&child) {
                Some(true) => {
                    children::reap(child.pid);
                    if ending == Ending::Exited(OVER_MEMORY) {
                        reaper.over_memory.push(child);
                    }
                }
                Some(false) => {}
                None => reaper.children.push(child),
            }
        } else if children::exists(Among::Only(child.pid)) {
            reaper.children.push(child);
        }
    }
}

/// Whether that keeper has exited, after killing what it kept for `max_memory`.
pub fn has_left_over_memory(keeper: &Marker) -> bool {
    reap_ended();
    lock(REAPER.get()).over_memory.contains(keeper)
}

fn run() {
    loop {
        thread::sleep(POLL_INTERVAL / 2);
        reap_ended();
        let mut reaper = lock(REAPER.get());
        if reaper.children.is_empty() {
            reaper.has_thread = false;
            return;
        }
    }
}

/// If the host has reaped the child itself, its PID may belong to another child by now. `None` if the
/// zombie that has the PID cannot be identified at the moment.
fn is_same_child(child: &Marker) -> Option<bool> {
    let found = child_marker(child.pid).ok()?.identity;
    let differs = |one: Option<u64>, other| one.zip(other).is_some_and(|(a, b)| a != b);
    Some(
        !differs(found.unique, child.identity.unique)
            && !differs(found.start, child.identity.start),
    )
}
