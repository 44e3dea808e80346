//! bsd/kern/proc_info.c

use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::{fs, io, ptr};

use linux::{EBADF, EINVAL, EPERM, ESRCH, c_char, c_int, c_void};

use crate::process::{Process, pidfd};
use crate::{Result, errno_of, is_refused, returned};

/// `proc_pidinfo` with `proc_piduniqidentifierinfo`, the only flavour here. It finds an exiting
/// process or a zombie only if `argument` is not 0. Its wrapper in libproc gives 0 for an error.
pub unsafe fn proc_pidinfo(
    pid: c_int,
    flavour: c_int,
    argument: u64,
    buffer: *mut c_void,
    size: c_int,
) -> c_int {
    let fill = || {
        if flavour != 17 || size < 56 {
            return Err(EINVAL);
        }
        let process = if argument == 0 { Process::find(pid) } else { Process::find_any(pid) }?;
        if is_refused("proc_pidinfo") {
            return Err(EPERM);
        }
        let parent = process.recorded_parent()?;
        let parents_version = if is_refused("p_orig_ppidversion") { 0 } else { parent.version };
        let versions = u64::from(process.version()?) | u64::from(parents_version) << 32;
        let info = [0, 0, process.unique()?, parent.unique, versions, 0, 0];
        unsafe { buffer.cast::<[u64; 7]>().write_unaligned(info) };
        Ok(56)
    };
    returned(fill(), 0)
}

/// `proc_pidfdinfo` with `fill_pipeinfo`, the only flavour here. It shows a restricted program's
/// pipes too, but not another user's.
pub unsafe fn proc_pidfdinfo(
    pid: c_int,
    fd: c_int,
    flavour: c_int,
    buffer: *mut c_void,
    size: c_int,
) -> c_int {
    let fill = || {
        if flavour != 6 || size < 184 {
            return Err(EINVAL);
        } else if !Process::find(pid)?.is_same_user()? || is_refused("proc_pidinfo") {
            return Err(EPERM);
        }
        let file = fs::read_link(format!("/proc/{pid}/fd/{fd}")).map_err(|_| EBADF)?;
        let inode = || file.to_str()?.strip_prefix("pipe:[")?.strip_suffix(']')?.parse().ok();
        unsafe { buffer.byte_add(160).cast::<u64>().write_unaligned(inode().ok_or(EBADF)?) };
        Ok(184)
    };
    returned(fill(), 0)
}

/// Finds only the one function that a macOS may lack.
pub unsafe fn dlsym(_library: *mut c_void, name: *const c_char) -> *mut c_void {
    match unsafe { CStr::from_ptr(name) }.to_str() {
        Ok(name @ "proc_signal_with_audittoken") if !is_refused(name) => {
            proc_signal_with_audittoken as *mut c_void
        }
        _ => ptr::null_mut(),
    }
}

/// `psignal_by_audit_token`: the PID and its version must both agree. It returns the `errno`.
unsafe extern "C" fn proc_signal_with_audittoken(token: *mut [u32; 8], signal: c_int) -> c_int {
    let [.., pid, _, version] = unsafe { *token };
    let send = || -> Result<()> {
        if !(1..32).contains(&signal) {
            return Err(EINVAL);
        }
        let target = pidfd(pid as i32)?;
        if Process::find(pid as i32)?.version()? != version {
            return Err(ESRCH);
        }
        let (call, no_info) = (linux::SYS_pidfd_send_signal, ptr::null::<c_void>());
        match unsafe { linux::syscall(call, target.as_raw_fd(), signal, no_info, 0) } {
            0 => Ok(()),
            _ => Err(errno_of(io::Error::last_os_error())),
        }
    };
    send().err().unwrap_or(0)
}
