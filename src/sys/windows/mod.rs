//! Windows: an open handle pins a process and its PID, and is what we wait on.

mod access;
mod cmdline;
mod console;
mod cygwin;
mod environment;
mod exit;
pub mod footprint;
mod front;
mod handle;
mod job;
mod lock_file;
mod memory;
mod parent;
mod pipe;
mod plain_pipes;
mod poller;
mod raw;
mod snapshot;
mod streams;
mod waiting;

use std::io::Result;
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, UNIX_EPOCH};

pub use super::non_linux::*;
pub use cmdline::cmdline;
pub use console::{console_processes, is_alone_on_console, leave_console, others_on_console};
pub use console::{hear_ctrl_c, on_console_signal, send_break, send_to_console};
pub use cygwin::is_cygwin;
pub use environment::variable;
pub use exit::{at_exit, exit_now};
pub use front::*;
pub use handle::{BREAK, CONT, Handle, INT, KILL, STOP, TERM, is_console_host};
pub use handle::{priority_class, resume, resume_process, signal_number, status};
pub use job::Job;
pub use lock_file::{LockFile, keeps_others_from_deleting, let_everyone_read, outwait_readers};
pub use parent::{parent, parent_or_launcher};
pub use pipe::{Listener, Stream};
pub use plain_pipes::{Lookout, Recipient, copy_handle, is_readable};
pub use poller::{Poller, Registration};
pub(super) use snapshot::live_processes;
pub use snapshot::{all_pids, name};
pub use streams::{
    pass_down, release_stderr, release_streams, stderr_kind, stdin_kind,
    stop_streams_being_inherited,
};
pub use streams::{survive_closed_streams, take_pipe, write_stderr};
pub use waiting::{Bell, await_any};
pub use windows_sys::Win32::Foundation::{ERROR_BAD_ARGUMENTS, ERROR_FILE_NOT_FOUND};
pub use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, CREATE_SUSPENDED, DETACHED_PROCESS,
};

use super::PerProcess;
use crate::model::facts::{Feature, INITIAL_NAMESPACE, Os, Sighting, System, digest};
use crate::model::pid::Pid;

/// Ctrl+C is handled on another thread, and ends no wait.
pub const SIGNAL_SLICE: Option<Duration> = Some(Duration::from_millis(100));

pub fn system() -> Result<System> {
    static SYSTEM: PerProcess<System> = PerProcess::new();
    let read = || {
        // PID 4 is the kernel's own process. Its creation time is written once in a boot, whereas
        // the boot time that Windows reports moves with the clock. Not every user may open it.
        let kernel = snapshot::find(Pid::new(4).expect("4 is positive"))?;
        let boot = kernel.and_then(|kernel| kernel.start);
        Ok(System {
            os: Os::Windows,
            machine: raw::machine_guid()?.map(|guid| digest(&guid)),
            boot: boot.map(|start| digest(&start.to_le_bytes())),
            namespace: Some(INITIAL_NAMESPACE),
        })
    };
    SYSTEM.get_or_try(read).copied()
}

pub fn features() -> Vec<Feature> {
    let own = Handle::open(Pid::current()).ok().and_then(Sighting::live);
    let numbers = Feature {
        name: "unique_numbers",
        available: own.is_some_and(|own| matches!(own.unique(), Ok(Some(_)))),
        without: "a step back of the clock can make a parent look younger than its child",
    };
    id_features().into_iter().chain([numbers]).collect()
}

/// A suspended thread runs none of its own code again, so there is nothing to wait for.
pub fn has_stopped(_pid: Pid) -> Result<bool> {
    Ok(true)
}

/// A process group has no part in ending a tree here.
pub fn own_group() -> Option<Pid> {
    None
}

/// Windows says whether a debugger is attached, but not which process it is.
pub fn tracer() -> Result<Option<Pid>> {
    Ok(None)
}

/// Creation times are taken from the wall clock.
pub fn start_clock() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |now| now.as_nanos() as u64)
}

/// Windows has no HUP to ignore.
pub fn is_under_nohup() -> bool {
    false
}

pub fn fork_count() -> u64 {
    0
}

pub fn start_thread(
    builder: Builder,
    work: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>> {
    builder.spawn(work)
}

pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    work()
}
