//! `struct kinfo_proc`, from bsd/sys/sysctl.h. The fields that nothing here reads are padding.

use crate::{Process, Result};

const P_TRACED: i32 = 0x800;
const P_WEXIT: i32 = 0x2000;
const P_EXEC: i32 = 0x4000;
const SRUN: u8 = 2;
const SSTOP: u8 = 4;
const SZOMB: u8 = 5;

#[repr(C)]
pub struct KinfoProc {
    pub kp_proc: ExternProc,
    pub kp_eproc: Eproc,
}

#[repr(C)]
pub struct ExternProc {
    pub p_un: linux::timeval,
    _pointers: [u8; 16],
    pub p_flag: i32,
    pub p_stat: u8,
    _alignment: [u8; 3],
    pub p_pid: i32,
    pub p_oppid: i32,
    _scheduling: [u8; 184],
    pub p_sigignore: u32,
    _priority: [u8; 7],
    pub p_comm: [u8; 17],
    _accounting: [u8; 36],
}

#[repr(C)]
pub struct Eproc {
    _pointers: [u8; 16],
    pub e_pcred: Pcred,
    _memory: [u8; 144],
    pub e_ppid: i32,
    pub e_pgid: i32,
    _terminal: [u8; 80],
}

#[repr(C)]
pub struct Pcred {
    _lock: [u8; 80],
    pub p_ruid: u32,
    _other_ids: [u8; 20],
}

/// As `fill_user64_proc` writes it.
pub fn record(process: &Process) -> Result<[u8; size_of::<KinfoProc>()]> {
    let mut record: KinfoProc = unsafe { std::mem::zeroed() };
    let (KinfoProc { kp_proc: proc, kp_eproc: eproc }, start) = (&mut record, process.start());
    let [debugger, user] = process.status(["TracerPid:", "Uid:"])?;
    (proc.p_un.tv_sec, proc.p_un.tv_usec) = (start.as_secs() as _, start.subsec_micros() as _);
    (proc.p_pid, eproc.e_pgid, eproc.e_pcred.p_ruid) = (process.pid, process.group, user);
    for (to, from) in proc.p_comm[..16].iter_mut().zip(&process.name) {
        *to = *from;
    }
    // `ptrace` makes the debugger the parent, and keeps the true one in `p_oppid`.
    (proc.p_flag, eproc.e_ppid, proc.p_oppid) = match debugger {
        0 => (0, process.parent, 0),
        _ => (P_TRACED, debugger as i32, process.parent),
    };
    proc.p_flag |= if process.exiting { P_WEXIT } else { 0 };
    // `exec_mach_imgact` sets it, and `forkproc` does not pass it on.
    proc.p_flag |= if process.has_run_exec { P_EXEC } else { 0 };
    // `proc_prepareexit` has every signal ignored.
    proc.p_sigignore = if process.exiting { !0 } else { process.ignored };
    proc.p_stat = match process {
        Process { zombie: true, .. } => SZOMB,
        Process { stopped: true, .. } => SSTOP,
        _sleeping_too => SRUN,
    };
    Ok(unsafe { std::mem::transmute::<KinfoProc, [u8; size_of::<KinfoProc>()]>(record) })
}
