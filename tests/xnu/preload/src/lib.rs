//! Keeps `p_puniqueid` for the model of xnu, since Linux forgets an orphan's parent. `LD_PRELOAD`
//! puts this into every process, which then notes its own parent.
//!
//! `pinsertchild` sets the number at a fork and again at each exec, and `proc_reparentlocked` leaves
//! it alone. So an orphan remembers its parent until it calls exec.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use libc::Process;

/// Read before a fork, because the parent may have ended by the time that its child runs.
static FORKER: AtomicU64 = AtomicU64::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = after_exec;

fn this_process() -> Option<Process> {
    Process::find(std::process::id() as i32).ok()
}

extern "C" fn after_exec() {
    this_process().and_then(|this| this.note_parent(this.present_parent().ok()?));
    unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };
}

extern "C" fn before_fork() {
    FORKER.store(this_process().and_then(|this| this.unique().ok()).unwrap_or(0), SeqCst);
}

extern "C" fn in_child() {
    this_process().and_then(|this| this.note_parent(FORKER.load(SeqCst)));
}
