//! Doing something when a process is gone.

mod mailbox;
mod reactor;

use std::io;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::process::owner::{Lookup, Subject};
use crate::process::wait::{self, Deadline, InterruptCheck};
use crate::sys::{self, Poller, lock};
pub use mailbox::Mailbox;

/// What to do, besides waking those who wait.
#[derive(Default)]
pub struct Action {
    /// Gets one letter with this token, when the watch fires or is cancelled.
    pub notify: Option<(Arc<Mailbox>, u64)>,
    /// Ends this process with that status, so long after firing.
    pub exit: Option<(Duration, i32)>,
}

const ACTIVE: u8 = 0;
const FIRED: u8 = 1;
const INERT: u8 = 2;

/// In a forked child no method takes a lock, since another thread may have held it at the fork.
pub struct Watch {
    state: AtomicU8,
    forks: u64,
    /// Its subject's place in the reactor.
    token: Option<u64>,
    action: Action,
    waiters: Mutex<Vec<Arc<Poller>>>,
}

impl Watch {
    pub fn start(lookup: Lookup, action: Action) -> io::Result<Arc<Self>> {
        let subject: Option<&Subject> = match &lookup {
            Lookup::Found(subject) => Some(subject),
            _ => None,
        };
        let watch = Arc::new(Self {
            state: ACTIVE.into(),
            forks: sys::fork_count(),
            token: subject.map(reactor::token),
            action,
            waiters: Mutex::default(),
        });
        match lookup {
            Lookup::Found(subject) if !subject.is_gone() => reactor::follow(subject, &watch)?,
            Lookup::Found(_) | Lookup::Gone => reactor::fire_now(&watch)?,
            Lookup::Unseen(_) => watch.cancel(),
        }
        Ok(watch)
    }

    /// Ends its active life, unless something else has. Returns whether this call did.
    fn settle(&self, state: u8) -> bool {
        let settled = self.state.compare_exchange(ACTIVE, state, SeqCst, SeqCst).is_ok();
        if settled {
            lock(&self.waiters).iter().for_each(|waiter| waiter.wake());
            if let Some((mailbox, token)) = &self.action.notify {
                mailbox.post(*token, state == FIRED);
            }
        }
        settled
    }

    fn is_ours(&self) -> bool {
        self.forks == sys::fork_count()
    }

    pub fn is_active(&self) -> bool {
        self.is_ours() && self.state.load(SeqCst) == ACTIVE
    }

    pub fn has_fired(&self) -> bool {
        self.state.load(SeqCst) == FIRED
    }

    pub fn cancel(self: &Arc<Self>) {
        if self.is_ours() {
            self.settle(INERT);
            reactor::forget(self);
        }
    }

    /// Returns whether it has fired.
    pub fn wait(&self, deadline: Deadline, interrupt: InterruptCheck<'_>) -> io::Result<bool> {
        if self.is_active() && !deadline.has_passed() {
            let poller = Poller::new().ok().map(Arc::new);
            lock(&self.waiters).extend(poller.clone());
            let waited =
                wait::until(deadline, poller.as_deref(), interrupt, || Ok(!self.is_active()));
            if let Some(poller) = poller.filter(|_| self.is_ours()) {
                lock(&self.waiters).retain(|waiter| !Arc::ptr_eq(waiter, &poller));
            }
            waited?;
        }
        Ok(self.has_fired())
    }
}
