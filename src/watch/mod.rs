//! Doing something when a process is gone.

mod forced_exit;
mod mailbox;
mod reactor;

use std::io;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::process::owner::Lookup;
use crate::process::wait::{self, Deadline, InterruptCheck};
use crate::sys::{self, Poller, lock};
use forced_exit::ForcedExit;
pub use mailbox::Mailbox;

/// What a watch does when it fires, besides waking those who wait for it.
#[derive(Default)]
pub struct Action {
    /// Gets one message with this token, when the watch fires or is cancelled.
    pub notify: Option<(Arc<Mailbox>, u64)>,
    pub exit: Option<ForcedExit>,
}

impl Action {
    /// With a callback to `notify`, this process is ended only if there is a `grace`.
    pub fn for_owner(
        notify: Option<(Arc<Mailbox>, u64)>,
        grace: Option<Duration>,
        code: i32,
        tree: bool,
    ) -> Self {
        let exit = match (grace, &notify) {
            (Some(grace), _) => Some(ForcedExit::after(grace, code, tree)),
            (None, Some(_)) => None,
            (None, None) if tree => Some(ForcedExit::after(Duration::ZERO, code, tree)),
            (None, None) => Some(ForcedExit::after_term_if_caught(code)),
        };
        Self { notify, exit }
    }
}

const ACTIVE: u8 = 0;
const FIRED: u8 = 1;
const INERT: u8 = 2;

/// In a forked child no method takes a lock, since another thread may have held it at the fork.
pub struct Watch {
    state: AtomicU8,
    /// The `fork_count` of the process that started it.
    forks: u64,
    /// Its key in the reactor. No other watch ever has the same.
    token: u64,
    action: Action,
    waiters: Mutex<Vec<Arc<Poller>>>,
}

impl Watch {
    pub fn start(lookup: Lookup, action: Action) -> io::Result<Arc<Self>> {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let watch = Arc::new(Self {
            state: ACTIVE.into(),
            forks: sys::fork_count(),
            token: STARTED.fetch_add(1, SeqCst),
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

    /// Moves it from `ACTIVE` to `state`. Returns false if it had already fired or been cancelled.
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

    pub fn cancel(&self) {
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
            let sleep = |timeout| poller.as_ref().map(|poller| poller.wait(timeout)).is_some();
            let waited = wait::until(deadline, interrupt, sleep, || Ok(!self.is_active()));
            if let Some(poller) = poller.filter(|_| self.is_ours()) {
                lock(&self.waiters).retain(|waiter| !Arc::ptr_eq(waiter, &poller));
            }
            waited?;
        }
        Ok(self.has_fired())
    }
}
