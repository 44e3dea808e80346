//! bsd/kern/kern_descrip.c: file ports.
//!
//! A port keeps an open file description alive, and neither a fork nor an exec passes it on. On
//! Linux a mapping with `MADV_DONTFORK` does the same, though not for a folder.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::SeqCst};

use linux::{MADV_DONTFORK, MAP_FAILED, MAP_PRIVATE, PROT_NONE, c_int, c_void};

/// The mappings, by the name of their port. Names are handed out in turn.
static PAGES: [AtomicPtr<c_void>; 4096] = [const { AtomicPtr::new(null_mut()) }; 4096];
static NEXT: AtomicU32 = AtomicU32::new(0);

#[unsafe(no_mangle)]
static mach_task_self_: u32 = 0;

/// `sys_fileport_makeport`
#[unsafe(no_mangle)]
unsafe extern "C" fn fileport_makeport(fd: c_int, port: *mut u32) -> c_int {
    unsafe {
        let page = linux::mmap(null_mut(), 1, PROT_NONE, MAP_PRIVATE, fd, 0);
        if page == MAP_FAILED {
            return -1;
        }
        *port = NEXT.fetch_add(1, SeqCst) % PAGES.len() as u32;
        PAGES[*port as usize].store(page, SeqCst);
        linux::madvise(page, 1, MADV_DONTFORK)
    }
}

/// With its last send right, `fileport_no_senders` lets go of the description.
#[unsafe(no_mangle)]
unsafe extern "C" fn mach_port_deallocate(_task: u32, port: u32) -> c_int {
    unsafe { linux::munmap(PAGES[port as usize].load(SeqCst), 1) }
}
