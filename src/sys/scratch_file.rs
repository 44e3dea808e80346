//! A file without a name, to which several processes can append.

use std::fs::{self, File};
use std::io;

use crate::model::pid::Pid;

pub fn create() -> io::Result<File> {
    // A file in memory needs no folder that can be written to.
    #[cfg(all(target_os = "linux", not(target_os = "macos")))]
    if let Ok(file) = create_in_memory() {
        return Ok(file);
    }
    let mut options = File::options();
    options.read(true).append(true).create_new(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    loop {
        let name = format!("hermes-procid-{}-{}.tmp", Pid::current(), super::start_clock());
        let path = std::env::temp_dir().join(name);
        match options.open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
            Ok(file) => return fs::remove_file(path).map(|()| file),
        }
    }
}

#[cfg(all(target_os = "linux", not(target_os = "macos")))]
fn create_in_memory() -> io::Result<File> {
    use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};

    let file = memfd_create("hermes-procid", MemfdFlags::CLOEXEC)?;
    fcntl_setfl(&file, OFlags::APPEND)?;
    Ok(file.into())
}

/// What the file holds from that position on. The writers share the file's own position with us.
pub fn read_from(file: &File, position: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.metadata()?.len().saturating_sub(position) as usize];
    if bytes.is_empty() {
        return Ok(bytes);
    }
    #[cfg(unix)]
    let count = std::os::unix::fs::FileExt::read_at(file, &mut bytes, position)?;
    #[cfg(windows)]
    let count = std::os::windows::fs::FileExt::seek_read(file, &mut bytes, position)?;
    bytes.truncate(count);
    Ok(bytes)
}
