//! Blocking, for a while, in a way that answers Ctrl+C.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use crate::sys::{POLL_INTERVAL, Poller, SIGNAL_SLICE};

/// Called between waits, when nothing is locked or stopped. Its error ends the blocking call.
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

    pub fn or_after(self, time: Duration) -> Self {
        Self::after(self.left().map_or(time, |left| left.min(time)))
    }
}

/// `None` for a negative number or NaN. Infinity is a time that never passes.
pub fn seconds(value: f64) -> Option<Duration> {
    (value >= 0.0).then(|| Duration::try_from_secs_f64(value.abs()).unwrap_or(Duration::MAX))
}

/// The shortest of some timeouts, where `None` is endless.
pub fn soonest(timeouts: impl IntoIterator<Item = Option<Duration>>) -> Option<Duration> {
    timeouts.into_iter().flatten().min()
}

/// Whether `done` came true in time. It is asked whenever `poller` wakes or, without one, at
/// growing intervals.
pub fn until(
    deadline: Deadline,
    mut poller: Option<&Poller>,
    interrupt: InterruptCheck<'_>,
    mut done: impl FnMut() -> io::Result<bool>,
) -> io::Result<bool> {
    // A signal that came just before the first wait does not interrupt it, so that one is short.
    let mut slice = Some(Duration::from_millis(20));
    let mut interval = Duration::from_micros(100);
    while !done()? {
        if deadline.has_passed() {
            return Ok(false);
        }
        match poller {
            // The kernel reports an end once, perhaps a moment before it shows.
            Some(waiting) => {
                let ended = waiting.wait(soonest([deadline.left(), slice]));
                poller = poller.filter(|_| ended.is_empty());
            }
            None => thread::sleep(deadline.left().map_or(interval, |left| left.min(interval))),
        }
        slice = SIGNAL_SLICE;
        interval = POLL_INTERVAL.min(interval * if poller.is_none() { 2 } else { 1 });
        interrupt()?;
    }
    Ok(true)
}
