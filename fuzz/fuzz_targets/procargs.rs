//! The arguments come back exactly, with nothing of the environment, or else not at all.
#![no_main]

use hermes_procid::parse::procargs::{parse, variable};

libfuzzer_sys::fuzz_target!(|input: (u16, &[u8], &[u8])| {
    let (cut, environment, bytes) = input;
    if let Some(arguments) = parse(bytes) {
        assert_eq!((arguments.len() as i32).to_le_bytes(), bytes[..4]);
        assert!(!arguments.concat().contains(&0));
    }

    let mut strings = bytes.split(|byte| *byte == 0);
    let mut path = strings.next().unwrap().to_vec();
    path.resize((path.len() / 8 + 1) * 8, 0);
    let arguments: Vec<_> = strings.collect();
    let mut reply = [&(arguments.len() as i32).to_le_bytes()[..], &path].concat();
    for argument in &arguments {
        reply.extend(*argument);
        reply.push(0);
    }
    assert_eq!(parse(&reply[..usize::from(cut) % reply.len()]), None);
    assert_eq!(variable(&reply, b"A"), None);
    assert_eq!(variable(&[&reply, &b"A=1\0"[..], environment].concat(), b"A"), Some(&b"1"[..]));
    reply.extend(environment);
    assert_eq!(parse(&reply), Some(arguments));
});
