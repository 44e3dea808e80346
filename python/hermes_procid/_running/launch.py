"""Starting a keeper on POSIX, through the plain `subprocess.Popen`."""

import _socket
import contextlib
import errno
import fcntl
import os
import posix
import subprocess
import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from .. import Process, _native
from .channel import Channel, socket_pair
from .options import Options
from .plain import Spawn
from .steps import stop_and_hang_up, take

# As `subprocess` chooses it.
_SHELL = "/system/bin/sh" if hasattr(sys, "getandroidapilevel") else "/bin/sh"
_CANNOT_RUN = (errno.ENOENT, errno.EACCES, errno.ENOEXEC)


def launch(
    options: Options, keywords: dict[str, Any], spawn: Spawn, *, with_front: bool
) -> tuple["subprocess.Popen[Any]", Channel, Any]:
    """Return our child, the channel to the keeper, and the program that the command names.

    `keywords` are those of `subprocess.Popen`. Our child is the keeper, or else the front.
    """
    keywords = dict(keywords)
    program, command = _command(keywords)
    argv: list[Any] = options.argv()
    argv += ["--executable=--"] if os.fsdecode(program) == "--" else ["--executable", program]
    if not with_front:
        argv += ["--alone", *_placement(keywords)]
    argv += options.quiet(keywords)
    passed = _passed_descriptors(keywords)
    executable = argv[0]
    ours, *keepers = socket_pair()
    channel, is_spawned = Channel(ours), False
    try:
        argv += ["--channel", str(keepers[0])]
        if keywords.get("user") is not None and os.path.exists("/proc/self/fd"):
            # That user may be unable to reach the package, as in a venv under /root.
            keepers.append(_open_above_stdio(executable))
            argv = [f"/proc/self/fd/{keepers[1]}", *argv[1:], "--close", str(keepers[1])]
        if keywords.get("preexec_fn") is not None:
            fork = _Forks(argv, command, program, keywords, passed, keepers)
            keywords["preexec_fn"] = fork.with_front if with_front else fork.alone
        keywords |= {"close_fds": True, "pass_fds": (*passed, *keepers)}
        child = spawn([*argv, "--", *command], **keywords)
        _close_each(keepers)
        is_spawned = True
        return child, channel, program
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
        if not is_spawned:
            _close_each(keepers)
            _call_off(channel)


def _close_each(fds: list[int]) -> None:
    while fds:
        os.close(fds.pop())


def _call_off(channel: Channel) -> None:
    """Ctrl+C can interrupt `subprocess` after its fork, and leave a keeper that nobody knows of."""
    take(stop_and_hang_up(channel))
    if channel.replies.keeper:
        keeper = Process._reported(channel.replies.keeper)
        with contextlib.suppress(OSError):
            _native._reap_later(keeper.pid)
            keeper.wait_gone(0 if channel.replies.stays else 1)
        _native._reap_ended()


def _open_above_stdio(path: str) -> int:
    with open(path, "rb", buffering=0) as file:
        return fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3)


def _command(keywords: dict[str, Any]) -> tuple[Any, list[Any]]:
    args, executable = keywords.pop("args"), keywords.pop("executable", None)
    command = [args] if isinstance(args, str | bytes | os.PathLike) else list(args)
    if keywords.pop("shell", False):
        if isinstance(args, os.PathLike):
            raise TypeError("path-like args is not allowed when shell is true")
        command = [executable or _SHELL, "-c", *command]
    return command[0] if executable is None else executable, command


def _placement(keywords: dict[str, Any]) -> list[str]:
    """A session or a group that the caller asks for is the command's, and not the keeper's."""
    words = ["--session"] if keywords.pop("start_new_session", False) else []
    group = keywords.pop("process_group", None)
    if group is not None and range(group).stop >= 0:
        words += ["--group", str(int(group))]
    return words


def _passed_descriptors(keywords: dict[str, Any]) -> list[int]:
    """Passing the channel makes `subprocess` close the rest, so those to be kept are listed."""
    passed = list(keywords.get("pass_fds") or ())
    if passed and not keywords.get("close_fds", True):
        warnings.warn("pass_fds overriding close_fds.", RuntimeWarning, stacklevel=2)
        keywords["close_fds"] = True
    return passed if keywords.get("close_fds", True) else _inheritable_descriptors()


