//! Bare numbers: what `stable_start_time` returns, and what older records hold.

use std::ops::Range;
use std::time::Duration;

use crate::model::facts::{Os, TICK};
use crate::model::verdict::Reason;

const SECOND: i64 = 1_000_000_000;
const LINUX_TICKS: Range<f64> = 100.0..1e9;
const EPOCH_SECONDS: Range<f64> = 1e9..1e11;
const EPOCH_HUNDREDTHS: Range<f64> = 1e11..1e12;
const EPOCH_MILLISECONDS: Range<f64> = 1e12..1e14;

/// Seconds by which two fractions may differ: 1 ms, and the error of a float.
const SAME_FRACTION: f64 = 0.001_001;
/// Whole seconds of drift that still count as a match.
const SMALL_DRIFT: f64 = 5.0;
/// How far a value may be from the hundredth it was rounded to. A tie may have gone either way.
const ROUNDING: f64 = 0.501;

/// A live process's start, as this reader sees it.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    pub os: Os,
    /// In the unit of `Identity::start`.
    pub nanos: u64,
    /// What the reader's time namespace adds to the values that other programs see.
    pub offset: i64,
}

impl Start {
    fn hundredths(self) -> f64 {
        Duration::from_nanos(self.nanos).as_secs_f64() * 100.0
    }

    /// The value of `stable_start_time`.
    pub fn whole(self) -> u64 {
        self.hundredths().round_ties_even() as u64
    }

    /// Ticks as `/proc` shows them to other programs here.
    fn shown(self) -> u64 {
        self.nanos.wrapping_add_signed(self.offset) / TICK
    }

    /// Compares `value` with this start. `boot_time` is asked only for a time of day.
    pub fn judge<E>(
        self,
        value: f64,
        boot_time: impl FnOnce() -> Result<u64, E>,
    ) -> Result<Reason, E> {
        Ok(if value == self.whole() as f64 {
            Reason::StartTimeMatch
        } else if EPOCH_SECONDS.contains(&value) {
            self.judge_epoch(value, boot_time()?)
        } else if EPOCH_MILLISECONDS.contains(&value) {
            // Node and Electron do not round as psutil does, so a difference proves nothing.
            match self.judge_epoch(value / 1000.0, boot_time()?) {
                Reason::StartTimeMatch => Reason::StartTimeMatch,
                _ => Reason::ClockDrift,
            }
        } else if value.fract() == 0.0 && !self.is_seconds_since_boot(value) {
            self.judge_whole(value)
        } else {
            Reason::BadMarker
        })
    }

    /// Whether `value` is this very start in seconds, rounded or cut off, in place of ticks.
    fn is_seconds_since_boot(self, value: f64) -> bool {
        let near = |ticks: u64| (value * 100.0 - ticks as f64).abs() < 100.0;
        self.os == Os::Linux && (near(self.whole()) || near(self.shown()))
    }

    fn judge_whole(self, value: f64) -> Reason {
        let off = value - self.hundredths();
        let (unit, explained) = match self.os {
            // A time namespace can leave the tick in doubt, and older writers ignore its offset.
            Os::Linux => (LINUX_TICKS, off.abs() < 0.999 || value == self.shown() as f64),
            _ if off.abs() < ROUNDING => return Reason::StartTimeMatch,
            Os::MacOs => (EPOCH_HUNDREDTHS, beside_multiple(off, 100.0) < ROUNDING),
            Os::Windows => (EPOCH_HUNDREDTHS, false),
        };
        match (unit.contains(&value), explained) {
            (false, _) => Reason::BadMarker,
            (true, true) => Reason::ClockDrift,
            (true, false) => Reason::Reused,
        }
    }

    fn judge_epoch(self, value: f64, boot_time: u64) -> Reason {
        let since_boot = (self.nanos as f64 + self.offset as f64) / SECOND as f64;
        let drift = value - boot_time as f64 - since_boot;
        if beside_multiple(drift, 1.0) < SAME_FRACTION {
            let small = drift.round().abs() <= SMALL_DRIFT;
            return if small { Reason::StartTimeMatch } else { Reason::ClockDrift };
        }
        // A later value may be a time that this very process noted. An earlier one is another
        // process's start, but only if psutil wrote it and saw the same fractions as we do.
        let in_hundredths = beside_multiple(value.fract(), 0.01) < 2e-6;
        let earlier = drift * 100.0 < if in_hundredths { -ROUNDING } else { 0.0 };
        let from_psutil = self.os != Os::Linux
            || (in_hundredths && self.offset % SECOND == 0 && self.nanos.is_multiple_of(TICK));
        let reused = value.fract() != 0.0 && earlier && from_psutil;
        if reused { Reason::Reused } else { Reason::ClockDrift }
    }
}

/// The distance from `value` to the nearest multiple of `step`.
fn beside_multiple(value: f64, step: f64) -> f64 {
    (value - (value / step).round() * step).abs()
}

