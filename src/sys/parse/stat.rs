//! The few fields of `/proc/PID/task/TID/stat` that we use.
//!
//! procfs reads the file for the whole process, which slows down with its threads, and parses all
//! 52 fields, which costs half as much again as the read.

use std::str::FromStr;

use crate::model::facts::KEEPER_NAME;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub state: u8,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub threads: u32,
    /// The start, with the reader's time-namespace offset.
    pub ticks: u64,
    /// It has an address space into which no program has been loaded yet.
    pub in_exec: bool,
    /// -1 for a thread other than the main one, except on gVisor, which gives 0.
    pub exit_signal: i32,
    pub may_be_keeper: bool,
}

impl Stat {
    /// A zombie with threads is a live process whose main thread has ended.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, b'Z' | b'X' | b'x') && self.threads <= 1
    }

    pub fn is_thread(&self) -> bool {
        self.exit_signal == -1
    }
}

fn number<T: FromStr>(field: Option<&[u8]>) -> Option<T> {
    str::from_utf8(field?).ok()?.parse().ok()
}

pub fn parse(text: &[u8]) -> Option<Stat> {
    // The name may hold any byte, but no later field holds a parenthesis.
    let name_end = text.iter().rposition(|byte| *byte == b')')?;
    let mut fields = text[name_end..].split(|byte| *byte == b' ');
    let name_start = text[..name_end].iter().position(|byte| *byte == b'(')? + 1;
    Some(Stat {
        state: *fields.nth(1)?.first()?,
        parent: number(fields.next())?,
        group: number(fields.next())?,
        session: number(fields.next())?,
        threads: number(fields.nth(13))?,
        ticks: number(fields.nth(1))?,
        // Fields 23 and 26: the size of its memory, and the address of its code.
        in_exec: (fields.next()? != b"0") & (fields.nth(2)? == b"0"),
        exit_signal: number(fields.nth(11))?,
        may_be_keeper: &text[name_start..name_end] == KEEPER_NAME.as_bytes(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each field holds its own number in proc(5).
    fn line(name: &[u8]) -> Vec<u8> {
        let fields: String = (4..=52).map(|field| format!(" {field}")).collect();
        [b"1 (", name, b") S", fields.as_bytes(), b"\n"].concat()
    }

    #[test]
    fn any_name_leaves_the_fields_in_place() {
        let stat = Stat {
            state: b'S',
            parent: 4,
            group: 5,
            session: 6,
            threads: 20,
            ticks: 22,
            in_exec: false,
            exit_signal: 38,
            may_be_keeper: false,
        };
        assert_eq!(parse(&line(b"procid-keeper")), Some(Stat { may_be_keeper: true, ..stat }));
        for name in [&b""[..], b"npm exec", b") Z 1 (", b"a\nb", b"\xff"] {
            assert_eq!(parse(&line(name)), Some(stat));
        }
        assert_eq!(parse(&line(b"cut")[..60]), None);
        assert_eq!(parse(b""), None);
    }

    #[test]
    fn an_exec_is_under_way_while_there_is_memory_but_no_code() {
        let text = String::from_utf8(line(b"x")).unwrap().replace(" 26 ", " 0 ");
        assert!(parse(text.as_bytes()).unwrap().in_exec);
        assert!(!parse(text.replace(" 23 ", " 0 ").as_bytes()).unwrap().in_exec);
    }

    #[test]
    fn zombies_and_threads() {
        let stat = parse(&line(b"x")).unwrap();
        for (state, threads, ended) in
            [(b'S', 1, false), (b'Z', 2, false), (b'Z', 1, true), (b'X', 0, true)]
        {
            assert_eq!(Stat { state, threads, ..stat }.has_ended(), ended);
        }
        assert!(!Stat { exit_signal: 1, ..stat }.is_thread());
        assert!(Stat { exit_signal: -1, ..stat }.is_thread());
    }
}
