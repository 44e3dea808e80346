"""Running a `preexec_fn` in the command alone."""

import _socket
import contextlib
import fcntl
import os
import posix
import resource
import signal
import sys
from collections.abc import Callable

from .. import _native
from .._hints import Any, NoReturn
from .descriptors import inheritable_descriptors


def callers_peak() -> int:
    """In bytes. A forked command starts with our memory, which must not pass for its own peak."""
    unit = 1 if sys.platform == "darwin" else 1024
    return max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, 1)


class Forks:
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
        commands_fds: list[int],
        keepers_fds: list[int],
    ) -> None:
        os.stat(argv[0])  # After the fork, this error would pass for one of `preexec_fn`.
        self._argv, self._command, self._program = argv, command, program
        self._prepare: Callable[[], object] = keywords["preexec_fn"]
        self._env = keywords.get("env")
        self._keepers_fds = keepers_fds
        # The descriptors that the command is to keep. `None` means all that are inheritable.
        self._kept = commands_fds if keywords.get("close_fds", True) else None

    def with_front(self) -> NoReturn:
        _drop_signal_handlers()
        front = os.getpid()
        fronts_end, keepers_end = _socket_pair()
        keeper = posix.fork()
        if keeper:
            self._become_supervisor(("--keeper", keeper, fronts_end))
        posix.close(fronts_end)
        self.alone(("--front", front, keepers_end))

    def alone(self, *links: tuple[str, int, int]) -> NoReturn:
        """A link is an option of the keeper, a PID, and a socket to that process."""
        _drop_signal_handlers()
        keeper = os.getpid()
        keepers_end, self._gate = _socket_pair()
        command = posix.fork()
        if command:
            self._become_supervisor(*links, ("--forked", command, keepers_end))
        number = 0
        try:
            for fd in (*self._keepers_fds, keepers_end, *(fd for _, _, fd in links)):
                posix.close(fd)
            _native._die_with_parent()
            number = self._become_command(keeper)
        finally:
            try:
                posix.write(self._gate, number.to_bytes(4, sys.byteorder, signed=True))
            finally:
                posix._exit(1)

    def _become_supervisor(self, *links: tuple[str, int, int]) -> NoReturn:
        argv = list(self._argv)
        for option, pid, fd in links:
            _keep_across_exec(fd)
            argv += [option, f"{pid}:{fd}"]
        for fd in self._keepers_fds:
            _keep_across_exec(fd)
        self._exec(argv[0], [*argv, "--", *self._command])

    def _become_command(self, keeper: int) -> int:
        """Returns the exec's error number, which the keeper reads in its launch.rs."""
        # The keeper's word to go on: "s" for a new session, and a capital if marks follow.
        word = posix.read(self._gate, 1)
        # A keeper that died before `_die_with_parent` may have sent its word first.
        if not word or os.getppid() != keeper:
            posix._exit(1)
        if word.lower() == b"s":
            os.setsid()
        # They are listed, since some builds of Python close a range by trying every number in it.
        unwanted = inheritable_descriptors()
        self._prepare()
        marks = self._take_marks() if word.isupper() else []
        if self._kept is not None:
            with contextlib.suppress(OSError):  # It may have lowered the limit on descriptors.
                unwanted = inheritable_descriptors()
            for fd in {*unwanted} - {*self._kept, *marks}:
                os.closerange(fd, fd + 1)
            for fd in self._kept:
                _keep_across_exec(fd)
        try:
            self._exec(self._program, self._command)
        except OSError as error:
            return error.errno or 0

    def _take_marks(self) -> list[int]:
        """Take the variable and the pipe by which a keeper that is no subreaper finds orphans.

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
            if self._env is not None:
                self._env = {**self._env, name: value}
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


def _keep_across_exec(fd: int) -> None:
    """`os.set_inheritable` uses an ioctl, which a sandbox may refuse."""
    fcntl.fcntl(fd, fcntl.F_SETFD, 0)


def _drop_signal_handlers() -> None:
    """The exec would drop them too. Until then, Ctrl+C would pass for an error of `preexec_fn`."""
    for number in range(1, signal.NSIG):
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)


def _socket_pair() -> tuple[int, int]:
    one, other = _socket.socketpair()
    return _as_descriptor(one), _as_descriptor(other)


def _as_descriptor(socket: _socket.socket) -> int:
    """It is not 0, 1 or 2, which the command would take for its own streams."""
    socket.setblocking(True)  # Whatever `socket.setdefaulttimeout` says.
    if socket.fileno() > 2:
        return socket.detach()
    with contextlib.closing(socket):
        return fcntl.fcntl(socket, fcntl.F_DUPFD_CLOEXEC, 3)
