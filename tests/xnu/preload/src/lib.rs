//! Keeps `p_puniqueid` and `p_orig_ppidversion` for the model of xnu, since Linux forgets an orphan's
//! parent. `LD_PRELOAD` puts this into every process, which then notes its own parent.
//!
//! `pinsertchild` sets the unique number at a fork and again at each exec, and `proc_reparentlocked`
//! leaves it alone. So an orphan remembers it until it calls exec. `forkproc` sets the version for good.

use std::cell::Cell;

use libc::{Parent, Process};

thread_local! {
    /// Read before a fork, because the parent may have ended by the time that its child runs.
    static FORKER: Cell<Option<Parent>> = const { Cell::new(None) };
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = after_exec;

fn this_process() -> Option<Process> {
    Process::find(std::process::id() as i32).ok()
}

extern "C" fn after_exec() {
    this_process().and_then(|this| {
        let (present, recorded) = (this.present_parent().ok()?, this.recorded_parent().ok()?);
        this.note_parent(Parent { unique: present.unique, ..recorded })
    });
    unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };
}

extern "C" fn before_fork() {
    FORKER.set(this_process().and_then(|this| this.as_parent().ok()));
}

extern "C" fn in_child() {
    this_process().and_then(|this| this.note_parent(FORKER.get().unwrap_or_default()));
}
