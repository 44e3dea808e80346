"""What /proc shows of the processes in a run's namespace, read without the library."""

import contextlib
import os
from signal import SIGHUP, SIGTERM
from typing import NamedTuple

# A puppet's own descriptors are these.
_PUPPETS_DESCRIPTORS = range(100, 103)


class Entry(NamedTuple):
    pid: int
    name: str
    state: str
    parent: int
    group: int
    session: int
    terminal: int
    foreground: int
    threads: int
    blocked: int
    ignored: int
    caught: int

    @property
    def is_alive(self):
        return self.state not in "ZX"

    @property
    def ignores_hup(self):
        return bool(self.ignored >> (SIGHUP - 1) & 1)

    @property
    def hears_term(self):
        return bool((self.caught & ~self.blocked) >> (SIGTERM - 1) & 1)


def _read(path):
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 65536).decode(errors="replace")
    finally:
        os.close(fd)


def _stat_lines():
    """Of each process but this one, which is PID 1. `None` for one that has just been reaped."""
    for pid in os.listdir("/proc"):
        if pid.isdigit() and pid != "1":
            try:
                yield pid, _read(f"/proc/{pid}/stat")
            except (FileNotFoundError, ProcessLookupError):
                yield pid, None


def _entry(line):
    head, _, tail = line.rpartition(") ")
    pid, _, name = head.partition(" (")
    fields = tail.split()
    numbers = [int(fields[index]) for index in (1, 2, 3, 4, 5, 17, 29, 30, 31)]
    return Entry(int(pid), name, fields[0], *numbers)


def at_rest():
    """Every process, or `None` if any thread could run."""
    entries = []
    for pid, line in _stat_lines():
        if line is None:
            return None
        entry = _entry(line)
        if entry.state in "RD" or (entry.threads > 1 and _has_running_thread(pid)):
            return None
        entries.append(entry)
    return entries


def _has_running_thread(pid):
    try:
        lines = [_read(f"/proc/{pid}/task/{id}/stat") for id in os.listdir(f"/proc/{pid}/task")]
    except (FileNotFoundError, ProcessLookupError):
        return True
    return any(_entry(line).state in "RD" for line in lines)


def busy_folders(entries):
    folders = set()
    for entry in entries:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            folders.add(os.path.basename(os.readlink(f"/proc/{entry.pid}/cwd")))
    return sorted(folders & {"home", "work"})


def view(command, caller, names):
    """What the command can learn about itself. `names` has a name for each stream's inode."""
    proc = f"/proc/{command.pid}"
    status = dict(line.split(":", 1) for line in _read(f"{proc}/status").splitlines())
    kept = ("Umask", "Uid", "Gid", "Groups", "SigPnd", "ShdPnd", "SigBlk", "SigIgn", "NoNewPrivs")
    seen = {name: status[name].strip() for name in kept}
    # Where `subprocess` uses glibc's `posix_spawn`, the library's own two signals are ignored.
    seen["SigIgn"] = f"{int(seen['SigIgn'], 16) & ~(0b11 << 31):x}"
    for file in ("cmdline", "limits", "oom_score_adj"):
        seen[file] = _read(f"{proc}/{file}")
    for variable in filter(None, _read(f"{proc}/environ").split("\0")):
        name, _, value = variable.partition("=")
        seen[f"variable {name}"] = value
    for fd in os.listdir(f"{proc}/fd"):
        if int(fd) not in _PUPPETS_DESCRIPTORS:
            file = os.stat(f"{proc}/fd/{fd}")
            kind = os.readlink(f"{proc}/fd/{fd}").partition(":")[0]
            flags = _read(f"{proc}/fdinfo/{fd}").split()[3]
            seen[f"descriptor {fd}"] = [names.get((file.st_dev, file.st_ino), kind), flags]
    return seen | {
        "folder": os.readlink(f"{proc}/cwd"),
        "nice": os.getpriority(os.PRIO_PROCESS, command.pid),
        "leads its group": command.group == command.pid,
        "leads its session": command.session == command.pid,
        "is in the caller's group": command.group == caller,
        "is in the caller's session": command.session == caller,
        "has a terminal": command.terminal != 0,
        "is in the foreground": command.foreground == command.group,
    }
