//! The reply to `sysctl(KERN_PROCARGS2)`: argc, the program's path, padding, argv, the environment.

/// `exec_extract_strings` pads the path to the size of a pointer.
const ALIGNMENT: usize = 8;

/// The arguments, or `None` if the reply does not hold them all.
pub fn parse(reply: &[u8]) -> Option<Vec<&[u8]>> {
    let (count, mut strings) = strings(reply)?;
    (0..count).map(|_| strings.next()).collect()
}

/// The value of a variable in the environment.
pub fn variable<'a>(reply: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (count, strings) = strings(reply)?;
    strings.skip(count).find_map(|entry| entry.strip_prefix(name)?.strip_prefix(b"="))
}

/// argc, and each whole string from `argv[0]` on.
fn strings(reply: &[u8]) -> Option<(usize, impl Iterator<Item = &[u8]>)> {
    let (count, strings) = reply.split_first_chunk()?;
    let count = usize::try_from(i32::from_le_bytes(*count)).ok()?;
    let path_length = strings.iter().position(|&byte| byte == 0)?;
    // Skipping every NUL, as `ps` does, would lose an empty argv[0] and read into the environment.
    let argv = strings.get((path_length + 1).next_multiple_of(ALIGNMENT)..)?;
    Some((count, argv.split_inclusive(|&byte| byte == 0).map_while(|it| it.strip_suffix(b"\0"))))
}

#[cfg(test)]
mod tests {
    use super::{parse, variable};

    fn reply(count: i32, strings: &[u8]) -> Vec<u8> {
        [&count.to_le_bytes(), strings].concat()
    }

    #[test]
    fn arguments_are_read_exactly() {
        let cases: [(&[u8], &[&[u8]]); 6] = [
            (b"/bin/ls\0ls\0-l\0HOME=/\0", &[b"ls", b"-l"]),
            (b"/bin/cat\0\0\0\0\0\0\0\0cat\0", &[b"cat"]),
            (b"/a\0\0\0\0\0\0\0x\0KEY=secret\0", &[b"", b"x"]),
            (b"/bin/ls\0ls\0\0\0KEY=secret\0", &[b"ls", b"", b""]),
            (b"/bin/ls\0\xff a\n\0", &[b"\xff a\n"]),
            (b"/bin/ls\0KEY=secret\0", &[]),
        ];
        for (strings, arguments) in cases {
            let reply = reply(arguments.len().try_into().unwrap(), strings);
            assert_eq!(parse(&reply).unwrap(), arguments);
        }
    }

    #[test]
    fn a_variable_is_found_by_its_whole_name_and_never_among_the_arguments() {
        let reply = reply(2, b"/bin/ls\0ls\0A=argument\0AB=1\0A=2=3\0B=\0\0\0CUT=4");
        for (name, value) in [("A", Some("2=3")), ("B", Some("")), ("C", None), ("CUT", None)] {
            assert_eq!(variable(&reply, name.as_bytes()), value.map(str::as_bytes), "{name}");
        }
    }

    #[test]
    fn a_cut_reply_is_refused() {
        let whole = reply(2, b"/bin/cat\0\0\0\0\0\0\0\0cat\0file\0");
        assert!(parse(&whole).is_some());
        for length in 0..whole.len() {
            assert_eq!(parse(&whole[..length]), None, "{length}");
        }
    }

    #[test]
    fn an_impossible_count_is_refused() {
        for count in [-1, 2, i32::MAX] {
            assert_eq!(parse(&reply(count, b"/bin/ls\0ls\0")), None);
        }
    }
}
