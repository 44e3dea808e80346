//! Keeps this process from exiting in the middle of work that must not be cut short, such as
//! signalling a tree of which some members are stopped.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use super::PerProcess;

/// The number of `ExitHold`s, or one of the two states below.
static HOLDS: PerProcess<AtomicI64> = PerProcess::new();
/// A thread is in the C library's `exit`.
const EXITING: i64 = -1;
/// A thread is about to call `_exit`, whose status is the one that counts.
const FORCED: i64 = -2;

/// While it exists, both the C library's `exit` and [`force_exit`] wait.
pub struct ExitHold(());

/// `None` if the process is already exiting.
pub fn hold_exit() -> Option<ExitHold> {
    static HOOKED: AtomicBool = AtomicBool::new(false);
    if !HOOKED.load(SeqCst) {
        // Racing threads may each register the hook, which does no harm.
        super::at_exit(wait_in_exit);
        HOOKED.store(true, SeqCst);
    }
    let held = HOLDS.get().fetch_update(SeqCst, SeqCst, |holds| (holds >= 0).then(|| holds + 1));
    held.ok().map(|_| ExitHold(()))
}

impl Drop for ExitHold {
    fn drop(&mut self) {
        HOLDS.get().fetch_sub(1, SeqCst);
    }
}

extern "C" fn wait_in_exit() {
    close(0, EXITING);
}

/// Ends this process as `os._exit` does, once there is no hold but the caller's `own`.
pub fn force_exit(code: i32, own: Option<ExitHold>) -> ! {
    close(own.is_some().into(), FORCED);
    super::exit_now(code)
}

/// Waits until only `own` holds are left, and then allows no new one.
fn close(own: i64, state: i64) {
    while HOLDS.get().compare_exchange(own, state, SeqCst, SeqCst).is_err_and(|now| now != EXITING)
    {
        thread::sleep(Duration::from_micros(200));
    }
}
