//! Stands in for `libproc` on the model of xnu, which ../libc describes.

pub mod processes {
    use std::io::{Error, Result};

    pub enum ProcFilter {
        All,
    }

    /// `proc_listpids`, which includes zombies.
    pub fn pids_by_type(_filter: ProcFilter) -> Result<Vec<u32>> {
        let all =
            if libc::is_refused("proc_listpids") { Err(libc::EPERM) } else { libc::Process::all() };
        Ok(all.map_err(Error::from_raw_os_error)?.iter().map(|it| it.pid as u32).collect())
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
    }

    pub mod proc_pid {
        use super::task_info::TaskInfo;

        /// `proc_pidtaskinfo`. The model looks only at the main thread.
        pub fn pidinfo<T: From<TaskInfo>>(pid: i32, _argument: u64) -> Result<T, String> {
            match libc::Process::find(pid) {
                Ok(_) if libc::is_refused("proc_pidinfo") => Err("refused".into()),
                Ok(process) => Ok(TaskInfo { pti_numrunning: process.running.into() }.into()),
                Err(errno) => Err(format!("errno {errno}")),
            }
        }
    }
}
