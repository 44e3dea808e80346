//! Finding a program and starting it.

use std::env;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use crate::model::marker::Marker;
use crate::model::message::Step;
use crate::model::outcome::Ending;
use crate::model::pid::Pid;
use crate::model::supervisor::{Leftovers, Scope};
use crate::process::identity::child_marker;
use crate::supervise::plan::Plan;
use crate::supervise::start::Failure;
use crate::sys::{self, Job};

/// The extensions that need no file association to be run, and the default of `PATHEXT`.
const RUNNABLE: &str = ".COM;.EXE;.BAT;.CMD";

/// Starts the command in a new job.
pub fn start(plan: &Plan, has_own_group: bool) -> Result<(Job, Child, Marker), Failure> {
    let group = if has_own_group { sys::CREATE_NEW_PROCESS_GROUP } else { 0 };
    let program = plan.executable.as_ref().unwrap_or(&plan.command[0]);
    let prepare = |command: &mut Command| {
        for word in &plan.command[1..] {
            // `Popen` gives `--executable` with a command line that its caller has already quoted.
            if plan.executable.is_some() {
                command.raw_arg(word)
            } else {
                command.arg(word)
            };
        }
    };
    // Under Cygwin every program would break away and count as a daemon, so no timeout would end it.
    let may_break_away = |child: &Child| {
        plan.scope != Scope::Tree
            || (plan.rules.leftovers == Leftovers::Auto && !sys::is_cygwin(child))
    };
    spawn_in_job(program, group, prepare, may_break_away).map_err(|Failure(step, error)| {
        let needs_code = plan.channel.is_some() && step == Step::Exec;
        Failure(step, if needs_code { with_code(error) } else { error })
    })
}

/// The child starts suspended, so that it is identified and in the job before it does anything.
pub fn spawn_in_job(
    program: &OsStr,
    flags: u32,
    prepare: impl Fn(&mut Command),
    may_break_away: impl Fn(&Child) -> bool,
) -> Result<(Job, Child, Marker), Failure> {
    let spawned = spawn(program, flags | sys::CREATE_SUSPENDED, prepare);
    let mut child = spawned.map_err(|error| Failure(Step::Exec, error))?;
    match enclose_and_resume(&child, may_break_away(&child)) {
        Ok((job, marker)) => Ok((job, child, marker)),
        Err(error) => {
            // Outside the job, nothing else would end the suspended child.
            let _ = child.kill();
            Err(error.into())
        }
    }
}

fn enclose_and_resume(child: &Child, may_break_away: bool) -> io::Result<(Job, Marker)> {
    let job = Job::new(may_break_away)?;
    job.add(child)?;
    let marker = child_marker(Pid::new(child.id()).expect("a child has a PID"))?;
    sys::resume_process(child)?;
    Ok((job, marker))
}

/// Call it once the child has its own copies. Each pipe then reaches its EOF, and each file and
/// folder can be deleted, when the command lets go of it.
pub fn release_inherited(plan: &Plan) {
    sys::release_streams();
    // The `cleanup` will run in our folder, and write to our stderr.
    if plan.rules.has_cleanup {
        return;
    }
    let _ = env::set_current_dir("/");
    if plan.is_quiet {
        sys::release_stderr();
    }
}

/// `None` while the child runs.
pub fn ending(child: &mut Child) -> Option<Ending> {
    child.try_wait().ok()??.code().map(Ending::Exited)
}

/// `Popen` is told only a Windows error code, which the errors of `Command`'s own checks lack.
fn with_code(error: io::Error) -> io::Error {
    let code = match error.kind() {
        ErrorKind::NotFound => sys::ERROR_FILE_NOT_FOUND,
        _ => sys::ERROR_BAD_ARGUMENTS,
    };
    io::Error::from_raw_os_error(error.raw_os_error().unwrap_or(code as i32))
}

/// `Command` looks only for an `.exe`, so the other extensions are tried if that fails. It quotes a
/// batch file's arguments for `cmd.exe`, and refuses those that no quoting keeps as text.
pub fn spawn(program: &OsStr, flags: u32, prepare: impl Fn(&mut Command)) -> io::Result<Child> {
    // If we have no console, a child that is not detached too would get a new one, with a window.
    let detached = if sys::console_processes().is_empty() { sys::DETACHED_PROCESS } else { 0 };
    let attempt = |program: &OsStr| {
        let mut command = Command::new(program);
        prepare(command.creation_flags(flags | detached | sys::priority_class()));
        command.spawn()
    };
    attempt(program).or_else(|error| search(program).map_or(Err(error), |it| attempt(it.as_ref())))
}

/// Looks for `program` with each extension in `PATHEXT`: along `PATH`, if it is a bare name.
fn search(program: &OsStr) -> Option<PathBuf> {
    let listed = env::var("PATHEXT").unwrap_or_else(|_| RUNNABLE.into());
    let is_runnable = |it: &&str| RUNNABLE.split(';').any(|known| known.eq_ignore_ascii_case(it));
    let names =
        listed.split(';').filter(is_runnable).map(|it| [program, it.as_ref()].join("".as_ref()));
    let names = Vec::from_iter(names);
    let folders = if Path::new(program).file_name() == Some(program) {
        // An empty entry would mean the current folder, which `Command` does not search either.
        env::split_paths(&env::var_os("PATH")?).filter(|it| it != Path::new("")).collect()
    } else {
        vec![PathBuf::new()]
    };
    folders.iter().flat_map(|it| names.iter().map(|name| it.join(name))).find(|it| it.is_file())
}
