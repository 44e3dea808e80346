//! The stored form of a process's identity. docs/verdicts.md specifies the format.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::model::facts::{Identity, Os, System, Witness, digest};
use crate::model::pid::Pid;

const PREFIX: &str = "hpA.";

/// Hexadecimal digits. They are letters, so that no piece of a damaged marker reads as a number.
const DIGITS: &[u8; 16] = b"abcdefghijklmnop";

/// In the order of their numbers in the format.
const SYSTEMS: [Os; 3] = [Os::Linux, Os::MacOs, Os::Windows];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub pid: Pid,
    pub system: System,
    pub identity: Identity,
    pub witness: Option<Witness>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a marker, or a damaged one, or one of a later version")]
pub struct BadMarker;

impl Serialize for Marker {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Marker {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

type Fields = [Option<u64>; 10];

impl Marker {
    fn fields(&self) -> Fields {
        let os = SYSTEMS.iter().position(|os| *os == self.system.os);
        [
            os.map(|number| number as u64),
            u64::try_from(self.pid.get()).ok(),
            self.identity.start,
            self.identity.unique,
            self.system.machine,
            self.system.boot,
            self.system.namespace,
            self.witness.map(|witness| witness.file),
            self.witness.map(|witness| witness.offset),
            self.witness.map(|witness| witness.local.into()),
        ]
    }

    fn from_fields(fields: Fields) -> Option<Self> {
        let [os, pid, start, unique, machine, boot, namespace, file, offset, local] = fields;
        let os = *SYSTEMS.get(usize::try_from(os?).ok()?)?;
        let witness = match (file, offset, local) {
            (None, None, None) => None,
            (Some(file), Some(offset), Some(local @ (0 | 1))) => {
                Some(Witness { file, offset, local: local == 1 })
            }
            _ => return None,
        };
        Some(Self {
            pid: Pid::new(pid?)?,
            system: System { os, machine, boot, namespace },
            identity: Identity { start, unique },
            witness,
        })
    }
}

fn push_number(text: &mut String, number: u64) {
    let last = number.max(1).ilog2() / 4;
    let digit = |place: u32| char::from(DIGITS[(number >> (4 * place)) as usize % 16]);
    text.extend((0..=last).rev().map(digit));
}

fn read_number(letters: &[u8]) -> Result<Option<u64>, BadMarker> {
    let digits = letters.iter().map(|letter| letter.wrapping_sub(DIGITS[0]));
    if letters.len() > 16 || digits.clone().any(|digit| digit > 15) {
        return Err(BadMarker);
    }
    Ok(digits.map(u64::from).reduce(|number, digit| number * 16 + digit))
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::from(PREFIX);
        for field in self.fields() {
            if let Some(number) = field {
                push_number(&mut text, number);
            }
            text.push('.');
        }
        let checksum = digest(text.as_bytes());
        push_number(&mut text, checksum);
        f.write_str(&text)
    }
}

impl FromStr for Marker {
    type Err = BadMarker;

    fn from_str(text: &str) -> Result<Self, BadMarker> {
        let fields = text.strip_prefix(PREFIX).ok_or(BadMarker)?.as_bytes();
        let mut parts = fields.split(|byte| *byte == b'.');
        let mut fields = Fields::default();
        for field in &mut fields {
            *field = read_number(parts.next().ok_or(BadMarker)?)?;
        }
        let checksum = parts.next().ok_or(BadMarker)?;
        let body = &text.as_bytes()[..text.len() - checksum.len()];
        if matches!(checksum, [b'a', _, ..]) || read_number(checksum)? != Some(digest(body)) {
            return Err(BadMarker);
        }
        Self::from_fields(fields).filter(|_| parts.next().is_none()).ok_or(BadMarker)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn sample() -> Marker {
        Marker {
            pid: Pid::new(4242).unwrap(),
            system: System { os: Os::Linux, machine: Some(1), boot: Some(2), namespace: Some(3) },
            identity: Identity { start: Some(50_000_000_000), unique: Some(7) },
            witness: None,
        }
    }

    fn sealed(body: &str) -> String {
        let mut text = body.to_owned();
        push_number(&mut text, digest(body.as_bytes()));
        text
    }

    #[test]
    fn every_shape_comes_back_whole() {
        for os in SYSTEMS {
            for part in [None, Some(0), Some(16), Some(u64::MAX)] {
                for local in [false, true] {
                    let marker = Marker {
                        pid: Pid::new(i32::MAX).unwrap(),
                        system: System { os, machine: part, boot: part, namespace: part },
                        identity: Identity { start: part, unique: part },
                        witness: part.map(|part| Witness { file: part, offset: part, local }),
                    };
                    let text = marker.to_string();
                    assert!(text.len() <= 256 && text.ends_with(char::is_alphabetic), "{text}");
                    assert_eq!(text.parse(), Ok(marker));
                }
            }
        }
    }

    #[test]
    fn fields_stand_in_the_documented_order() {
        assert_eq!(sample().to_string(), sealed("hpA.a.bajc.lkedlheaa.h.b.c.d...."));
    }

    #[test]
    fn any_cut_changed_or_added_character_is_noticed() {
        let text = sample().to_string();
        for at in 0..=text.len() {
            let (head, tail) = text.split_at(at);
            let rest = tail.get(1..).unwrap_or("");
            let mut damaged = vec![head.to_owned(), tail.to_owned(), format!("{head}{rest}")];
            for letter in ('!'..='~').chain(['é']) {
                damaged.extend([tail, rest].map(|end| format!("{head}{letter}{end}")));
            }
            for damaged in damaged.iter().filter(|damaged| **damaged != text) {
                assert_eq!(damaged.parse::<Marker>(), Err(BadMarker), "{damaged}");
            }
        }
    }

    #[test]
    fn a_good_checksum_does_not_excuse_bad_content() {
        assert!(sealed("hpA.a.b.b.b.b.b.b.b.b.b.").parse::<Marker>().is_ok());
        for body in [
            "hpB.a.b.b.b.b.b.b.b.b.b.",
            "hpA.d.b.b.b.b.b.b.b.b.b.",
            "hpA.a.a.b.b.b.b.b.b.b.b.",
            "hpA.a.b.q.b.b.b.b.b.b.b.",
            "hpA.a.b.baaaaaaaaaaaaaaaa.b.b.b.b.b.b.b.",
            "hpA.a.b.b.b.b.b.b.b.b.c.",
            "hpA.a.b.b.b.b.b.b..b.b.",
            "hpA.a.b.b.b.b.b.b.b.b.",
            "hpA.a.b.b.b.b.b.b.b.b.b.b.",
        ] {
            assert_eq!(sealed(body).parse::<Marker>(), Err(BadMarker), "{body}");
        }
    }
}
