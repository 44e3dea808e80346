//! The access list for an object that this process creates.
#![allow(unsafe_code)]

use std::io::Result;
use std::os::windows::io::AsRawHandle;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Security::{
    GetTokenInformation, InitializeSecurityDescriptor, SECURITY_ATTRIBUTES, SECURITY_DESCRIPTOR,
    SetSecurityDescriptorDacl, TOKEN_DEFAULT_DACL, TOKEN_QUERY, TokenDefaultDacl,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::raw;

const DESCRIPTOR_REVISION: u32 = 1;

/// Calls `create` with attributes that hold the default access list of our token, or with null if
/// there is no such list.
///
/// Most objects get that list anyway, but a named pipe gets a fixed one. The fixed list shuts out a
/// write-restricted token, as in Codex's sandbox, even from a pipe that the token has made itself.
pub fn with_default_access<T>(
    create: impl FnOnce(*const SECURITY_ATTRIBUTES) -> Result<T>,
) -> Result<T> {
    let Ok(reply) = default_list() else { return create(null()) };
    // SAFETY: the reply begins with this structure, and is aligned for it.
    let list = unsafe { (*reply.as_ptr().cast::<TOKEN_DEFAULT_DACL>()).DefaultDacl };
    // A descriptor with a null list would admit everyone.
    if list.is_null() {
        return create(null());
    }
    let mut descriptor = SECURITY_DESCRIPTOR::default();
    let descriptor = (&raw mut descriptor).cast();
    // SAFETY: `descriptor` is writable, and `list` points into `reply`, which outlives its use.
    unsafe {
        raw::check(InitializeSecurityDescriptor(descriptor, DESCRIPTOR_REVISION))?;
        raw::check(SetSecurityDescriptorDacl(descriptor, 1, list, 0))?;
    }
    create(&SECURITY_ATTRIBUTES {
        nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
        lpSecurityDescriptor: descriptor,
        bInheritHandle: 0,
    })
}

/// A `TOKEN_DEFAULT_DACL`, followed by the list that it points to.
fn default_list() -> Result<Vec<usize>> {
    let (mut token, mut size) = (null_mut(), 0);
    // SAFETY: `token` and `size` are writable, the token is a new handle, and `reply` has `size` bytes.
    unsafe {
        raw::check(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
        let token = raw::own(token)?;
        // This call fails, and says how much room the next one needs.
        GetTokenInformation(token.as_raw_handle(), TokenDefaultDacl, null_mut(), 0, &mut size);
        let mut reply = vec![0_usize; size as usize / size_of::<usize>() + 1];
        let buffer = reply.as_mut_ptr().cast();
        let token = token.as_raw_handle();
        raw::check(GetTokenInformation(token, TokenDefaultDacl, buffer, size, &mut size))?;
        Ok(reply)
    }
}
