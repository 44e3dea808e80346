//! A process's memory, for `max_memory`: what it has committed, which is what its job is charged.
#![allow(unsafe_code)]

use std::io::{ErrorKind, Result};
use std::os::windows::io::OwnedHandle;
use std::time::Duration;

use windows_sys::Wdk::System::Threading::ProcessVmCounters;
use windows_sys::Win32::System::Threading::PROCESS_QUERY_LIMITED_INFORMATION;

use super::raw;
use crate::model::memory::Footprint;
use crate::model::pid::Pid;

/// `VM_COUNTERS`, which windows-sys has only among its thousands of definitions for drivers.
#[repr(C)]
#[derive(Default)]
struct Counters {
    address_space: [usize; 2],
    page_faults: u32,
    working_set_and_pools: [usize; 6],
    /// `PagefileUsage`
    committed: usize,
    peak_committed: usize,
}

pub fn probe() -> Result<()> {
    resident(Pid::current()).map(drop)
}

pub fn resident(pid: Pid) -> Result<u64> {
    // SAFETY: that is the structure of this class.
    let counters: Counters = unsafe { raw::query(&open(pid)?, ProcessVmCounters) }?;
    Ok(counters.committed as u64)
}

pub fn processor_time(pid: Pid) -> Result<Duration> {
    raw::processor_time(&open(pid)?)
}

/// Committed memory is private, so there is nothing to divide.
pub fn measure(pid: Pid) -> Result<Footprint> {
    resident(pid).map(Footprint::unshared)
}

fn open(pid: Pid) -> Result<OwnedHandle> {
    raw::open(pid, PROCESS_QUERY_LIMITED_INFORMATION)?.ok_or(ErrorKind::NotFound.into())
}
