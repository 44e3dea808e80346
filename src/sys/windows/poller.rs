//! Waiting for many processes. `WaitForMultipleObjects` stops at 64, so the system's thread
//! pool does the waiting.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io::Result;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null_mut;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::Win32::System::Threading::{
    INFINITE, RegisterWaitForSingleObject, UnregisterWaitEx, WT_EXECUTEINWAITTHREAD,
    WT_EXECUTEONLYONCE,
};

use super::handle::{Handle, Pin};

pub struct Poller(Arc<Inbox>);

#[derive(Default)]
struct Inbox {
    /// The tokens of the processes that have ended, or `None` while there is no reason to wake.
    news: Mutex<Option<Vec<u64>>>,
    arrived: Condvar,
}

pub struct Registration {
    wait: HANDLE,
    /// The pool uses both until the wait is unregistered.
    report: Arc<Report>,
    _process: Arc<OwnedHandle>,
}

struct Report {
    inbox: Arc<Inbox>,
    token: u64,
}

// SAFETY: any thread may unregister a wait, and nothing else is done with it.
unsafe impl Send for Registration {}
// SAFETY: a shared reference gives no access to the wait.
unsafe impl Sync for Registration {}

impl Poller {
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::default()))
    }

    pub fn add(&self, handle: &Handle, token: u64) -> Option<Registration> {
        let Pin::Object(process) = &handle.pin else {
            return None;
        };
        let inbox = self.0.clone();
        let report = Arc::new(Report { inbox, token });
        let (object, context) = (process.as_raw_handle(), Arc::as_ptr(&report).cast());
        let (mut wait, flags) = (null_mut(), WT_EXECUTEINWAITTHREAD | WT_EXECUTEONLYONCE);
        // SAFETY: the registration keeps `object` open and `context` alive.
        let registered = unsafe {
            RegisterWaitForSingleObject(&mut wait, object, Some(ended), context, INFINITE, flags)
        };
        (registered != 0).then(|| Registration { wait, report, _process: process.clone() })
    }

    pub fn remove(&self, registration: Registration) {
        drop(registration);
    }

    /// It has no descriptor that other code could close.
    pub fn is_lost(&self) -> bool {
        false
    }

    pub fn wait(&self, timeout: Option<Duration>) -> Vec<u64> {
        let (inbox, timeout) = (&self.0, timeout.unwrap_or(Duration::MAX));
        let waited = inbox.arrived.wait_timeout_while(inbox.lock(), timeout, |news| news.is_none());
        let (mut news, _) = waited.unwrap_or_else(PoisonError::into_inner);
        news.take().unwrap_or_default()
    }

    pub fn wake(&self) {
        self.0.post(None);
    }
}

impl Inbox {
    fn lock(&self) -> MutexGuard<'_, Option<Vec<u64>>> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn post(&self, token: Option<u64>) {
        self.lock().get_or_insert_default().extend(token);
        self.arrived.notify_one();
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: the wait is registered. This argument makes the call outlast a running callback.
        unsafe { UnregisterWaitEx(self.wait, INVALID_HANDLE_VALUE) };
        if let Some(tokens) = &mut *self.report.inbox.lock() {
            tokens.retain(|&token| token != self.report.token);
        }
    }
}

unsafe extern "system" fn ended(context: *mut c_void, _timed_out: u8) {
    // SAFETY: `add` passed a `Report` that lives until the wait is unregistered.
    let report = unsafe { &*context.cast::<Report>() };
    report.inbox.post(Some(report.token));
}
