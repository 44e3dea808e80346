"""Starting the wrapper on Windows. _running.py puts the methods here into its `Popen`."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from . import Process, _native, process_marker

assert sys.platform == "win32"  # Tells a type checker on another system to skip the rest.

import _winapi  # noqa: E402

_CREATE_SUSPENDED = 0x4
_PROCESS_TERMINATE = 0x1


def stand_for(argv: list[str]) -> int:
    """In place of an exec: be the wrapper's front, as in src/supervise/windows/front.rs."""
    for event in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(event, signal.SIG_IGN)
    env = os.environ | {"HERMES_PROCID_FRONT": process_marker()}
    status = subprocess.call(argv, env=env, close_fds=False)
    return status - (status >> 31 << 32)  # `sys.exit` takes a signed 32-bit number.


def _execute_child(
    self: Any,
    args: Any,
    executable: Any,
    preexec_fn: None,
    close_fds: bool,
    pass_fds: Any,
    cwd: Any,
    env: Any,
    startupinfo: Any,
    creationflags: int,
    shell: bool,
    *rest: Any,
) -> None:
    if creationflags & _CREATE_SUSPENDED:
        raise ValueError("CREATE_SUSPENDED would suspend the wrapper, and not the command")
    command = _command(args, executable, shell)
    if shell:
        startupinfo = startupinfo.copy() if startupinfo else subprocess.STARTUPINFO()
        startupinfo.dwFlags |= subprocess.STARTF_USESHOWWINDOW
        startupinfo.wShowWindow = subprocess.SW_HIDE

    number = int.from_bytes(os.urandom(4)) >> 1
    with _report_pipe(number) as pipe:
        argv = [*self._wrapper, "--report", str(number), *command]
        spawn = (preexec_fn, close_fds, pass_fds, cwd, env, startupinfo, creationflags, False)
        subprocess.Popen._execute_child(self, argv, None, *spawn, *rest)  # type: ignore[attr-defined]
        try:
            _await_start(self, pipe)
        except BaseException:
            # A wrapper that is still starting would miss a request to end. Its job ends with it.
            if hasattr(self, "process"):
                self._ask_to_end()
            else:
                subprocess.Popen.kill(self)
            self.wait()
            raise


def _command(args: Any, executable: Any, shell: bool) -> list[str]:
    """The end of the wrapper's argv. After `--executable`, the wrapper adds no quotes."""
    if isinstance(args, bytes | os.PathLike):
        if shell:
            raise TypeError("bytes or path-like args is not allowed when shell is true")
        args = [args]
    program = None if executable is None else os.path.abspath(os.fsdecode(executable))
    if shell:
        line = args if isinstance(args, str) else subprocess.list2cmdline(args)
        program = program or _shell()
        return ["--executable", program, "--", program, f'/c "{line}"']
    if isinstance(args, str):
        name, tail = _split(args)
        return ["--executable", program or _find(name) or name, "--", name, *filter(None, [tail])]
    name, *words = [os.fsdecode(word) for word in args] or [""]
    return ["--", program or _find(name) or name, *words]


def _shell() -> str:
    """As `subprocess` chooses it. A search could find a `cmd.exe` in the current folder."""
    if shell := os.environ.get("COMSPEC"):
        return shell
    shell = os.path.join(os.environ.get("SYSTEMROOT", ""), "System32", "cmd.exe")
    if not os.path.isabs(shell):
        raise FileNotFoundError("shell not found: neither %ComSpec% nor %SystemRoot% is set")
    return shell


def _split(line: str) -> tuple[str, str]:
    """The program and the rest. As for `CreateProcess`, a path with spaces need not be quoted."""
    if line.startswith('"'):
        name, _, tail = line[1:].partition('"')
        return name, tail.lstrip(" \t")
    splits = [(line[: gap.start()], line[gap.end() :]) for gap in re.finditer(r"[ \t]+|\Z", line)]
    return next((split for split in splits if _find(split[0])), splits[0])


