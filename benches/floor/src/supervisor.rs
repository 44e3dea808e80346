//! `floor-supervisor COMMAND...`: the least that outlives a SIGKILL of either of its processes.
//!
//! It sets up what a correct supervisor must, but ends only the command, and only when its parent
//! dies. So it is timed, and takes no part in the survivor matrix.
#![no_main]

use std::ffi::{c_char, c_int};
use std::ptr::{null, null_mut};

unsafe extern "C" {
    static environ: *const *mut c_char;
}

#[unsafe(no_mangle)]
extern "C" fn main(_: c_int, argv: *const *mut c_char) -> c_int {
    // SAFETY: there is one thread, and `argv` and `environ` are the C library's own arrays.
    unsafe {
        let ending = |pid: libc::pid_t| libc::pollfd {
            fd: libc::syscall(libc::SYS_pidfd_open, pid, 0) as c_int,
            events: libc::POLLIN,
            revents: 0,
        };
        let owner = ending(libc::getppid());
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
        if libc::fork() == 0 {
            libc::setsid();
            libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
            let (mut command, argv) = (0, argv.add(1));
            let mut session = std::mem::zeroed();
            libc::posix_spawnattr_setflags(&mut session, libc::POSIX_SPAWN_SETSID as _);
            if libc::posix_spawnp(&mut command, *argv, null(), &session, argv, environ) != 0 {
                return 127;
            }
            libc::poll([owner, ending(command)].as_mut_ptr(), 2, -1);
            libc::kill(command, libc::SIGTERM);
        }
        libc::wait(null_mut());
    }
    0
}
