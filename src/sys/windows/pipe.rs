//! The transport between a keeper and its clients: a named pipe on which nothing blocks.
//!
//! A pipe gets the same access list as the process that makes it, so whoever may write to a keeper
//! may also terminate it. No read or write outlasts its call, so any thread may make one.
#![allow(unsafe_code)]

use std::cell::{RefCell, UnsafeCell};
use std::fs::File;
use std::io::{Error, ErrorKind, Result};
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, HandleOrInvalid, OwnedHandle};
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use windows_sys::Win32::Foundation::{
    ERROR_IO_PENDING, ERROR_OPERATION_ABORTED, ERROR_PIPE_BUSY, HANDLE,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_FIRST_PIPE_INSTANCE, FILE_FLAG_OVERLAPPED, PIPE_ACCESS_DUPLEX, ReadFile,
    SECURITY_ANONYMOUS, WriteFile,
};
use windows_sys::Win32::System::IO::{CancelIoEx, GetOverlappedResult, OVERLAPPED};
use windows_sys::Win32::System::Pipes::{
    ConnectNamedPipe, CreateNamedPipeW, GetNamedPipeClientProcessId, GetNamedPipeServerProcessId,
    PIPE_REJECT_REMOTE_CLIENTS, PIPE_UNLIMITED_INSTANCES, WaitNamedPipeW,
};
use windows_sys::core::BOOL;

use super::access::with_default_access;
use super::{Bell, await_any, raw, start_clock};
use crate::model::pid::Pid;
use crate::sys::Doubt;

/// The most that a pipe holds unread, which is more than the longest outcome.
const CAPACITY: u32 = 1 << 20;
/// How many milliseconds a client waits for a keeper that is busy accepting another.
const BUSY_PATIENCE: u32 = 5000;

fn address(name: impl std::fmt::Display) -> String {
    format!(r"\\.\pipe\hermes-procid-{name}")
}

fn keepers_address(keeper: Pid) -> String {
    address(format_args!("keeper-{keeper}"))
}

fn wide(text: &str) -> Vec<u16> {
    text.encode_utf16().chain([0]).collect()
}

fn is(error: &Error, code: u32) -> bool {
    error.raw_os_error() == Some(code as i32)
}

/// One end that a client can connect to. With `is_first`, it fails if the name is taken.
fn serve(address: &str, is_first: bool) -> Result<Stream> {
    let first = if is_first { FILE_FLAG_FIRST_PIPE_INSTANCE } else { 0 };
    let (name, access) = (wide(address), PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | first);
    let (mode, most) = (PIPE_REJECT_REMOTE_CLIENTS, PIPE_UNLIMITED_INSTANCES);
    with_default_access(|security| {
        // SAFETY: the name ends in a NUL, and the result is invalid or a new handle.
        let pipe = unsafe {
            let made = CreateNamedPipeW(
                name.as_ptr(),
                access,
                mode,
                most,
                CAPACITY,
                CAPACITY,
                0,
                security,
            );
            HandleOrInvalid::from_raw_handle(made)
        };
        OwnedHandle::try_from(pipe).map(Stream::new).map_err(|_| Error::last_os_error())
    })
}

/// The server cannot act as our user, whoever it turns out to be.
fn dial(address: &str) -> Result<Stream> {
    let mut options = File::options();
    options.read(true).write(true);
    options.custom_flags(FILE_FLAG_OVERLAPPED).security_qos_flags(SECURITY_ANONYMOUS);
    loop {
        match options.open(address) {
            // SAFETY: the name ends in a NUL.
            Err(error) if is(&error, ERROR_PIPE_BUSY) => unsafe {
                raw::check(WaitNamedPipeW(wide(address).as_ptr(), BUSY_PATIENCE))?
            },
            opened => return opened.map(|pipe| Stream::new(pipe.into())),
        }
    }
}

/// Overlapped I/O. Its handle is signalled once it has finished, and dropping it cancels it.
pub struct Operation {
    pipe: Arc<OwnedHandle>,
    state: Box<UnsafeCell<OVERLAPPED>>,
    finished: Bell,
    /// The kernel will write to `state`.
    is_begun: bool,
}

impl Operation {
    fn new(stream: &Stream) -> Result<Self> {
        let (pipe, finished) = (stream.0.clone(), Bell::lasting()?);
        let state =
            OVERLAPPED { hEvent: finished.as_handle().as_raw_handle(), ..Default::default() };
        Ok(Self { pipe, state: Box::new(state.into()), finished, is_begun: false })
    }

    /// An operation that fails at once counts as finished.
    fn begin(&mut self, call: impl FnOnce(HANDLE, *mut OVERLAPPED) -> BOOL) -> Result<()> {
        match raw::check(call(self.pipe.as_raw_handle(), self.state.get())) {
            Err(error) if !is(&error, ERROR_IO_PENDING) => {
                self.finished.ring();
                return Err(error);
            }
            _ => self.is_begun = true,
        }
        Ok(())
    }

    /// Cancels what would have to wait. Returns the number of bytes that were transferred.
    fn settle(&mut self) -> Result<usize> {
        let (pipe, state, mut count) = (self.pipe.as_raw_handle(), self.state.get(), 0);
        if std::mem::take(&mut self.is_begun) {
            // SAFETY: the pipe is open, and `state` is that of an operation on it.
            raw::check(unsafe {
                CancelIoEx(pipe, state);
                GetOverlappedResult(pipe, state, &mut count, 1)
            })
            .map_err(|it| if is(&it, ERROR_OPERATION_ABORTED) { would_block() } else { it })?;
        }
        Ok(count as usize)
    }
}