def _inheritable_descriptors() -> list[int]:
    return [fd for fd in map(int, os.listdir("/dev/fd")) if fd > 2 and _is_inheritable(fd)]


def _is_inheritable(fd: int) -> bool:
    try:
        return os.get_inheritable(fd)
    except OSError:
        return False


class _Forks:
    """Has a `preexec_fn` run in the command alone.

    That function exists only in this interpreter. So the child that `subprocess` has forked forks
    the command, and only then becomes the keeper. It calls `posix`, since gevent patches `os`.
    """

    def __init__(
        self,
        argv: list[Any],
        command: list[Any],
        program: Any,
        keywords: dict[str, Any],
        passed: list[int],
        keepers: list[int],
    ) -> None:
        os.stat(argv[0])  # After the fork, this error would pass for one of `preexec_fn`.
        self._argv, self._command, self._program = argv, command, program
        self._prepare: Callable[[], object] = keywords["preexec_fn"]
        self._env, self._keepers = keywords.get("env"), keepers
        self._kept = passed if keywords.get("close_fds", True) else None

    def with_front(self) -> NoReturn:
        front, (fronts_end, keepers_end) = os.getpid(), socket_pair()
        if keeper := posix.fork():
            self._become_supervisor(("--keeper", keeper, fronts_end))
        posix.close(fronts_end)
        self.alone(("--front", front, keepers_end))

    def alone(self, *links: tuple[str, int, int]) -> NoReturn:
        keepers_end, self._gate = socket_pair()
        if command := posix.fork():
            self._become_supervisor(*links, ("--forked", command, keepers_end))
        number = 0
        try:
            for fd in (*self._keepers, keepers_end, *(fd for _, _, fd in links)):
                posix.close(fd)
            number = self._become_command()
        finally:
            try:
                posix.write(self._gate, number.to_bytes(4, sys.byteorder, signed=True))
            finally:
                posix._exit(1)

    def _become_supervisor(self, *links: tuple[str, int, int]) -> NoReturn:
        argv = list(self._argv)
        for option, pid, fd in links:
            os.set_inheritable(fd, True)
            argv += [option, f"{pid}:{fd}"]
        for fd in self._keepers:
            os.set_inheritable(fd, True)
        self._exec(argv[0], [*argv, "--", *self._command])

    def _become_command(self) -> int:
        """Returns the exec's error number, for `Held` in src/supervise/posix/launch.rs."""
        word = posix.read(self._gate, 1)
        if not word:
            posix._exit(1)
        if word.lower() == b"s":
            os.setsid()
        # They are listed, since some builds of Python close a range by trying every number in it.
        unwanted = _inheritable_descriptors()
        self._prepare()
        marks = self._take_marks() if word.isupper() else []
        if self._kept is not None:
            with contextlib.suppress(OSError):  # It may have lowered the limit on descriptors.
                unwanted = _inheritable_descriptors()
            for fd in {*unwanted} - {*self._kept, *marks}:
                os.closerange(fd, fd + 1)
            for fd in self._kept:
                os.set_inheritable(fd, True)
        try:
            self._exec(self._program, self._command)
        except OSError as error:
            return error.errno or 0

    def _take_marks(self) -> list[int]:
        """On macOS, take the variable and the pipe by which the keeper finds orphans.

        Returns the pipe's descriptor. `send_marks` in src/supervise/posix/strays.rs sends them.
        """
        # `preexec_fn` may have closed the gate, and a limit on descriptors may refuse the pipe.
        with contextlib.suppress(OSError, ValueError):
            gate = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, self._gate)
            try:
                gate.setblocking(True)
                words, passed, _, _ = gate.recvmsg(4096, _socket.CMSG_SPACE(4))
            finally:
                gate.detach()
            number, name, value = words.decode().split(" ", 2)
            os.putenv(name, value)
            self._env = self._env if self._env is None else {**self._env, name: value}
            for _, _, data in passed:
                pipe, wanted = int.from_bytes(data, sys.byteorder), int(number)
                if self._gate == wanted:
                    self._gate = fcntl.fcntl(wanted, fcntl.F_DUPFD_CLOEXEC, 3)
                if pipe != wanted:
                    os.dup2(pipe, wanted)
                    posix.close(pipe)
                return [wanted]
        return []

    def _exec(self, program: Any, argv: list[Any]) -> NoReturn:
        if self._env is None:
            os.execvp(program, argv)
        os.execvpe(program, argv, self._env)
