//! A process is absent only if its record says so, and a reply of a strange size is doubt.
#![no_main]

use hermes_procid::model::facts::{Sighting, Status};
use hermes_procid::model::pid::Pid;
use hermes_procid::parse::kinfo::{SIZE, has_stopped, parse, pids, sighting, tracer, user};

fn check_record(record: &[u8]) -> Option<(Pid, Status)> {
    let int = |offset: usize| i32::from_le_bytes(record[offset..][..4].try_into().unwrap());
    let pid = Pid::new(int(40))?;
    assert!(sighting(Pid::new(pid.get() % 2 + 1).unwrap(), record).is_err());

    assert_eq!(pids(record).unwrap(), [pid]);
    assert_eq!(user(record).unwrap(), Some(int(392) as u32));
    assert!(tracer(record).unwrap().is_none() || int(32) & 0x800 != 0);

    let seen = sighting(pid, record).unwrap();
    let ended = record[36] == 5;
    assert_eq!(seen == Sighting::Absent, ended);
    assert_eq!(has_stopped(record).unwrap(), ended || record[36] == 4);
    let status = seen.live()?;
    if let Some(start) = status.start {
        assert_eq!((start / 1_000_000_000).to_le_bytes(), record[..8]);
        assert_eq!(start % 1_000_000_000, int(8) as u64 * 1000);
    }
    Some((pid, status))
}

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<(u16, u8)>)| {
    let (size, changes) = input;
    let extra = if size < 192 { 0 } else { usize::from(size) - 191 };
    let mut reply = vec![0; usize::from(size % 4) * SIZE + extra];
    for (offset, value) in changes {
        if let Some(byte) = reply.get_mut(usize::from(offset) % (4 * SIZE)) {
            *byte = value;
        }
    }
    if extra == 0 {
        let one_by_one: Vec<_> = reply.chunks(SIZE).filter_map(check_record).collect();
        assert_eq!(parse(&reply).unwrap(), one_by_one);
    } else {
        assert!(parse(&reply).is_err() && has_stopped(&reply).is_err());
        assert!(sighting(Pid::new(1).unwrap(), &reply).is_err());
    }
});
