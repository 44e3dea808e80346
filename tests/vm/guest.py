"""Changes to the whole machine, which only the throwaway guest of `make test-vm` may undergo."""

import time
from pathlib import Path


def require_guest():
    if "hermes_procid_guest=1" not in Path("/proc/cmdline").read_text().split():
        raise RuntimeError("this changes the whole machine: run it through `make test-vm`")


def set_clock(epoch_seconds):
    require_guest()
    time.clock_settime(time.CLOCK_REALTIME, epoch_seconds)


def step_clock(seconds):
    set_clock(time.time() + seconds)


def centre_boot_time():
    """Put the boot at a half second, so that a step's own delay cannot tip the whole `btime`."""
    uptime = time.clock_gettime(time.CLOCK_BOOTTIME)
    set_clock(int(time.time() - uptime) + 0.5 + uptime)


def set_machine_id(text):
    require_guest()
    Path("/etc/machine-id").write_text(text)


def next_pid(pid):
    """Give `pid`, which must be free, to the next process."""
    require_guest()
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
