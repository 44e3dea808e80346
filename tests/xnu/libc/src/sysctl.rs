//! bsd/kern/kern_sysctl.c

use std::ffi::CStr;
use std::time::Duration;
use std::{fs, slice, thread};

use linux::{EINVAL, ENOENT, ENOMEM, EPERM, ESRCH, c_char, c_int, c_void, timespec};

use crate::kinfo::record;
use crate::process::{Process, read};
use crate::{Result, errno_of, is_refused, returned};

pub const CTL_KERN: c_int = 1;
pub const KERN_PROC: c_int = 14;
pub const KERN_PROC_ALL: c_int = 0;
pub const KERN_PROC_PID: c_int = 1;
pub const KERN_PROC_PGRP: c_int = 2;
pub const KERN_PROCARGS2: c_int = 49;

/// Stand for Apple's programs, for which `cs_restricted` is true.
const RESTRICTED: [&[u8]; 3] = [b"sh", b"bash", b"sleep"];

pub unsafe fn sysctl(
    name: *mut c_int,
    words: u32,
    buffer: *mut c_void,
    length: *mut usize,
    _new: *mut c_void,
    _new_length: usize,
) -> c_int {
    let reply = match *unsafe { slice::from_raw_parts(name, words as usize) } {
        [CTL_KERN, KERN_PROC, KERN_PROC_PID, pid] => one_record(pid),
        [CTL_KERN, KERN_PROC, KERN_PROC_PGRP, group] => table(|process| process.group == group),
        [CTL_KERN, KERN_PROC, KERN_PROC_ALL] if is_refused("kern.proc.all") => Err(EPERM),
        [CTL_KERN, KERN_PROC, KERN_PROC_ALL] => table(|_| true),
        [CTL_KERN, KERN_PROCARGS2, pid] => arguments(pid).map_err(|errno| match errno {
            ESRCH | linux::EACCES => EINVAL,
            other => other,
        }),
        _ => Err(ENOENT),
    };
    unsafe { copy_out(reply, buffer, length) }
}

/// `sysctl_bootsessionuuid`, and `sysctl_tbfrequency` in kern_mib.c
pub unsafe fn sysctlbyname(
    name: *const c_char,
    buffer: *mut c_void,
    length: *mut usize,
    _new: *mut c_void,
    _new_length: usize,
) -> c_int {
    let reply = match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"kern.bootsessionuuid" => fs::read("/proc/sys/kernel/random/boot_id").map_err(errno_of),
        b"hw.tbfrequency" => Ok(crate::usage::TICK_RATE.to_ne_bytes().into()),
        _ => Err(ENOENT),
    };
    unsafe { copy_out(reply, buffer, length) }
}

/// `gethostuuid`, in sys_generic.c. Every model is the same machine.
pub unsafe fn gethostuuid(id: *mut u8, _timeout: *const timespec) -> c_int {
    unsafe { id.copy_from(b"a model of a Mac".as_ptr(), 16) };
    0
}

/// As `sysctl_old_user`: ENOMEM if the reply does not fit.
unsafe fn copy_out(reply: Result<Vec<u8>>, buffer: *mut c_void, length: *mut usize) -> c_int {
    let copy = |reply: Vec<u8>| unsafe {
        if reply.len() > *length {
            return Err(ENOMEM);
        }
        buffer.cast::<u8>().copy_from(reply.as_ptr(), reply.len());
        *length = reply.len();
        Ok(0)
    };
    returned(reply.and_then(copy), -1)
}

fn table(wanted: impl Fn(&Process) -> bool) -> Result<Vec<u8>> {
    let records =
        Process::all(
            |process| if wanted(&process) { record(&process).map(Some) } else { Ok(None) },
        )?;
    Ok(records.into_iter().flatten().flatten().collect())
}

/// As `sysctl_prochandle`: it includes zombies and other users' processes, and a process that does
/// not exist is no error.
fn one_record(pid: i32) -> Result<Vec<u8>> {
    match Process::find_any(pid).and_then(|process| record(&process)) {
        Err(ESRCH) => Ok(Vec::new()),
        record => record.map(Vec::from),
    }
}

/// As `sysctl_procargsx`: argc, the path padded to 8 bytes, argv and the environment. Only root may
/// read another user's, and nobody gets a restricted program's environment.
fn arguments(pid: i32) -> Result<Vec<u8>> {
    loop {
        let before = Process::find(pid)?;
        if !before.is_same_user()? {
            return Err(EINVAL);
        }
        let (argv, mut environment) = (read(pid, "cmdline")?, read(pid, "environ")?);
        // `proc_find` waits for an exec to end, whereas Linux shows nothing during one.
        if before.in_exec || Process::find(pid)?.version()? != before.version()? {
            thread::sleep(Duration::from_micros(200));
            continue;
        }
        if RESTRICTED.contains(&&before.name[..]) {
            environment.clear();
        }
        let argc = argv.iter().filter(|byte| **byte == 0).count() as i32;
        let mut path = [b"/", &before.name[..], b"\0"].concat();
        path.resize(path.len().next_multiple_of(8), 0);
        return Ok([argc.to_le_bytes().into(), path, argv, environment].concat());
    }
}
