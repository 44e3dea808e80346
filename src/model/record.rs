//! Values as they come from a record on disk, an argument or the environment.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use crate::model::marker::Marker;
use crate::model::number;
use crate::model::pid::Pid;

/// Longer text is refused unread.
pub const LONGEST_TEXT: usize = 4096;

/// A PID, marker or start time before it is interpreted. An `f64` holds each such number exactly.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Missing,
    Number(f64),
    Text(Cow<'a, str>),
    /// Of a type that holds neither a PID nor a marker.
    Other,
}

/// What a record says about a process, besides its PID.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Record {
    Nothing,
    Marker(Marker),
    Number(f64),
    Bad,
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl Value<'_> {
    /// The text, less the white space around it and the byte order mark that Windows tools write.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) if text.len() <= LONGEST_TEXT => {
                Some(text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'))
            }
            _ => None,
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::Missing || self.text() == Some("")
    }

    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(*number),
            _ => self.text()?.parse().ok(),
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        Pid::new(self.number().filter(|number| number.fract() == 0.0)? as i64)
    }

    pub fn marker(&self) -> Option<Marker> {
        self.text()?.parse().ok()
    }

    pub fn record(&self) -> Record {
        if let Some(marker) = self.marker() {
            return Record::Marker(marker);
        }
        match self.number() {
            Some(0.0) => Record::Nothing,
            Some(number) if number::may_be_a_start(number) => Record::Number(number),
            _ if self.is_empty() => Record::Nothing,
            _ => Record::Bad,
        }
    }
}

/// `None` for a negative number or NaN. Infinity is a time that never passes.
pub fn seconds(value: f64) -> Option<Duration> {
    (value >= 0.0).then(|| Duration::try_from_secs_f64(value.abs()).unwrap_or(Duration::MAX))
}

/// For a message that echoes a value: at most about `limit` characters, with the middle left out.
pub fn shortened(text: impl Display, limit: usize) -> String {
    let text = text.to_string();
    let head = text.char_indices().nth(limit / 2);
    match head.zip(text.char_indices().nth_back(limit / 2)) {
        Some(((head, _), (tail, _))) if head < tail => {
            format!("{}...{}", &text[..head], &text[tail..])
        }
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::marker::tests::sample;

    #[test]
    fn long_text_loses_its_middle() {
        for (text, short) in [("", ""), ("abcde", "abcde"), ("☃☃cdefg☃☃", "☃☃...g☃☃")]
        {
            assert_eq!(shortened(text, 4), short);
        }
    }

    #[test]
    fn pids() {
        for text in ["7", " 7\r\n", "7.0", "+7", "007", "\u{feff}7\u{a0}"] {
            assert_eq!(Value::from(text).pid(), Pid::new(7), "{text:?}");
        }
        for text in ["", "0", "-1", "7.5", "7 8", "0x7", "nan", "inf", "2147483648", "4294967301"] {
            assert_eq!(Value::from(text).pid(), None, "{text:?}");
        }
        assert_eq!(Value::Number(7.0).pid(), Pid::new(7));
        assert_eq!(Value::Missing.pid().or(Value::Other.pid()), None);
    }

    #[test]
    fn records() {
        let padded = |width: usize| Value::Text(format!("{:width$}", sample().to_string()).into());
        for (value, record) in [
            (Value::Missing, Record::Nothing),
            (" \n".into(), Record::Nothing),
            ("0.0".into(), Record::Nothing),
            (Value::Number(-0.0), Record::Nothing),
            (" 5000 ".into(), Record::Number(5000.0)),
            (Value::Number(1783705305.82), Record::Number(1783705305.82)),
            (padded(4096), Record::Marker(sample())),
            (padded(4097), Record::Bad),
            (Value::Number(-5.0), Record::Bad),
            ("nan".into(), Record::Bad),
            ("null".into(), Record::Bad),
            (Value::Other, Record::Bad),
        ] {
            assert_eq!(value.record(), record, "{value:?}");
        }
    }
}
