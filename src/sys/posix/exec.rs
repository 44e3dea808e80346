//! Replacing a child of the supervisor with a command.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::{env, io, ptr};

use nix::errno::Errno;

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}

/// Adds to the environment that commands inherit. Only for the executable, which has one thread.
pub fn set_variable(name: &str, value: &str) {
    // SAFETY: with one thread, nothing reads the environment meanwhile.
    unsafe { env::set_var(name, value) };
}

/// A command that is ready for its exec, which then allocates nothing.
pub struct Program {
    words: Vec<CString>,
    /// Points into `words`, and ends with a null.
    argv: Vec<*const c_char>,
    /// The files to try in turn. `None` leaves the search to the C library.
    paths: Option<Vec<CString>>,
}

impl Program {
    /// It is run as a shell would: a file that is no executable format is taken for a shell script.
    /// With `executable`, it is run as Python's `subprocess` would, with the same search and the
    /// same choice of error.
    pub fn new(command: &[OsString], executable: Option<&OsStr>) -> io::Result<Self> {
        let words: Vec<_> = command.iter().map(c_string).collect::<Result<_, _>>()?;
        let argv = words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
        let search = |name: &OsStr| {
            let path = match name.as_bytes().contains(&b'/') {
                true => OsString::new(),
                false => env::var_os("PATH").unwrap_or("/bin:/usr/bin".into()),
            };
            env::split_paths(&path).map(|folder| c_string(folder.join(name))).collect()
        };
        Ok(Self { words, argv, paths: executable.map(search).transpose()? })
    }

    /// The bytes of stack that `exec` may need. For a shell script, `execvp` copies `argv` there.
    pub fn stack_size(&self) -> usize {
        64 * 1024 + size_of_val(self.argv.as_slice())
    }

    /// Returns only if it fails.
    pub fn exec(&self) -> io::Error {
        let Some(paths) = &self.paths else {
            // SAFETY: each string ends in a NUL, and `argv` in a null.
            unsafe { libc::execvp(self.words[0].as_ptr(), self.argv.as_ptr()) };
            return io::Error::last_os_error();
        };
        let mut chosen = Errno::ENOENT;
        for path in paths {
            // SAFETY: as above.
            unsafe { libc::execv(path.as_ptr(), self.argv.as_ptr()) };
            if matches!(chosen, Errno::ENOENT | Errno::ENOTDIR) {
                chosen = Errno::last();
            }
        }
        chosen.into()
    }
}
