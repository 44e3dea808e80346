//! What to end, and how.

use std::io;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::model::kinship::Filter;
use crate::model::lifecycle::Opening;
use crate::model::message::TreeRequest;
use crate::model::pid::Pid;
use crate::process::{Process, Relative};

/// Gives processes oldest first. They may include some that are still in the tree.
pub type FindStrays<'a> = Box<dyn Fn() -> io::Result<Vec<Relative>> + 'a>;

/// The caller itself is always skipped.
pub struct Target<'a> {
    pub roots: Vec<Process>,
    /// Left alone, with their descendants.
    pub spared: Vec<Process>,
    /// `None` is the grace of the supervisors in the tree, or else the default.
    pub grace: Option<Duration>,
    /// Each root alone is ended first, with that signal. The rest then have a grace of their own.
    pub stop_signal: Option<i32>,
    /// Once another thread sets this, `terminate` gives no more grace.
    pub hurry: Option<&'a AtomicBool>,

    // The rest is for a keeper, whose only root is itself.
    pub filter: Filter,
    pub opening: Opening,
    /// Like `stop_signal`, for one member that is no root: the command.
    pub first: Option<(Pid, i32)>,
    /// Left alone like the caller, while their descendants are ended.
    pub skipped: Vec<Process>,
    /// These have had their request to end, and get no second one.
    pub term_sent: Vec<Pid>,
    /// Finds the descendants that have left the tree as orphans, where there is no subreaper.
    pub strays: Option<FindStrays<'a>>,
    /// The root is a subreaper. No orphan can escape it, so no member needs to be stopped.
    pub adopts: bool,
    /// Read each member's name, which is lost once it has ended.
    pub names: bool,
}

impl Target<'_> {
    pub fn trees(roots: Vec<&Process>, spared: &[Process], grace: Option<Duration>) -> Self {
        Self {
            roots: roots.into_iter().map(Process::unpinned).collect(),
            spared: spared.iter().map(Process::unpinned).collect(),
            grace,
            stop_signal: None,
            hurry: None,
            filter: Filter::Everything,
            opening: Opening::Term,
            first: None,
            skipped: Vec::new(),
            term_sent: Vec::new(),
            strays: None,
            adopts: false,
            names: false,
        }
    }

    /// Takes on the exceptions that a caller of `terminate_tree` has sent to a keeper.
    pub fn follow(&mut self, request: &TreeRequest) {
        self.spared.extend(request.spared.iter().map(|marker| Process::new(*marker, None)));
        self.skipped.extend(request.skipped.iter().map(|marker| Process::new(*marker, None)));
        self.term_sent.extend(&request.term_sent);
    }
}
