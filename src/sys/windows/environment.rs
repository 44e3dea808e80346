//! Searching other processes' environments.
#![allow(unsafe_code)]

use std::io::{ErrorKind, Result};
use std::os::windows::io::AsRawHandle;
use std::ptr::null_mut;
use std::slice;

use windows_sys::Win32::Security::{
    GetLengthSid, GetTokenInformation, SECURITY_MAX_SID_SIZE, TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::System::Threading::{OpenProcessToken, PROCESS_QUERY_LIMITED_INFORMATION};

use super::{memory, raw};
use crate::model::pid::Pid;
use crate::sys::Doubt;

/// `None` also if the process is another user's, or its environment cannot be read.
pub fn variable(pid: Pid, name: &str) -> Result<Option<Vec<u8>>> {
    let search = || {
        // An administrator can read every user's memory, and we have no business there.
        if user(pid)? != user(Pid::current())? {
            return Ok(None);
        }
        let block = String::from_utf16_lossy(&memory::environment(pid)?);
        let mut variables = block.split('\0').filter_map(|entry| entry.split_once('='));
        Ok(variables.find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1.into()))
    };
    search()
        .or_else(|error| if Doubt::of(&error) == Doubt::Shortage { Err(error) } else { Ok(None) })
}

/// The security identifier (SID) of the process's user.
fn user(pid: Pid) -> Result<Vec<u8>> {
    #[repr(C)]
    struct Reply(TOKEN_USER, [u8; SECURITY_MAX_SID_SIZE as usize]);
    let process = raw::open(pid, PROCESS_QUERY_LIMITED_INFORMATION)?.ok_or(ErrorKind::NotFound)?;
    let (mut token, mut reply) = (null_mut(), Reply(TOKEN_USER::default(), [0; 68]));
    let (buffer, size) = ((&raw mut reply).cast(), size_of::<Reply>() as u32);
    // SAFETY: the token is a new handle, and `buffer` has `size` writable bytes. On success the
    // reply's header points to the SID behind it.
    unsafe {
        raw::check(OpenProcessToken(process.as_raw_handle(), TOKEN_QUERY, &mut token))?;
        let token = raw::own(token)?;
        raw::check(GetTokenInformation(token.as_raw_handle(), TokenUser, buffer, size, &mut 0))?;
        let sid = reply.0.User.Sid;
        Ok(slice::from_raw_parts(sid.cast(), GetLengthSid(sid) as usize).to_vec())
    }
}
