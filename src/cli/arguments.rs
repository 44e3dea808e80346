//! Sorting the words of a command line into options and operands.
//!
//! Only a word that begins with `--` is an option. A record's PID or marker may be `-1`, or
//! anything else, and must get a verdict.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::time::Duration;

use crate::model::record::Value;
use crate::process::wait::seconds;
use crate::supervise::DEFAULT_GRACE;

/// Options that take no value.
const FLAGS: [&str; 2] = ["--json", "--help"];

#[derive(Default)]
pub struct Arguments {
    options: Vec<(String, OsString)>,
    pub operands: Vec<OsString>,
}

pub fn value(word: &OsStr) -> Value<'_> {
    Value::Text(word.to_string_lossy())
}

impl Arguments {
    /// With `command`, the first operand begins a command whose own options are left alone.
    pub fn parse(words: &[OsString], known: &[&str], command: bool) -> Result<Self, String> {
        let mut parsed = Self::default();
        let mut words = words.iter().cloned();
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            let text = if text == "-h" { Cow::from("--help") } else { text };
            if text == "--" {
                break;
            }
            if !text.starts_with("--") {
                parsed.operands.push(word);
                if command {
                    break;
                }
                continue;
            }
            let (name, attached) =
                text.split_once('=').map_or((&*text, None), |(a, b)| (a, Some(b)));
            let value = match attached {
                _ if name != "--help" && !known.contains(&name) => {
                    return Err(format!("unknown option {name}"));
                }
                None if FLAGS.contains(&name) => OsString::new(),
                Some(_) if FLAGS.contains(&name) => return Err(format!("{name} takes no value")),
                Some(_) if word.to_str().is_none() => {
                    return Err(format!("give {name} a value that is not UTF-8 as the next word"));
                }
                Some(value) => value.into(),
                None => words
                    .next()
                    .filter(|next| next != "--")
                    .ok_or(format!("{name} needs a value"))?,
            };
            parsed.options.push((name.into(), value));
        }
        parsed.operands.extend(words);
        Ok(parsed)
    }

    /// The last value given.
    pub fn option(&self, name: &str) -> Option<&OsStr> {
        self.options.iter().rfind(|(given, _)| given == name).map(|(_, value)| &**value)
    }

    pub fn value(&self, name: &str) -> Value<'_> {
        self.option(name).map_or(Value::Missing, value)
    }

    pub fn seconds(&self, name: &str) -> Result<Option<Duration>, String> {
        let read = |word| {
            let time = value(word).number().and_then(seconds);
            time.ok_or(format!("{name} must be a number of seconds, 0 or more, not {word:?}"))
        };
        self.option(name).map(read).transpose()
    }

    pub fn grace(&self) -> Result<Duration, String> {
        Ok(self.seconds("--grace")?.unwrap_or(DEFAULT_GRACE))
    }

    pub fn exactly<const N: usize>(&self, names: [&str; N]) -> Result<[Value<'_>; N], String> {
        if let Some(extra) = self.operands.get(N) {
            return Err(format!("unexpected argument {extra:?}"));
        }
        if let Some(name) = names.get(self.operands.len()) {
            return Err(format!("{name} is missing"));
        }
        Ok(std::array::from_fn(|at| value(&self.operands[at])))
    }
}
