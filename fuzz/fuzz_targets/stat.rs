//! Whatever bytes a process takes as its name, the fields after it are read exactly.
#![no_main]

use hermes_procid::parse::stat::{Stat, parse};

libfuzzer_sys::fuzz_target!(|input: (u8, [i32; 4], u32, u64, u64, &[u8])| {
    let (state, [parent, group, session, exit_signal], threads, ticks, filler, bytes) = input;
    let state = b"RSDTtZXxPIW"[usize::from(state) % 11];
    let mut line = [b"1 (", bytes, b") ", &[state]].concat();
    // The numbers of proc(5).
    for field in 4..=52 {
        let value: i128 = match field {
            4 => parent.into(),
            5 => group.into(),
            6 => session.into(),
            20 => threads.into(),
            22 => ticks.into(),
            38 => exit_signal.into(),
            _ => filler.rotate_left(field).into(),
        };
        line.extend(format!(" {value}").bytes());
    }
    line.push(b'\n');
    let (in_exec, may_be_keeper) = (false, bytes == b"procid-keeper");
    let stat =
        Stat { state, parent, group, session, threads, ticks, in_exec, exit_signal, may_be_keeper };
    assert_eq!(parse(&line), Some(stat));

    // As a line of their own, the bytes give a result only if they reach field 38.
    let after_name = bytes.rsplit(|byte| *byte == b')').next().unwrap();
    let spaces = after_name.iter().filter(|byte| **byte == b' ').count();
    assert!(parse(bytes).is_none() || spaces >= 36);
});
