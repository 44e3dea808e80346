//! How a watch that has fired ends this process.

use std::time::Duration;

use crate::model::pid::Pid;
use crate::model::supervisor::DEFAULT_GRACE;
use crate::process::Process;
use crate::process::identity::Detail;
use crate::process::tree::{self, Target};
use crate::sys;
#[cfg(unix)]
use crate::sys::posix::{disposition, signals};

/// Ends this process with the status `code`, a `grace` after the watch has fired.
#[derive(Clone, Copy)]
pub struct ForcedExit {
    pub grace: Duration,
    code: i32,
    /// End this process's descendants first.
    tree: bool,
    /// A handler for TERM gets the signal first, and `TIME_AFTER_TERM` in place of `grace`.
    pub offers_term: bool,
}

/// How long a process has to save its work after the watch has sent it TERM.
pub const TIME_AFTER_TERM: Duration = DEFAULT_GRACE;

impl ForcedExit {
    pub fn after(grace: Duration, code: i32, tree: bool) -> Self {
        Self { grace, code, tree, offers_term: false }
    }

    /// A forked process usually has its parent's handler, which would save stale state over the
    /// parent's, so it gets no TERM. That is looked up now, because it cannot change while the watch
    /// lasts, and later there may be no descriptor to look with.
    pub fn after_term_if_caught(code: i32) -> Self {
        #[cfg(unix)]
        let offers_term = !disposition::is_forked_without_exec();
        #[cfg(windows)]
        let offers_term = false;
        Self { grace: Duration::ZERO, code, tree: false, offers_term }
    }

    pub fn run(self) -> ! {
        if !self.tree {
            sys::force_exit(self.code, None);
        }
        // The main thread may exit when it sees its children end, which must not save the rest.
        let hold = sys::hold_exit();
        if let Ok(this) = Process::open(Pid::current(), Detail::Unique) {
            let descendants = Target::trees(vec![&this], &[], Some(DEFAULT_GRACE));
            let _ = tree::terminate(descendants, &mut || Ok(()));
        }
        sys::force_exit(self.code, hold)
    }
}

/// Sends TERM to this process if it has a handler for it. Returns whether it did.
#[cfg(unix)]
pub fn send_term_if_caught() -> bool {
    let is_caught = disposition::catches(sys::TERM);
    if is_caught {
        signals::send_to_self(sys::TERM);
    }
    is_caught
}

/// On Windows TERM cannot be caught.
#[cfg(windows)]
pub fn send_term_if_caught() -> bool {
    false
}
