//! Stands in for `libproc` on the model of xnu, which ../libc describes.

pub mod processes {
    use std::io::{Error, Result};

    pub enum ProcFilter {
        All,
    }

    /// `proc_listpids`, which includes zombies, and lists under one lock.
    pub fn pids_by_type(_filter: ProcFilter) -> Result<Vec<u32>> {
        let all = if libc::is_refused("proc_listpids") {
            Err(libc::EPERM)
        } else {
            libc::Process::pids()
        };
        Ok(all.map_err(Error::from_raw_os_error)?.iter().map(|pid| *pid as u32).collect())
    }
}

pub mod libproc {
    pub mod kinfo {
        pub use libc::KinfoProc;
    }

    pub mod task_info {
        pub struct TaskInfo {
            pub pti_numrunning: i32,
        }

        /// `fill_taskprocinfo`. A thread that waits for a disk is not running.
        impl From<libc::Process> for TaskInfo {
            fn from(process: libc::Process) -> Self {
                Self { pti_numrunning: process.running.into() }
            }
        }
    }

    /// The model shows only the main thread of a process.
    pub mod proc_pid {
        pub fn pidinfo<T: From<libc::Process>>(pid: i32, _thread: u64) -> Result<T, String> {
            match libc::Process::find(pid) {
                Ok(_) if libc::is_refused("proc_pidinfo") => Err("refused".into()),
                Ok(process) => Ok(process.into()),
                Err(errno) => Err(format!("errno {errno}")),
            }
        }
    }
}
