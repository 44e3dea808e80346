//! Replacing a child of the supervisor with a command.
#![allow(unsafe_code)]

use std::convert::Infallible;
use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::unistd::{execv, execvp};

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}

/// Adds to the environment that commands inherit. Only for the executable, which has one thread.
pub fn set_variable(name: &str, value: &str) {
    // SAFETY: with one thread, nothing reads the environment meanwhile.
    unsafe { env::set_var(name, value) };
}

/// As a shell does it: a file that is no executable format is taken for a shell script.
pub fn exec(argv: &[OsString]) -> io::Result<Infallible> {
    let argv: Vec<_> = argv.iter().map(c_string).collect::<Result<_, _>>()?;
    Ok(execvp(&argv[0], &argv)?)
}

/// As Python's `subprocess` does it, with the same search and the same choice of error.
pub fn exec_as_subprocess(program: &OsStr, argv: &[OsString]) -> io::Result<Infallible> {
    let argv: Vec<_> = argv.iter().map(c_string).collect::<Result<_, _>>()?;
    let path = match program.as_bytes().contains(&b'/') {
        true => OsString::new(),
        false => env::var_os("PATH").unwrap_or("/bin:/usr/bin".into()),
    };
    let mut chosen = Errno::ENOENT;
    for folder in env::split_paths(&path) {
        let Err(error) = execv(&c_string(folder.join(program))?, &argv);
        if matches!(chosen, Errno::ENOENT | Errno::ENOTDIR) {
            chosen = error;
        }
    }
    Err(chosen.into())
}
