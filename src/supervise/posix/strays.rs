//! Finding the command's descendants where the supervisor cannot adopt orphans: on macOS, and in a
//! Linux sandbox that refuses a subreaper.
//!
//! A process is the command's if any of these holds:
//! - It holds this supervisor's pipe, which a shell passes on, but Python and Node do not.
//! - It has this supervisor's tag in its environment, which Apple's own programs hide.
//! - On macOS, its recorded parent is the keeper or a process that is the command's.
//! - It is in the session that the command leads, or is an orphan in the group that the command
//!   leads. That number must provably still be the command's.
//! - It is in a group that this process has created, as what `cleanup` leaves is.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;

use crate::model::facts::Status;
use crate::model::kinship::{Filter, birth_order};
use crate::model::origin::{Lineage, Origin};
use crate::model::pid::Pid;
use crate::process::identity::child_marker;
use crate::process::{Process, Relative, tags};
use crate::sys::posix::children::{self, Among};
use crate::sys::posix::{exec, groups, socket};
use crate::sys::{self, unless_refused};

/// How often one search may list the processes, on a system that keeps starting new ones.
const LISTINGS: usize = 16;

pub struct Strays {
    /// The name of the tag's variable.
    tag: String,
    pipe: Option<sys::MarkerPipe>,
    /// The group that the caller chose. Under `run` the command shares it with strangers, so it is
    /// only ever a place to search.
    callers_group: Option<Pid>,
    /// The caller is PID 1, so a child of PID 1 need not be an orphan.
    caller_is_init: bool,
    lineage: RefCell<Lineage>,
}

impl Strays {
    /// Tags all that this process starts from now on. `None` where it can be a subreaper instead.
    pub fn tag_descendants() -> Option<Self> {
        if sys::can_adopt_orphans() {
            return None;
        }
        // Each supervisor has a tag of its own, so one below another keeps the outer one's.
        let this = Pid::current();
        let tag = format!("supervisor {this} {}", sys::start_clock());
        let tag = tags::variable_name(tag.as_bytes());
        let owner = child_marker(this).map(|marker| marker.to_string());
        exec::set_variable(&tag, &owner.unwrap_or_default());
        Some(Self {
            tag,
            pipe: sys::MarkerPipe::open(),
            callers_group: groups::own_group(),
            caller_is_init: std::os::unix::process::parent_id() == 1,
            lineage: RefCell::default(),
        })
    }

    /// Sends the tag and the pipe to a command that was forked before they existed. The reader is
    /// `_take_marks` in python/hermes_procid/_running/launch.py.
    pub fn send_marks(&self, socket: impl AsFd) -> io::Result<usize> {
        let (number, pipe) = self.pipe.as_ref().map(sys::MarkerPipe::descriptor).unzip();
        let value = std::env::var(&self.tag).unwrap_or_default();
        let words = format!("{} {} {value}", number.unwrap_or(0), self.tag);
        socket::send_with(socket, words.as_bytes(), pipe.as_slice())
    }

    /// Begins the lineage. The keeper is this process or its unreaped child, so the PID is sure.
    pub fn descend_from(&self, keeper: Pid) {
        let origin = sys::origin(keeper).ok().flatten();
        self.lineage.replace(Lineage::of(origin.and_then(|origin| origin.unique)));
        self.note(keeper);
    }

    /// Notes the command while it exists, so that its children are known after it has been reaped.
    pub fn note(&self, command: Pid) {
        self.lineage.borrow_mut().grow(sys::origin(command).ok().flatten().as_mut_slice());
    }