/// False for a number that is no process's start on any system.
pub fn may_be_a_start(value: f64) -> bool {
    EPOCH_SECONDS.contains(&value)
        || EPOCH_MILLISECONDS.contains(&value)
        || (value.is_sign_positive() && value.fract() == 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use Reason::{BadMarker, ClockDrift, Reused, StartTimeMatch};

    const LINUX: Start = Start { os: Os::Linux, nanos: 305_820_000_000, offset: 0 };
    const MAC: Start = Start { os: Os::MacOs, nanos: 1_783_705_305_824_321_000, offset: 0 };
    const WINDOWS: Start = Start { os: Os::Windows, ..MAC };
    const BOOT: u64 = 1_783_705_000;

    fn expect(start: Start, boot: u64, cases: &[(f64, Reason)]) {
        for &(value, reason) in cases {
            assert_eq!(start.judge(value, || Ok::<_, ()>(boot)), Ok(reason), "{value} {start:?}");
        }
    }

    #[test]
    #[rustfmt::skip]
    fn linux() {
        expect(LINUX, BOOT, &[
            (30582.0, StartTimeMatch), (30581.0, Reused), (30583.0, Reused), (30682.0, Reused),
            (100.0, Reused), (999_999_999.0, Reused), (99.0, BadMarker), (30582.5, BadMarker),
            (1e11, BadMarker), (1e9, ClockDrift),
            (1783705305.82, StartTimeMatch), (1783705310.82, StartTimeMatch),
            (1783705300.82, StartTimeMatch), (1783705306.821, StartTimeMatch),
            (1783705311.82, ClockDrift), (1783705299.82, ClockDrift), (1783701705.82, ClockDrift),
            (1783705305.81, Reused), (1783701111.01, Reused),
            (1783705305.83, ClockDrift), (1783709999.01, ClockDrift),
            (1783705305.8185, ClockDrift), (1783705305.810_01, ClockDrift),
            (1783705305820.0, StartTimeMatch), (1783705306820.4, StartTimeMatch),
            (1783705305810.0, ClockDrift), (1783705405820.0, ClockDrift), (1e14, BadMarker),
            (305.82, BadMarker), (305.0, BadMarker), (306.0, BadMarker), (304.0, Reused),
            (1783705305.0, ClockDrift), (1783705306.0, ClockDrift),
        ]);
        expect(Start { nanos: 305_000_000_000, ..LINUX }, BOOT, &[
            (1783705306.0, StartTimeMatch), (1783705304.9995, StartTimeMatch),
            (1783708905.0, ClockDrift), (305.0, BadMarker), (304.0, Reused), (306.0, Reused),
        ]);
        // Early in a boot, and after 116 days, the start is outside the usual range.
        expect(Start { nanos: 5 * TICK, ..LINUX }, BOOT, &[(5.0, StartTimeMatch), (6.0, BadMarker)]);
        expect(Start { nanos: 2_000_000_000 * TICK, ..LINUX }, BOOT, &[(2e9, StartTimeMatch)]);
    }

    #[test]
    #[rustfmt::skip]
    fn linux_in_a_time_namespace() {
        expect(Start { offset: 1000 * SECOND, ..LINUX }, BOOT - 1000, &[
            (30582.0, StartTimeMatch), (130582.0, ClockDrift), (130583.0, Reused),
            (1783705305.82, StartTimeMatch), (1783705305.81, Reused), (1305.0, BadMarker),
        ]);
        expect(Start { offset: SECOND / 2, ..LINUX }, BOOT - 1, &[
            (1783705305.32, StartTimeMatch), (1783705304.82, ClockDrift),
        ]);
        expect(Start { nanos: LINUX.nanos - 3_000_000, offset: -400 * SECOND, ..LINUX }, BOOT, &[
            (30582.0, StartTimeMatch), (30581.0, ClockDrift), (30583.0, Reused), (30580.0, Reused),
            (1783704000.83, ClockDrift),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn macos_and_windows() {
        for start in [MAC, WINDOWS] {
            expect(start, 0, &[
                (178370530582.0, StartTimeMatch), (178370530583.0, Reused), (30582.0, BadMarker),
                (1e12, ClockDrift), (1783705305824.0, StartTimeMatch), (1783705306.824321, StartTimeMatch),
                (1783705405.824321, ClockDrift), (1783705305.8213, Reused),
                (1783705305.8273, ClockDrift), (1783705305.82, ClockDrift), (1783705305.81, Reused),
                (1783705305.0, ClockDrift),
            ]);
            expect(Start { nanos: 1_783_705_305_825_000_000, ..start }, 0, &[
                (178370530582.0, StartTimeMatch), (178370530583.0, StartTimeMatch),
            ]);
        }
        expect(MAC, 0, &[(178370530682.0, ClockDrift), (178370170582.0, ClockDrift)]);
        expect(WINDOWS, 0, &[(178370530682.0, Reused)]);
    }

    #[test]
    fn only_epoch_seconds_need_the_boot_time() {
        assert_eq!(LINUX.judge(30583.0, || Err(())), Ok(Reused));
        assert_eq!(LINUX.judge(1783705305.82, || Err(())), Err(()));
    }

    #[test]
    fn possible_starts() {
        assert!([1.0, 1e9 + 0.5, 1e12 + 0.5, 1e15].into_iter().all(may_be_a_start));
        assert!(![-1.0, 12.5, 1e11 + 0.5, f64::NAN, f64::INFINITY].into_iter().any(may_be_a_start));
    }
}
