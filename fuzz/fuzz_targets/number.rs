//! No number that a known writer stores for a live process makes it gone, however the clock has
//! moved, and no number that is far from its start makes it alive.
#![no_main]

use hermes_procid::model::facts::{Os, TICK};
use hermes_procid::model::number::{Start, may_be_a_start};
use hermes_procid::model::verdict::{Reason, State};

const SECOND: u64 = 1_000_000_000;
const TEN_YEARS: u64 = 10 * 365 * 86_400 * SECOND;

libfuzzer_sys::fuzz_target!(|input: (u8, u64, i64, u32, i16, f64)| {
    let (system, uptime, offset, boot, drift, any) = input;
    let (uptime, booted) = (uptime % TEN_YEARS, 1_100_000_000 + u64::from(boot));
    let exact = |os, resolution: u64| {
        let nanos = booted * SECOND + uptime / resolution * resolution;
        let epoch = (nanos / SECOND) as f64 + (nanos % SECOND) as f64 / 1e9;
        (Start { os, nanos, offset: 0 }, 0, epoch)
    };
    // The start as `sys` gives it, the boot time, and what psutil computes.
    let (start, boot_time, epoch) = match system % 5 {
        0 => exact(Os::MacOs, 1000),
        1 => exact(Os::Windows, 100),
        kind => {
            let offset = offset % TEN_YEARS as i64;
            let offset = [0, offset - offset % SECOND as i64, offset][usize::from(kind - 2)];
            let Some(ticks) = uptime.checked_add_signed(offset).map(|shown| shown / TICK) else {
                return;
            };
            let Ok(nanos) = u64::try_from((ticks * TICK) as i64 - offset) else { return };
            (Start { os: Os::Linux, nanos, offset }, booted, ticks as f64 / 100.0 + booted as f64)
        }
    };
    let judge = |value| start.judge(value, || Ok::<_, ()>(boot_time)).unwrap();

    assert_eq!(judge(start.whole() as f64), Reason::StartTimeMatch);
    let drifted = epoch + f64::from(drift);
    let small = (-5..=5).contains(&drift);
    assert_eq!(judge(drifted), if small { Reason::StartTimeMatch } else { Reason::ClockDrift });
    let in_hundredths = match start.os {
        Os::Linux => ((epoch - booted as f64) * 100.0).round(),
        Os::MacOs => (drifted * 100.0).round(),
        Os::Windows => (epoch * 100.0).round(),
    };
    for stored in [in_hundredths, drifted.floor(), drifted.round()] {
        assert_ne!(judge(stored).state(), State::Gone, "{stored} {start:?}");
    }

    for value in [any, epoch + any, start.whole() as f64 + any.round()] {
        let near = [value, value / 1000.0].iter().any(|seconds| (seconds - epoch).abs() < 5.002)
            || (value - start.whole() as f64).abs() <= 1.0;
        match judge(value).state() {
            State::Alive => assert!(near, "{value} {start:?}"),
            State::Gone => assert!(may_be_a_start(value), "{value} {start:?}"),
            State::Unknown => {}
        }
    }
});
