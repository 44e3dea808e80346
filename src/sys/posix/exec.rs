//! Replacing a child of the supervisor with a command.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, CString, OsStr, OsString, c_char};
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

const SHELL: &CStr = if cfg!(target_os = "android") { c"/system/bin/sh" } else { c"/bin/sh" };

/// A command that is ready for its exec, which then allocates nothing.
///
/// The search is our own, since musl's `execvp` runs no script that lacks `#!`.
pub struct Program {
    _words: Vec<CString>,
    /// `SHELL`, then pointers into `_words`, then a null. The command's own `argv` starts at 1.
    argv: Vec<Cell<*const c_char>>,
    /// The files to try in turn.
    paths: Vec<CString>,
    is_like_subprocess: bool,
}

impl Program {
    /// It is run as a shell would: a file that is no executable format is taken for a shell script.
    /// With `executable`, it is run as Python's `subprocess` would, with the same search and the
    /// same choice of error.
    pub fn new(command: &[OsString], executable: Option<&OsStr>) -> io::Result<Self> {
        let words: Vec<_> = command.iter().map(c_string).collect::<Result<_, _>>()?;
        let mut argv = vec![Cell::new(SHELL.as_ptr())];
        argv.extend(words.iter().map(|word| Cell::new(word.as_ptr())));
        argv.push(Cell::new(ptr::null()));

        let is_like_subprocess = executable.is_some();
        let name = executable.unwrap_or(&command[0]);
        let mut paths = Vec::new();
        if name.as_bytes().contains(&b'/') || (name.is_empty() && !is_like_subprocess) {
            paths.push(c_string(name)?);
        } else {
            let folders = env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
            for folder in env::split_paths(&folders) {
                paths.push(c_string(folder.join(name))?);
            }
        }
        Ok(Self { _words: words, argv, paths, is_like_subprocess })
    }

    /// The bytes of stack that `exec`, and what prepares for it, may need. With twice as many, the
    /// allocator takes a further block, and a keeper grows by a tenth.
    pub fn stack_size(&self) -> usize {
        32 * 1024
    }

    /// Returns only if it fails.
    pub fn exec(&self) -> io::Error {
        let mut chosen = Errno::ENOENT;
        for path in &self.paths {
            let error = execv(path, &self.argv[1..]);
            if error == Errno::ENOEXEC && !self.is_like_subprocess {
                self.argv[1].set(path.as_ptr());
                return execv(SHELL, &self.argv).into();
            }
            if matches!(chosen, Errno::ENOENT | Errno::ENOTDIR) {
                chosen = error;
            }
        }
        chosen.into()
    }
}

fn execv(path: &CStr, argv: &[Cell<*const c_char>]) -> Errno {
    // SAFETY: a `Cell` has the layout of its value. Each string ends in a NUL, and `argv` in a null.
    unsafe { libc::execv(path.as_ptr(), argv.as_ptr().cast()) };
    Errno::last()
}
