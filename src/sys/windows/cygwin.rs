//! Recognising the programs of Cygwin, and of its offshoots MSYS2 and Git Bash.

use std::path::Path;
use std::process::Child;

use super::raw;

const RUNTIMES: [&str; 2] = ["cygwin1.dll", "msys-2.0.dll"];

/// Such a program starts every other with `CREATE_BREAKAWAY_FROM_JOB` if its job allows that (Cygwin's
/// `spawn.cc`). It lies beside its runtime. Git's `bin\bash.exe` only starts `usr\bin\bash.exe`.
pub fn is_cygwin(child: &Child) -> bool {
    let has_runtime = |program: &Path| {
        program.is_file() && RUNTIMES.iter().any(|name| program.with_file_name(name).is_file())
    };
    let Ok(program) = raw::image(child) else { return false };
    let launched = || Some(program.parent()?.parent()?.join(r"usr\bin").join(program.file_name()?));
    has_runtime(&program) || launched().is_some_and(|it| has_runtime(&it))
}
