//! One process, which this object means for good.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use crate::model::facts::{Identity, Sighting, Status};
use crate::model::marker::Marker;
use crate::model::pid::Pid;
use crate::model::record::Record;
use crate::model::verdict::{self, Reason, State, Verdict};
use crate::process::error::Error;
use crate::process::identity::{self, Detail, Observed, observe};
use crate::process::wait::{self, Deadline, InterruptCheck};
use crate::sys::{self, Doubt, Handle};

pub struct Process {
    pub marker: Marker,
    /// Without a handle, or once other code has closed it, each use opens one and verifies it.
    handle: Option<Handle>,
    /// The marker came from another process, so it may be from another boot or PID namespace.
    received: bool,
}

impl Process {
    /// For a marker that was taken on this system.
    pub fn new(marker: Marker, handle: Option<Handle>) -> Self {
        Self { marker, handle: handle.map(Handle::keep), received: false }
    }

    /// For a marker from anywhere. It is verified when the process is used.
    pub fn received(marker: Marker) -> Self {
        Self { received: true, ..Self::new(marker, None) }
    }

    fn seen(pid: Pid, seen: Observed) -> Result<Self, Error> {
        let marker = identity::marker_of(pid, seen.identity).map_err(Error::doubt(pid))?;
        Ok(Self::new(marker, Some(seen.handle)))
    }

    /// Whoever has the PID now.
    pub fn open(pid: Pid, detail: Detail) -> Result<Self, Error> {
        let seen = observe(pid, detail).map_err(Error::doubt(pid))?.live();
        Self::seen(pid, seen.ok_or_else(|| Error::exited(pid))?)
    }

    /// Only on the reason `match`.
    pub fn from_record(pid: Pid, record: Record, detail: Detail) -> Result<Self, Error> {
        match identity::find(pid, record, None, detail).map_err(Error::doubt(pid))? {
            (_, Some(seen)) => Self::seen(pid, seen),
            (reason, None) => Err(Verdict::new(pid, Ok(reason)).into()),
        }
    }

    /// The same process, without a descriptor.
    pub fn unpinned(&self) -> Self {
        Self { marker: self.marker, handle: None, received: self.received }
    }

    /// The same process, with a descriptor of its own unless it has ended.
    pub fn pinned(&self) -> io::Result<Self> {
        Ok(Self { handle: self.open_handle()?.map(Handle::keep), ..self.unpinned() })
    }

    pub fn pid(&self) -> Pid {
        self.marker.pid
    }

    /// The handle that it keeps, unless other code has closed that.
    pub fn handle(&self) -> Option<&Handle> {
        self.handle.as_ref().filter(|handle| !handle.is_lost())
    }

    fn compare(&self, other: Identity) -> Reason {
        verdict::compare(sys::OS, true, self.marker.identity, other)
    }

    /// Its PID, or `None` if it ended with an earlier boot. It is an error if the PID means another
    /// process here, as it does in a child that was forked into a new PID namespace.
    pub(super) fn local_pid(&self) -> io::Result<Option<Pid>> {
        let here = sys::system()?;
        match verdict::elsewhere(&self.marker.system, &here) {
            None => Ok(Some(self.pid())),
            Some(Reason::Unreadable) if !self.received => Ok(Some(self.pid())),
            Some(reason) if reason.state() == State::Gone => Ok(None),
            Some(reason) => Err(self.unverified(reason)),
        }
    }

    fn unverified(&self, reason: Reason) -> io::Error {
        Doubt::Refusal.because(Verdict::new(self.pid(), Ok(reason)))
    }

    /// A new handle, verified to be on this process. `None` if it has ended.
    fn open_handle(&self) -> io::Result<Option<Handle>> {
        let Some(pid) = self.local_pid()? else { return Ok(None) };
        let same_boot = !self.received || verdict::same_boot(&self.marker.system, &sys::system()?);
        match identity::find_here(pid, self.marker.identity, same_boot, Detail::Unique)? {
            (_, Some(seen)) => Ok(Some(seen.handle)),
            (reason, None) if reason.state() == State::Gone => Ok(None),
            (reason, None) => Err(self.unverified(reason)),
        }
    }

    /// `None` if it turns out to have ended before `work` could be called.
    fn with_handle<T>(&self, work: impl FnOnce(&Handle) -> io::Result<T>) -> io::Result<Option<T>> {
        match self.handle() {
            Some(handle) => work(handle).map(Some),
            None => self.open_handle()?.as_ref().map(work).transpose(),
        }
    }

    pub fn has_ended(&self) -> io::Result<bool> {
        self.handle().map_or_else(|| Ok(self.open_handle()?.is_none()), Handle::has_ended)
    }

    /// False if it had ended.
    pub fn signal(&self, signal: i32) -> io::Result<bool> {
        self.local_pid()?;
        Ok(self.with_handle(|handle| handle.signal(signal))? == Some(true))
    }

    pub fn wait_gone(&self, deadline: Deadline, interrupt: InterruptCheck<'_>) -> io::Result<bool> {
        let copy = self.handle().is_none().then(|| self.pinned()).transpose()?;
        let this = copy.as_ref().unwrap_or(self);
        if this.handle.is_none() {
            return Ok(true);
        }
        let sleep = |timeout| this.handle().is_some_and(|handle| handle.sleep(timeout));
        wait::until(deadline, interrupt, sleep, || this.has_ended())
    }

    /// Reads about the PID, and then verifies that it is still this process. `None` if it is not.
    pub fn read<T>(&self, read: impl FnOnce(Pid) -> io::Result<T>) -> io::Result<Option<T>> {
        let Some(pid) = self.local_pid()? else { return Ok(None) };
        let value = read(pid);
        if self.has_ended()? { Ok(None) } else { value.map(Some) }
    }

    pub fn status(&self) -> io::Result<Option<Status>> {
        Ok(self.read(sys::status)?.and_then(Sighting::live))
    }

    /// False on doubt.
    pub fn is_stopped(&self) -> bool {
        matches!(self.status(), Ok(Some(Status { stopped: true, .. })))
    }

    /// The program's name, for a log. `None` if it has ended.
    pub fn name(&self) -> io::Result<Option<OsString>> {
        self.read(|pid| Ok(uncut(pid, sys::name(pid)?)))
    }

    /// `None` if it has ended.
    pub fn cmdline(&self) -> io::Result<Option<Vec<OsString>>> {
        self.read(sys::cmdline)
    }
}

/// The kernel cuts a long name. The whole one is the file name in the first argument or, for a
/// script, in the second.
fn uncut(pid: Pid, name: OsString) -> OsString {
    const SHORTEST_CUT: usize = 15;
    if name.len() < SHORTEST_CUT {
        return name;
    }
    let arguments = sys::cmdline(pid).unwrap_or_default();
    let mut files = arguments.iter().take(2).filter_map(|word| Path::new(word).file_name());
    let whole = files.find(|file| file.as_encoded_bytes().starts_with(name.as_encoded_bytes()));
    whole.map_or(name, OsString::from)
}

impl PartialEq for Process {
    fn eq(&self, other: &Self) -> bool {
        let elsewhere = verdict::elsewhere(&self.marker.system, &other.marker.system);
        self.pid() == other.pid()
            && matches!(elsewhere, None | Some(Reason::Unreadable))
            && self.compare(other.marker.identity) == Reason::Match
    }
}
