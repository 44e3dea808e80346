//! A marker comes back whole, damage never makes it another record, and the parser accepts just
//! what a second, plainer reading of docs/verdicts.md accepts.
#![no_main]

use hermes_procid::model::facts::{Identity, Os, System, Witness, digest};
use hermes_procid::model::marker::Marker;
use hermes_procid::model::pid::Pid;
use hermes_procid::model::record::{Record, Value};

const SYSTEMS: [Os; 3] = [Os::Linux, Os::MacOs, Os::Windows];

fn marker_of(fields: &[Option<u64>]) -> Option<Marker> {
    let [os, pid, start, unique, machine, boot, namespace, ref witness @ ..] = *fields else {
        return None;
    };
    Some(Marker {
        pid: Pid::new(pid?)?,
        system: System { os: *SYSTEMS.get(os? as usize)?, machine, boot, namespace },
        identity: Identity { start, unique },
        witness: match *witness {
            [None, None, None] => None,
            [Some(file), Some(offset), Some(local @ ..2)] => {
                Some(Witness { file, offset, local: local > 0 })
            }
            _ => return None,
        },
    })
}

fn read_plainly(body: &str) -> Option<Marker> {
    let digit = |letter| char::from_digit(('a'..='p').position(|each| each == letter)? as u32, 16);
    let field = |text: &str| match text.chars().map(digit).collect::<Option<String>>()? {
        hex if hex.is_empty() => Some(None),
        hex => u64::from_str_radix(&hex, 16).ok().filter(|_| hex.len() <= 16).map(Some),
    };
    let fields = body.strip_prefix("hpA.")?.strip_suffix('.')?.split('.');
    marker_of(&fields.map(field).collect::<Option<Vec<_>>>()?)
}

fn letters(number: u64) -> String {
    let letter = |digit: char| char::from(b'a' + digit.to_digit(16).unwrap() as u8);
    format!("{number:x}").chars().map(letter).collect()
}

/// Any body gets a good checksum, or the fuzzer would never see past that.
fn check_body(body: &str) {
    let sealed = format!("{body}{}", letters(digest(body.as_bytes())));
    assert_eq!(sealed.parse().ok(), read_plainly(body), "{sealed}");
}

libfuzzer_sys::fuzz_target!(|input: ([Option<u64>; 10], u8, u8, &str)| {
    let (mut fields, at, cut, added) = input;
    check_body(added);
    for (index, modulus) in [(0, 4), (1, 1 << 32), (9, 3)] {
        fields[index] = fields[index].map(|number| number % modulus);
    }
    let splice = |text: &str, cut: u8, added: &str| {
        let (head, tail) = text.split_at(usize::from(at) % (text.len() + 1));
        format!("{head}{added}{}", tail.get(cut.into()..).unwrap_or(""))
    };
    let parts = fields.map(|field| field.map(letters).unwrap_or_default());
    let body = format!("hpA.{}.", parts.join("."));
    check_body(&body);
    check_body(&splice(&body, cut, added));
    // Most bad bodies that could pass for good are one character away from one.
    check_body(&splice(&body, at % 2, &char::from(cut % 128).to_string()));

    let Some(marker) = marker_of(&fields) else { return };
    let text = marker.to_string();
    assert_eq!(text, body.clone() + &letters(digest(body.as_bytes())));
    assert!(text.len() <= 256);
    assert_eq!(Value::from(&*text).record(), Record::Marker(marker));

    let damaged = splice(&text, cut, added);
    if damaged != added && !damaged.contains(&text) {
        assert_eq!(Value::from(&*damaged).record(), Record::Bad, "{damaged}");
    }
});
