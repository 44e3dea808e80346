//! Sorting the words of a command line into options and operands.
//!
//! Only a word that begins with `--` is an option. A record's PID or marker may be `-1`, or
//! anything else, and must get a verdict.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::time::Duration;

use crate::model::record::{Value, seconds};
use crate::model::size;

/// Options that take no value.
const FLAGS: &[&str] = &[
    "--json",
    "--launcher",
    "--help",
    "--no-owner",
    "--spare-detached",
    "--alone",
    "--session",
    "--quiet",
    "--inherits-stdin",
];

/// The option whose value is a list of words.
pub const CLEANUP: &str = "--cleanup";
/// Names another word than `;` to end that list, for a list that holds a `;`.
pub const CLEANUP_END: &str = "--cleanup-end";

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
                _ if name == CLEANUP => {
                    parsed.read_cleanup(attached.is_some(), &mut words)?;
                    continue;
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

    /// Each word of the list becomes one value of the option.
    fn read_cleanup(
        &mut self,
        attached: bool,
        words: &mut impl Iterator<Item = OsString>,
    ) -> Result<(), String> {
        let end = self.option(CLEANUP_END).unwrap_or(OsStr::new(";")).to_owned();
        let usage = || format!("give {CLEANUP} once, with a command and then {end:?} as words");
        if attached || self.has(CLEANUP) {
            return Err(usage());
        }
        loop {
            match words.next().ok_or_else(usage)? {
                word if word != end => self.options.push((CLEANUP.into(), word)),
                _ => return if self.has(CLEANUP) { Ok(()) } else { Err(usage()) },
            }
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.option(name).is_some()
    }

    /// Every value that was given for the option, in order.
    pub fn all(&self, name: &str) -> impl DoubleEndedIterator<Item = &OsStr> {
        self.options.iter().filter(move |(given, _)| given == name).map(|(_, value)| &**value)
    }

    /// The last value that was given for the option.
    pub fn option(&self, name: &str) -> Option<&OsStr> {
        self.all(name).next_back()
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

    /// In bytes.
    pub fn size(&self, name: &str) -> Result<Option<u64>, String> {
        let Some(word) = self.option(name) else { return Ok(None) };
        let bytes = size::parse(&word.to_string_lossy());
        bytes.map(Some).map_err(|problem| format!("{name} {problem}"))
    }

    /// The meaning of the option's value, which is one of the names in `choices`, in any case.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
        let read = |word: &OsStr| {
            let text = word.to_string_lossy();
            let found = choices.iter().find(|(choice, _)| text.trim().eq_ignore_ascii_case(choice));
            let names = Vec::from_iter(choices.iter().map(|(choice, _)| *choice)).join(" or ");
            found.map(|it| it.1).ok_or(format!("{name} must be {names}, not {:.80?}", text))
        };
        self.option(name).map(read).transpose()
    }

    /// The operands, which must be as many as their `names`.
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
