//! Reaps the keepers that stay after their caller has the command's status.
//!
//! A program may keep more leftovers than it may open descriptors. So this holds none, and one
//! thread looks at all those keepers a few times a second, for as long as there are any.

use std::io;
use std::sync::Mutex;
use std::thread;

use crate::model::marker::Marker;
use crate::model::pid::Pid;
use crate::process::identity::child_marker;
use crate::sys::posix::children::{self, Among};
use crate::sys::{self, POLL_INTERVAL, PerProcess, lock};

#[derive(Default)]
struct Reaper {
    children: Vec<Marker>,
    has_thread: bool,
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
        if children::ended(Among::Only(child.pid)).is_some() {
            let was_identified = reap_if_ours(&child);
            if !was_identified {
                reaper.children.push(child);
            }
        } else if children::exists(Among::Only(child.pid)) {
            reaper.children.push(child);
        }
    }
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

/// If the host has reaped the child itself, its PID may belong to another child by now. Returns
/// false if the zombie that has the PID cannot be identified at the moment.
fn reap_if_ours(child: &Marker) -> bool {
    let Ok(Marker { identity: found, .. }) = child_marker(child.pid) else { return false };
    let differs = |one: Option<u64>, other| one.zip(other).is_some_and(|(a, b)| a != b);
    if !differs(found.unique, child.identity.unique) && !differs(found.start, child.identity.start)
    {
        children::reap(child.pid);
    }
    true
}