fn would_block() -> Error {
    ErrorKind::WouldBlock.into()
}

impl Drop for Operation {
    fn drop(&mut self) {
        let _ = self.settle();
    }
}

impl AsHandle for Operation {
    fn as_handle(&self) -> BorrowedHandle<'_> {
        self.finished.as_handle()
    }
}

/// The end that the next client gets, and the wait for that client.
pub struct Listener(RefCell<(Stream, Operation)>);

impl Listener {
    /// Its address is named for this process.
    pub fn open() -> Result<Self> {
        Self::listen(true).map(RefCell::new).map(Self)
    }

    fn listen(is_first: bool) -> Result<(Stream, Operation)> {
        let stream = serve(&keepers_address(Pid::current()), is_first)?;
        stream.arrival().map(|arrival| (stream, arrival))
    }

    pub fn accept(&self) -> Result<Option<(Stream, Option<Pid>)>> {
        while raw::ends_within(&self.0.borrow().1.as_handle(), 0)? {
            let (stream, _) = self.0.replace(Self::listen(false)?);
            if let Some(client) = stream.peer(GetNamedPipeClientProcessId) {
                return Ok(Some((stream, Some(client))));
            }
        }
        Ok(None)
    }

    /// A handle that is signalled once there is a client to accept.
    pub fn arrival(&self) -> Result<OwnedHandle> {
        self.0.borrow().1.as_handle().try_clone_to_owned()
    }
}

pub struct Stream(Arc<OwnedHandle>);

impl Stream {
    /// `pipe` must have been opened for overlapped I/O.
    pub fn new(pipe: OwnedHandle) -> Self {
        Self(pipe.into())
    }

    pub fn pair() -> Result<(Self, Self)> {
        let address = address(format_args!("pair-{}-{}", Pid::current(), start_clock()));
        Ok((serve(&address, true)?, dial(&address)?))
    }

    /// `Popen`'s end. Its keeper finds the pipe by that number, since to pass down a handle would
    /// change which other handles the command inherits.
    pub fn for_keeper(number: i32) -> Result<Self> {
        serve(&address(number), true)
    }

    /// Finishes once a client has connected to an end that `serve` has made.
    fn arrival(&self) -> Result<Operation> {
        let mut arrival = Operation::new(self)?;
        // SAFETY: the pipe is open. The call fails if a client has come already, which is as good.
        let _ = arrival.begin(|pipe, state| unsafe { ConnectNamedPipe(pipe, state) });
        Ok(arrival)
    }

    pub fn await_client(&self, timeout: Duration) -> Result<bool> {
        raw::ends_within(&self.arrival()?.as_handle(), raw::milliseconds(Some(timeout)))
    }

    /// The other end of `for_keeper`.
    pub fn to_caller(number: i32) -> Result<Self> {
        dial(&address(number))
    }

    /// `None` unless the process that has that PID listens. Anyone can take its address.
    pub fn connect(pid: Pid) -> Result<Option<Self>> {
        match dial(&keepers_address(pid)) {
            Err(error) if Doubt::of(&error) == Doubt::Shortage => Err(error),
            dialled => {
                Ok(dialled.ok().filter(|it| it.peer(GetNamedPipeServerProcessId) == Some(pid)))
            }
        }
    }

    fn peer(&self, ask: unsafe extern "system" fn(HANDLE, *mut u32) -> BOOL) -> Option<Pid> {
        let mut pid = 0;
        // SAFETY: the pipe is open, and `pid` is writable.
        raw::check(unsafe { ask(self.0.as_raw_handle(), &mut pid) }).ok().and(Pid::new(pid))
    }

    /// It takes no more than a reader takes at once, so that a cancelled write is never half read.
    pub fn send(&self, bytes: &[u8]) -> Result<usize> {
        let (mut write, size) = (Operation::new(self)?, bytes.len().min(4096) as u32);
        // SAFETY: `bytes` has that many, and the write is settled before this returns.
        write.begin(|pipe, it| unsafe { WriteFile(pipe, bytes.as_ptr(), size, null_mut(), it) })?;
        write.settle()
    }

    pub fn receive(&self, buffer: &mut [u8]) -> Result<usize> {
        if raw::unread_bytes(&self.0)? == 0 {
            return Err(would_block());
        }
        let (mut read, size) = (Operation::new(self)?, buffer.len() as u32);
        // SAFETY: `buffer` has that many bytes, and the read is settled before this returns.
        read.begin(|pipe, it| unsafe {
            ReadFile(pipe, buffer.as_mut_ptr(), size, null_mut(), it)
        })?;
        read.settle()
    }

    /// A read of no bytes, which finishes once there is something to receive, or the EOF.
    pub fn readiness(&self) -> Result<Operation> {
        let (mut read, nowhere) = (Operation::new(self)?, std::ptr::dangling_mut());
        // SAFETY: the pipe is open, and nothing is written to the buffer.
        let _ = read.begin(|pipe, it| unsafe { ReadFile(pipe, nowhere, 0, null_mut(), it) });
        Ok(read)
    }

    /// It may return early.
    pub fn await_readable(&self, timeout: Option<Duration>) {
        self.readiness().iter().for_each(|read| await_any(&[read.as_handle()], timeout));
    }
}

impl AsHandle for Stream {
    fn as_handle(&self) -> BorrowedHandle<'_> {
        self.0.as_handle()
    }
}
