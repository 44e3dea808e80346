//! One process, which this object means for good.

use std::ffi::OsString;
use std::io;
use std::sync::OnceLock;

use crate::model::facts::{Identity, Sighting, Status};
use crate::model::marker::Marker;
use crate::model::pid::Pid;
use crate::model::record::Record;
use crate::model::verdict::{self, Reason, Verdict};
use crate::process::error::Error;
use crate::process::identity::{self, Detail, Observed, observe};
use crate::process::wait::{self, Deadline, InterruptCheck};
use crate::sys::{self, Doubt, Handle, Poller};

pub struct Process {
    pub marker: Marker,
    /// Unset until first use. `None` if the process had ended by then.
    handle: OnceLock<Option<Handle>>,
}

impl Process {
    /// Without a handle, the process is pinned and verified on first use.
    pub fn new(marker: Marker, handle: Option<Handle>) -> Self {
        Self { marker, handle: handle.map_or_else(OnceLock::new, |handle| Some(handle).into()) }
    }

    fn pinned(pid: Pid, seen: Observed) -> io::Result<Self> {
        Ok(Self::new(identity::marker_of(pid, seen.identity)?, Some(seen.handle)))
    }

    /// Whoever has the PID now.
    pub fn open(pid: Pid, detail: Detail) -> Result<Self, Error> {
        let seen = observe(pid, detail).map_err(Error::doubt(pid))?.live();
        Self::pinned(pid, seen.ok_or_else(|| Error::exited(pid))?).map_err(Error::doubt(pid))
    }

    /// Only on the reason `match`.
    pub fn from_record(pid: Pid, record: Record, detail: Detail) -> Result<Self, Error> {
        match identity::find(pid, record, None, detail).map_err(Error::doubt(pid))? {
            (_, Some(seen)) => Self::pinned(pid, seen).map_err(Error::doubt(pid)),
            (reason, None) => Err(Verdict::new(pid, Ok(reason)).into()),
        }
    }

    /// The same process, with no descriptor until it is used.
    pub fn unpinned(&self) -> Self {
        Self::new(self.marker, None)
    }

    pub fn is_pinned(&self) -> bool {
        self.handle.get().is_some()
    }

    pub fn pid(&self) -> Pid {
        self.marker.pid
    }

    fn compare(&self, other: Identity) -> Reason {
        verdict::compare(sys::OS, true, self.marker.identity, other)
    }

    /// A child that is forked into a new namespace inherits this object, but not what its PID means.
    pub(super) fn local_pid(&self) -> io::Result<Pid> {
        let here = sys::system()?.namespace.zip(self.marker.system.namespace);
        if here.is_some_and(|(here, there)| here != there) {
            return Err(Doubt::Refusal.because("it is in another PID namespace"));
        }
        Ok(self.pid())
    }

    /// `None` if it had ended before its first use.
    pub fn handle(&self) -> io::Result<Option<&Handle>> {
        if let Some(handle) = self.handle.get() {
            return Ok(handle.as_ref());
        }
        let detail =
            if self.marker.identity.unique.is_some() { Detail::Unique } else { Detail::Full };
        let seen = observe(self.local_pid()?, detail)?.live();
        let handle = match seen.map(|seen| (self.compare(seen.identity), seen.handle)) {
            Some((Reason::Match, handle)) => Some(handle),
            Some((Reason::Reused, _)) | None => None,
            Some(_) => return Err(Doubt::Refusal.because("its identity cannot be compared")),
        };
        Ok(self.handle.get_or_init(|| handle).as_ref())
    }

    pub fn has_ended(&self) -> io::Result<bool> {
        self.handle()?.map_or(Ok(true), Handle::has_ended)
    }

    /// False if it had ended.
    pub fn signal(&self, signal: i32) -> io::Result<bool> {
        self.local_pid()?;
        self.handle()?.map_or(Ok(false), |handle| handle.signal(signal))
    }

    pub fn wait_gone(&self, deadline: Deadline, interrupt: InterruptCheck<'_>) -> io::Result<bool> {
        let ended = self.has_ended()?;
        let Some(handle) = self.handle()?.filter(|_| !ended && !deadline.has_passed()) else {
            return Ok(ended);
        };
        let poller = Poller::new().ok();
        let registered = poller.as_ref().and_then(|poller| Some((poller, poller.add(handle, 0)?)));
        let poller = registered.as_ref().map(|(poller, _)| *poller);
        let ended = wait::until(deadline, poller, interrupt, || handle.has_ended());
        if let Some((poller, registration)) = registered {
            poller.remove(handle, registration);
        }
        ended
    }

    /// Reads about the PID, and then verifies that it is still this process. `None` if it is not.
    pub(super) fn read<T>(&self, read: impl FnOnce(Pid) -> io::Result<T>) -> io::Result<Option<T>> {
        let value = read(self.local_pid()?);
        if self.has_ended()? { Ok(None) } else { value.map(Some) }
    }

    pub fn status(&self) -> io::Result<Option<Status>> {
        Ok(self.read(sys::status)?.and_then(Sighting::live))
    }

    pub fn cmdline(&self) -> Result<Vec<OsString>, Error> {
        let arguments = self.read(sys::cmdline).map_err(Error::system(self.pid()))?;
        arguments.ok_or_else(|| Error::exited(self.pid()))
    }
}

impl PartialEq for Process {
    fn eq(&self, other: &Self) -> bool {
        self.pid() == other.pid() && self.compare(other.marker.identity) == Reason::Match
    }
}
