//! Keeps `p_puniqueid` and `p_orig_ppidversion` for the model of xnu, since Linux forgets an orphan's
//! parent. `LD_PRELOAD` puts this into every process, which then notes its own parent.
//!
//! `pinsertchild` sets the unique number at a fork and again at each exec, and `proc_reparentlocked`
//! leaves it alone. So an orphan remembers it until it calls exec. `forkproc` sets the version for good.
//!
//! Each process also notes its whole exit code and its own peak of memory, which Linux forgets too.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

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
    unsafe { on_exit(at_exit, null_mut()) };
}

unsafe extern "C" {
    fn on_exit(hook: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

extern "C" fn at_exit(code: c_int, _: *mut c_void) {
    this_process().and_then(|this| this.note_exit(code));
}

/// Replaces the C library's. It is often called where nothing may allocate, so it notes only a code
/// that Linux would cut.
#[unsafe(no_mangle)]
extern "C" fn _exit(code: c_int) -> ! {
    if u8::try_from(code).is_err() {
        at_exit(code, null_mut());
    }
    loop {
        unsafe { libc::syscall(libc::SYS_exit_group, code) };
    }
}

extern "C" fn before_fork() {
    FORKER.set(this_process().and_then(|this| this.as_parent().ok()));
}

extern "C" fn in_child() {
    this_process().and_then(|this| this.note_parent(FORKER.get().unwrap_or_default()));
}
