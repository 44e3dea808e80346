"""Linux only: a `fork` that sleeps inside the kernel, as one does that waits for a lock."""

import ctypes
import mmap
import os
import struct

from . import libc

_USERFAULTFD = {"x86_64": 323, "aarch64": 282}
_IOCTL_API, _IOCTL_REGISTER = 0xC018AA3F, 0xC020AA00
_API_VERSION, _EVENT_FORK, _MODE_MISSING = 0xAA, 2, 1
_page = mmap.mmap(-1, mmap.PAGESIZE, access=mmap.ACCESS_COPY)


def hold_forks():
    """Returns a userfaultfd. Each `fork` of this process waits until all have closed it.

    `subprocess` uses `vfork`, which does not wait. Raises `OSError` without CAP_SYS_PTRACE.
    """
    fd = libc.call("syscall", _USERFAULTFD[os.uname().machine], os.O_CLOEXEC)
    address = ctypes.addressof(ctypes.c_char.from_buffer(_page))
    for request, fields in [
        (_IOCTL_API, struct.pack("3Q", _API_VERSION, _EVENT_FORK, 0)),
        (_IOCTL_REGISTER, struct.pack("4Q", address, len(_page), _MODE_MISSING, 0)),
    ]:
        libc.call("ioctl", fd, request, ctypes.create_string_buffer(fields))
    return fd
