//! What kind of file system a file is on.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;

use procfs::process::MountInfo;
use rustix::fs::{fstatfs, fstatvfs, major, minor};

// The magic numbers of statfs(2).
const TMPFS: u32 = 0x0102_1994;
const OVERLAYFS: u32 = 0x794C_7630;
const XFS: u32 = 0x5846_5342;
/// Disks that only one kernel mounts at a time: ext, xfs, btrfs, f2fs, zfs and bcachefs.
const DISKS: [u32; 6] = [0xEF53, XFS, 0x9123_683E, 0xF2F5_2010, 0x2FC1_2FC1, 0xCA45_1A4E];

pub struct FileSystem {
    magic: u32,
    device: u64,
    /// `f_fsid`. Most disks derive it from their UUID.
    id: u64,
}

impl FileSystem {
    pub fn of(file: &File) -> io::Result<Self> {
        let (magic, id) = (fstatfs(file)?.f_type as u32, fstatvfs(file)?.f_fsid);
        Ok(Self { magic, device: file.metadata()?.dev(), id })
    }

    pub fn is_overlay(&self) -> bool {
        self.magic == OVERLAYFS
    }

    fn has_local_type(&self) -> bool {
        self.magic == TMPFS || DISKS.contains(&self.magic)
    }

    /// Whether it is known that no other kernel has this file system mounted.
    pub fn is_local(&self) -> io::Result<bool> {
        if !self.has_local_type() {
            return Ok(false);
        }
        // 9p reports the type of its server's disk as its own, and only the mount table gives it
        // away. Like every file system without a block device, it has the major number 0.
        if major(self.device) != 0 {
            return Ok(true);
        }
        let device = format!("0:{}", minor(self.device));
        let shared = |mount: MountInfo| mount.fs_type == "9p" && mount.majmin == device;
        let table = super::proc::optional(fs::read("/proc/thread-self/mountinfo"))?;
        Ok(table.is_some_and(|table| {
            !String::from_utf8_lossy(&table).lines().flat_map(MountInfo::from_line).any(shared)
        }))
    }

    /// Tells it from the other file systems of this machine. The id of a local one is preferred,
    /// since a device number can change at a reboot.
    pub fn volume(&self) -> u64 {
        if self.has_local_type() && self.id != 0 { self.id } else { self.device }
    }

    /// The id of a local disk, which no other machine's disk has. XFS has none: its `f_fsid` is
    /// its device number.
    pub fn disk_id(&self) -> io::Result<Option<u64>> {
        let unique = DISKS.contains(&self.magic) && self.magic != XFS && self.id != 0;
        Ok((unique && self.is_local()?).then_some(self.id))
    }
}
