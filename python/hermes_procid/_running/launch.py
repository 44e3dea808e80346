"""Spawning a keeper on POSIX, through the plain `subprocess.Popen`."""

import contextlib
import errno
import fcntl
import operator
import os
import signal
import sys
import time
import warnings

from .. import Process, _native
from .._hints import Any
from .channel import Channel
from .descriptors import inheritable_descriptors
from .options import Options
from .plain import Spawner
from .protocol import request, stop_request
from .steps import ANSWER_TIME, wake

# As `subprocess` chooses it.
_SHELL = "/system/bin/sh" if hasattr(sys, "getandroidapilevel") else "/bin/sh"
_CANNOT_RUN = (errno.ENOENT, errno.EACCES, errno.ENOEXEC)
# How long `call_off` waits for a keeper that may not exist.
_LONGEST_START = 5.0


def launch(
    options: Options,
    keywords: dict[str, Any],
    channel: Channel,
    spawner: Spawner,
    *,
    with_front: bool,
) -> Any:
    """Spawn our child, and return the program that the command names.

    `keywords` are those of `subprocess.Popen`. Our child is the keeper, or else the front.
    """
    keywords = dict(keywords)
    program, command = _command(keywords)
    argv: list[Any] = options.argv()
    executable = argv[0]
    argv += ["--executable=--"] if os.fsdecode(program) == "--" else ["--executable", program]
    if not with_front:
        argv += ["--alone", *_placement(keywords)]
    argv += [*options.about_streams(keywords), "--channel", str(channel.keepers_end())]
    for_command = _passed_descriptors(keywords)
    for_keeper = [channel.keepers_end()]
    try:
        if keywords.get("user") is not None and os.path.exists("/proc/self/fd"):
            # That user may be unable to reach the package, as in a venv under /root.
            for_keeper.append(_open_above_stdio(executable))
            argv = [f"/proc/self/fd/{for_keeper[1]}", *argv[1:], "--close", str(for_keeper[1])]
        if keywords.get("preexec_fn") is not None:
            from .preexec import Forks, callers_peak

            argv += ["--callers-peak", str(callers_peak())]
            forks = Forks(argv, command, program, keywords, for_command, for_keeper)
            keywords["preexec_fn"] = forks.with_front if with_front else forks.alone
        keywords["close_fds"] = True
        keywords["pass_fds"] = (*for_command, *for_keeper)
        spawner.spawn([*argv, "--", *command], keywords)
    except OSError as error:
        if error.filename in (executable, argv[0]) and error.errno in _CANNOT_RUN:
            raise RuntimeError(
                f"hermes_procid cannot run its own executable {executable}: {error.strerror}. "
                "Reinstall the package, in a folder that the command's user can read."
            ) from None
        if error.filename == argv[0]:
            error.filename = program
        raise
    finally:
        for fd in for_keeper[1:]:
            os.close(fd)
    channel.after_spawn()
    return program


def call_off(channel: Channel, spawner: Spawner) -> None:
    """After an exception in `launch`: end and reap the keeper, if one was spawned all the same.

    Ctrl+C can interrupt `subprocess` between its fork and its note of the PID. The keeper is then
    known only once it names itself on the channel.
    """
    channel.after_spawn()
    channel.send(stop_request("stop", None))
    channel.send(request("await"))
    replies = channel.replies
    # A process that the caller has forked meanwhile holds the keeper's end open, keeper or not.
    deadline = time.monotonic() + _LONGEST_START
    while not (channel.is_closed or replies.report):
        channel.wait(ANSWER_TIME)
        if replies.count("ready"):
            channel.send(request("take"))
        if replies.keeper:
            wake(replies.keeper)
        elif time.monotonic() > deadline:
            break
        elif not channel.is_closed:
            _wake_all_keepers()
    channel.close()
    pid = spawner.abandon()
    with contextlib.suppress(OSError):
        marker = _native._child_marker(pid) if pid else replies.keeper
        if marker:
            _reap(Process._reported(marker))


def _wake_all_keepers() -> None:
    """A keeper that was stopped before it has named itself is one of our children."""
    with contextlib.suppress(OSError), Process() as caller:
        for child in caller.children():
            with contextlib.suppress(OSError), child:
                if child.name() in ("hermes-procid", "procid-keeper") and child._is_stopped():
                    child.send_signal(signal.SIGCONT)


def _reap(child: Process) -> None:
    with child:
        _native._reap_later(child.pid)
        child.send_signal(signal.SIGCONT)
        child.wait_gone(1)
    _native._reap_ended()


def _open_above_stdio(path: str) -> int:
    with open(path, "rb", buffering=0) as file:
        return fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3)


def _command(keywords: dict[str, Any]) -> tuple[Any, list[Any]]:
    """The program and its argv, which are taken out of `keywords`."""
    args, executable = keywords.pop("args"), keywords.pop("executable", None)
    shell = keywords.pop("shell", False)
    command = [args] if isinstance(args, str | bytes | os.PathLike) else list(args)
    if shell:
        if isinstance(args, os.PathLike):
            raise TypeError("path-like args is not allowed when shell is true")
        command = [executable or _SHELL, "-c", *command]
    return command[0] if executable is None else executable, command


def _placement(keywords: dict[str, Any]) -> list[str]:
    """A session or a group that the caller asks for is the command's, and not the keeper's."""
    wants_session = keywords.pop("start_new_session", False)
    group = keywords.pop("process_group", None)
    words = ["--session"] if wants_session else []
    if group is not None and operator.index(group) >= 0:
        words += ["--group", str(int(group))]
    return words


def _passed_descriptors(keywords: dict[str, Any]) -> list[int]:
    """Passing the channel makes `subprocess` close the rest, so those to be kept are listed."""
    passed = list(keywords.get("pass_fds") or ())
    if passed and not keywords.get("close_fds", True):
        warnings.warn("pass_fds overriding close_fds.", RuntimeWarning, stacklevel=2)
        keywords["close_fds"] = True
    return passed if keywords.get("close_fds", True) else inheritable_descriptors()
