//! Reading a PID file that another program wrote, which has no marker beside it.

use std::time::Duration;

use crate::model::pid::Pid;
use crate::model::record::Value;

/// The PID on the first line. Further lines, such as PostgreSQL's, are ignored.
pub fn first_pid(file: &[u8]) -> Option<Pid> {
    // Without these two characters, PowerShell's UTF-16 reads as ASCII.
    let text = String::from_utf8_lossy(file).replace(['\0', char::REPLACEMENT_CHARACTER], "");
    text.split(['\n', '\r']).map(Value::from).find(|line| !line.is_empty())?.pid()
}

/// Whether a process of that age was there when the file was last written. Both `modified` and
/// `now` count from the Unix epoch.
pub fn may_have_written(process_age: Duration, modified: Duration, now: Duration) -> bool {
    // A file's time lags by a few clock ticks, and FAT and HFS+ round it to whole seconds.
    let lag = Duration::from_millis(if modified.subsec_nanos() == 0 { 2000 } else { 30 });
    process_age.saturating_add(lag) >= now.saturating_sub(modified)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_decides() {
        for file in [
            &b"42"[..],
            b"42\r\n",
            b"\xef\xbb\xbf42\n",
            b"        42\n",
            b"\n42\n",
            b"42\n/var/lib/postgresql\n1783705305\n",
            b"\xff\xfe4\x002\x00\r\x00\n\x00",
        ] {
            assert_eq!(first_pid(file), Pid::new(42), "{file:?}");
        }
        for file in [&b""[..], b"\0\0", b"-42\n", b"0\n", b"pid\n42\n", b"{\"pid\": 42}", b"4 2"] {
            assert_eq!(first_pid(file), None, "{file:?}");
        }
    }

    #[test]
    fn a_process_that_is_younger_than_the_file_did_not_write_it() {
        let ms = Duration::from_millis;
        for (age, modified, expected) in [
            (5000, 95_500, true),
            (4490, 95_500, true),
            (4400, 95_500, false),
            (3500, 95_000, true),
            (2500, 95_000, false),
            (0, 200_500, true),
        ] {
            assert_eq!(may_have_written(ms(age), ms(modified), ms(100_000)), expected, "{age}");
        }
    }
}