    /// The live processes that are the command's, oldest first.
    ///
    /// A daemon may fork and exit between a listing and our look at it. So finding none counts only
    /// once a further listing has no new PID.
    pub fn find(&self, command: Pid) -> io::Result<Vec<Relative>> {
        self.note(command);
        let mut seen = BTreeSet::new();
        for _ in 0..LISTINGS {
            let before = seen.len();
            let found = self.find_unseen(command, &mut seen)?;
            if !found.is_empty() || seen.len() == before {
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }

    fn find_unseen(&self, command: Pid, seen: &mut BTreeSet<Pid>) -> io::Result<Vec<Relative>> {
        let mut lineage = self.lineage.borrow_mut();
        let this = Pid::current();
        let own_group =
            groups::own_group().filter(|it| *it == this && self.callers_group != Some(this));
        let groups = BTreeSet::from_iter([Some(command), own_group, self.callers_group]);
        let mut origins = sys::origins(&Vec::from_iter(groups.into_iter().flatten()), seen)?;
        origins.retain(|origin| origin.pid != this && lineage.may_include(origin));
        lineage.grow(&mut origins);

        let (mut found, mut led) = (Vec::new(), Vec::new());
        for origin in &origins {
            let Some(candidate) = identify(origin)? else { continue };
            let is_ours = lineage.contains(origin.unique)
                || (own_group.is_some() && Filter::Group(own_group).contains(candidate.1))
                || self.holds_pipe(&candidate.0)?
                || self.is_tagged(&candidate.0)?;
            if is_ours {
                found.push(candidate);
            } else if is_led_by(command, candidate.1) {
                led.push(candidate);
            }
        }
        // The kernel hands out no PID that a zombie, a group or a session still has. This is asked
        // after the candidates were read, so none of them can have had the number from a stranger.
        let still_led = |(it, _): &Relative| it.status().is_ok_and(|now| is_led_by(command, now));
        if children::exists(Among::Only(command)) || found.iter().any(still_led) {
            self.add_descendants(command, led, &mut found);
        }
        let pids = BTreeSet::from_iter(found.iter().map(|(process, _)| process.marker.pid));
        for origin in origins.iter().filter(|origin| pids.contains(&origin.pid)) {
            lineage.add(origin);
        }
        found.sort_by_key(|(process, _)| birth_order(&process.marker));
        Ok(found)
    }

    /// Moves the command's descendants from `led`, the members of its group and session, to `found`.
    /// A session has no others. But the caller can put any child into the group, as a pipeline does.
    fn add_descendants(&self, command: Pid, mut led: Vec<Relative>, found: &mut Vec<Relative>) {
        let mut ours = BTreeSet::from_iter(found.iter().map(|(process, _)| process.pid()));
        ours.insert(command);
        loop {
            let is_descendant = |(process, status): &Relative| {
                let status = status.unwrap_or_default();
                process.pid() == command
                    || status.session == Some(command)
                    || status.parent.is_some_and(|parent| ours.contains(&parent))
                    || self.is_orphan(status)
            };
            let (descendants, rest): (Vec<_>, Vec<_>) = led.into_iter().partition(is_descendant);
            if descendants.is_empty() {
                return;
            }
            ours.extend(descendants.iter().map(|(process, _)| process.pid()));
            found.extend(descendants);
            led = rest;
        }
    }

    /// For a member of a group that it does not lead. It was forked in its present session, so a
    /// parent in another session has adopted it.
    fn is_orphan(&self, status: Status) -> bool {
        let Some(parent) = status.parent else { return false };
        if parent.get() == 1 && !self.caller_is_init {
            return true;
        }
        groups::session_of(parent).is_some_and(|session| Some(session) != status.session)
    }

    /// Whether a live process is in a session that the command has started. macOS does not
    /// tell the session of the command's zombie, but that zombie keeps its number from strangers.
    pub fn has_session(&self, command: Pid) -> bool {
        let is_member = |pid| groups::session_of(pid) == Some(command);
        sys::all_pids().is_ok_and(|pids| pids.into_iter().any(is_member))
    }

    fn holds_pipe(&self, process: &Process) -> io::Result<bool> {
        let Some(pipe) = &self.pipe else { return Ok(false) };
        Ok(unless_refused(process.read(|pid| pipe.is_held_by(pid)))?.flatten() == Some(true))
    }

    fn is_tagged(&self, process: &Process) -> io::Result<bool> {
        let value = unless_refused(process.read(|pid| sys::variable(pid, &self.tag)))?;
        Ok(value.flatten().flatten().is_some())
    }
}

/// `None` if the process has ended or is hidden, or if its PID has passed to another.
fn identify(origin: &Origin) -> io::Result<Option<Relative>> {
    let found = unless_refused(Process::relative(origin.pid))?.flatten();
    let is_same = |unique| origin.unique.is_none() || origin.unique == unique;
    Ok(found.filter(|(process, _)| is_same(process.marker.identity.unique)))
}

/// Whether the process is in the group or the session whose id is `leader`.
fn is_led_by(leader: Pid, status: Option<Status>) -> bool {
    status.is_some_and(|status| [status.group, status.session].contains(&Some(leader)))
}
