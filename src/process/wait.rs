//! Blocking, for a while, in a way that answers Ctrl+C.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use crate::sys::{POLL_INTERVAL, SIGNAL_SLICE};

/// Called between waits, when nothing is locked or stopped. Python's signal handlers run in it, and
/// its error ends the blocking call.
pub type InterruptCheck<'a> = &'a mut dyn FnMut() -> io::Result<()>;

/// On the monotonic clock. `None` is never.
#[derive(Clone, Copy, Debug)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub const NEVER: Self = Self(None);

    pub fn after(time: Duration) -> Self {
        Self(Instant::now().checked_add(time))
    }

    pub fn left(self) -> Option<Duration> {
        self.0.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    pub fn has_passed(self) -> bool {
        self.left() == Some(Duration::ZERO)
    }

    /// This deadline, or `time` from now if that is sooner.
    pub fn or_after(self, time: Duration) -> Self {
        Self::after(self.left().map_or(time, |left| left.min(time)))
    }
}

/// The shortest of some timeouts, where `None` is endless.
pub fn soonest(timeouts: impl IntoIterator<Item = Option<Duration>>) -> Option<Duration> {
    timeouts.into_iter().flatten().min()
}

/// Whether `done` came true before the deadline.
///
/// `sleep` blocks in the kernel for at most the time that it is given. It returns false if it cannot
/// be used again, and `done` is then polled at growing intervals.
pub fn until(
    deadline: Deadline,
    interrupt: InterruptCheck<'_>,
    mut sleep: impl FnMut(Option<Duration>) -> bool,
    mut done: impl FnMut() -> io::Result<bool>,
) -> io::Result<bool> {
    // A signal that came just before the first wait does not interrupt it, so that one is short.
    let mut slice = Some(Duration::from_millis(20));
    let mut polling: Option<Duration> = None;
    while !done()? {
        if deadline.has_passed() {
            return Ok(false);
        }
        if let Some(interval) = polling {
            thread::sleep(deadline.left().map_or(interval, |left| left.min(interval)));
            polling = Some(POLL_INTERVAL.min(interval * 2));
        } else if !sleep(soonest([deadline.left(), slice])) {
            polling = Some(Duration::from_micros(100));
        }
        slice = SIGNAL_SLICE;
        interrupt()?;
    }
    Ok(true)
}