def _find(name: str) -> str | None:
    """Search as `CreateProcess` would in this process. The wrapper has another folder and PATH."""
    folders = [""]
    if not os.path.dirname(name):
        windows = os.environ.get("SYSTEMROOT", r"C:\Windows")
        folders = [
            os.path.dirname(_winapi.GetModuleFileName(0)),
            *([] if "NODEFAULTCURRENTDIRECTORYINEXEPATH" in os.environ else [""]),
            os.path.join(windows, "System32"),
            windows,
            *filter(None, os.environ.get("PATH", "").replace('"', "").split(";")),
        ]
    file = name if os.path.splitext(name)[1] else name + ".exe"
    paths = (os.path.join(folder, file) for folder in folders)
    return next((os.path.abspath(path) for path in paths if os.path.isfile(path)), None)


@contextlib.contextmanager
def _report_pipe(number: int) -> Iterator[int]:
    """The named pipe that `take_descriptor` in src/sys/windows/streams.rs connects to."""
    mode = _winapi.PIPE_ACCESS_INBOUND | _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE
    name, mode = rf"\\.\pipe\hermes-procid-{number}", mode | _winapi.FILE_FLAG_OVERLAPPED
    pipe = _winapi.CreateNamedPipe(name, mode, 0, 1, 0, 4096, 0, _winapi.NULL)
    try:
        yield pipe
    finally:
        _winapi.CloseHandle(pipe)


def _report_lines(pipe: int, wrapper: int) -> Iterator[bytes]:
    """What the wrapper writes, until it ends."""

    def completes(operation: Any) -> bool:
        try:
            return _winapi.WaitForMultipleObjects([operation.event, wrapper], False, -1) == 0
        finally:
            operation.cancel()

    unfinished = b""
    with contextlib.suppress(BrokenPipeError):
        # A wrapper that has connected and left again makes this fail, but its report can be read.
        with contextlib.suppress(BrokenPipeError):
            connecting = _winapi.ConnectNamedPipe(pipe, overlapped=True)
            if not completes(connecting):
                return
            connecting.GetOverlappedResult(True)
        while completes(reading := _winapi.ReadFile(pipe, 4096, overlapped=True)[0]):
            reading.GetOverlappedResult(True)
            *lines, unfinished = (unfinished + (reading.getbuffer() or b"")).split(b"\n")
            yield from lines


def _await_start(self: Any, pipe: int) -> None:
    """Read what src/supervise/report.rs writes."""
    for line in _report_lines(pipe, self._handle):
        name, value = line.decode().split()
        if name == "command":
            self.process = Process._reported(value)
        elif name == "keeper":
            self._keeper = Process._reported(value)
        elif int(value):
            import ctypes

            raise ctypes.WinError(int(value))
        else:
            return
    if not hasattr(self, "process"):
        raise ChildProcessError(f"{self._wrapper[0]} ended with {self.wait()} at start-up")


def send_signal(self: Any, sig: int) -> None:
    """TERM is `terminate`. A console event goes to the wrapper's process group."""
    subprocess.Popen.send_signal(self, sig)


def terminate(self: Any) -> None:
    """End the command with the status 1, as `subprocess` does, and then what it leaves."""
    if self.poll() is not None:
        return
    # If the command has ended, or cannot be opened, the request below is all that is needed.
    with contextlib.suppress(OSError):
        handle = _winapi.OpenProcess(_PROCESS_TERMINATE, False, self.process.pid)
        try:
            # If the command is still alive, it is the process that was opened.
            if self.process.is_alive():
                _winapi.TerminateProcess(handle, 1)
        finally:
            _winapi.CloseHandle(handle)
    self._ask_to_end()


kill = terminate


def _ask_to_end(self: Any) -> None:
    # Our handle on the wrapper keeps its PID from being reused.
    with contextlib.suppress(ProcessLookupError), Process(self.pid) as wrapper:
        wrapper.send_signal(_native._END_REQUEST)


def _has_cleared_up(self: Any, timeout: float | None) -> bool:
    """If the wrapper was killed, its second process or the kernel is still ending the command."""
    if self._keeper:
        # These mean that the caller has closed `process`, or doubt.
        with contextlib.suppress(ValueError, OSError):
            if not (self._keeper.wait_gone(timeout) and self.process.wait_gone(timeout)):
                return False
    self._keeper = None
    return True
