"""`subprocess`, with each command run under `hermes-procid run`. Its types are in _running.pyi."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from typing import Any

from . import (
    Process,
    _executable,
    _native,
    _owner_options,
    _Path,
    _Pid,
    _plain,
    _time_options,
    _words,
)


def _wrapper_argv(
    *,
    owner: str | bytes | Process | bool | None = None,
    parent_pid: _Pid | None = None,
    grace: float = 3.0,
    stop_signal: int | str = signal.SIGTERM,
    linger: float = 2.0,
    spare_detached: bool = False,
    cleanup: Iterable[_Path] | None = None,
) -> list[str]:
    """The wrapper's argv, up to the command."""
    if owner is False and parent_pid is not None:
        raise ValueError("give owner=False or parent_pid, not both")
    words = [_executable(), "run"]
    words += ["--no-owner"] if owner is False else _owner_options(owner, parent_pid)
    words += _time_options(grace, linger)
    words += ["--stop-signal", _native._signal_word("stop_signal", _plain(stop_signal))]
    if spare_detached:
        words.append("--spare-detached")
    if cleanup is not None:
        command, end = _words("cleanup", cleanup), ";"
        while end in command:
            end += ";"
        words += [*(["--cleanup-end", end] if end != ";" else []), "--cleanup", *command, end]
    return words


_OPTION_NAMES = tuple(_wrapper_argv.__kwdefaults__ or ())


def contained(argv: Iterable[_Path], **options: Any) -> list[str]:
    """Return an argv that runs `argv` as if directly, and leaves nothing of it behind."""
    if unknown := [name for name in options if name not in _OPTION_NAMES]:
        raise TypeError(f"contained() has no option {unknown[0]!r}: it takes {_OPTION_NAMES}")
    return [*_wrapper_argv(**options), "--", *_words("argv", argv)]


class Popen(subprocess.Popen):  # type: ignore[type-arg]
    """A `subprocess.Popen` whose command leaves nothing behind, even if this process is killed.

    `pid` is that of a small wrapper, and `process` is the command.
    """

    process: Process

    def __init__(self, *popenargs: Any, **keywords: Any) -> None:
        ours = {name: keywords.pop(name) for name in _OPTION_NAMES if name in keywords}
        self._wrapper = _wrapper_argv(**ours)
        self._keeper: Process | None = None
        super().__init__(*popenargs, **keywords)

    # `Popen.__init__` calls this once it has checked its arguments and made its pipes, and closes
    # the pipes if this raises. The parameters that are named here are the same in every version.
    def _execute_child(
        self,
        args: Any,
        executable: Any,
        preexec_fn: Any,
        close_fds: bool,
        pass_fds: Iterable[int],
        *others: Any,
    ) -> None:
        args = [args] if isinstance(args, str | bytes | os.PathLike) else list(args)
        shell, rest = others[_SHELL_AT], (*others[:_SHELL_AT], False, *others[_SHELL_AT + 1 :])
        if shell:
            if args and isinstance(self.args, os.PathLike):
                raise TypeError("path-like args is not allowed when shell is true")
            args = [executable or _SHELL, "-c", *args]
        program = args[0] if executable is None else executable

        reader, writer = _pipe_above_stdio()
        with open(reader, "rb") as report:
            try:
                options = ["--report", str(writer), "--executable", program]
                argv = [*self._wrapper, *options, "--", args[0], *args[1:]]
                spawn = (preexec_fn, close_fds, (*pass_fds, writer), *rest)
                super()._execute_child(argv, None, *spawn)  # type: ignore[misc]
            except OSError as error:
                if error.errno == errno.E2BIG:
                    error.filename = program
                raise
            finally:
                os.close(writer)
            try:
                self._await_start(report, program)
            except BaseException:
                self.stop()
                raise

    def _await_start(self, report: Iterable[bytes], program: Any) -> None:
        """Read what src/supervise/report.rs writes."""
        for line in report:
            name, value = line.decode().split()
            if name == "command":
                self.process = Process._reported(value)
            elif name == "keeper":
                self._keeper = Process._reported(value)
            elif number := int(value):
                raise OSError(number, os.strerror(number), program)
            else:
                return
        # A signal to our process group can end both the wrapper and a command that has started.
        if not hasattr(self, "process"):
            raise ChildProcessError(f"{self._wrapper[0]} ended with {self.wait()} at start-up")

    def send_signal(self, sig: int) -> None:
        """Send `sig` to the command. If that has ended, TERM or KILL ends the rest sooner."""
        if self.poll() is not None:
            return
        try:
            sent = self.process.send_signal(sig)
        except ValueError:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL)) from None
        except _native.UnverifiedProcessError:
            return super().send_signal(sig)
        if not sent and sig in (signal.SIGTERM, signal.SIGKILL):
            self._ask_to_end()

    def stop(self) -> int:
        """Send the command its stop signal, and KILL after the grace. Returns the status."""
        self._ask_to_end()
        return self.wait()

    def _ask_to_end(self) -> None:
        super().send_signal(_native._END_REQUEST)
        # A wrapper that is stopped with its command does not hear that. Its second process does.
        if keeper := self._keeper:
            with contextlib.suppress(OSError):
                keeper.send_signal(_native._END_REQUEST)

    def poll(self) -> int | None:
        status = super().poll()
        return status if status is None or self._has_cleared_up(0) else None

    def wait(self, timeout: float | None = None, **for_gevent: Any) -> int:
        began = time.monotonic()
        status = super().wait(timeout, **for_gevent)
        if not self._has_cleared_up(timeout and timeout - (time.monotonic() - began)):
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        return status

    def _has_cleared_up(self, timeout: float | None) -> bool:
        """If the wrapper was killed, its second process is still ending the rest."""
        keeper = self._keeper
        if keeper and self.returncode == -signal.SIGKILL:
            with contextlib.suppress(_native.UnverifiedProcessError):
                if not keeper.wait_gone(timeout):
                    return False
        self._keeper = None
        return True

    if sys.platform == "win32":
        from ._running_windows import (
            _ask_to_end,
            _execute_child,
            _has_cleared_up,
            kill,
            send_signal,
            terminate,
        )


# The place of `shell` among the other arguments of `_execute_child`. After gevent's monkey-patching
# we inherit from its `Popen`, which has one more before it.
_SHELL_AT = 5 if subprocess.Popen.__module__.startswith("gevent") else 4

# As `subprocess` chooses it.
_SHELL = "/system/bin/sh" if hasattr(sys, "getandroidapilevel") else "/bin/sh"


def _pipe_above_stdio() -> tuple[int, int]:
    """A pipe whose writing end is not 0, 1 or 2, which the child's own streams would replace."""
    reader, writer = os.pipe()
    if writer > 2:
        return reader, writer
    import fcntl

    try:
        return reader, fcntl.fcntl(writer, fcntl.F_DUPFD_CLOEXEC, 3)
    except OSError:
        os.close(reader)
        raise
    finally:
        os.close(writer)


def run(
    *popenargs: Any,
    input: Any = None,
    capture_output: bool = False,
    timeout: float | None = None,
    check: bool = False,
    **keywords: Any,
) -> "subprocess.CompletedProcess[Any]":
    """`subprocess.run`, except that all that it started has ended when it returns or raises."""
    piped = ["stdin"] * (input is not None) + ["stdout", "stderr"] * bool(capture_output)
    for name in piped:
        if keywords.get(name) is not None:
            option = "input" if name == "stdin" else "capture_output"
            raise ValueError(f"the {name} and {option} arguments may not both be used.")
        keywords[name] = subprocess.PIPE
    with Popen(*popenargs, **keywords) as child:
        try:
            stdout, stderr = child.communicate(input, timeout)
        except BaseException as error:
            child.kill()  # Leaving the `with` block waits for the rest, except after Ctrl+C.
            if sys.platform == "win32" and isinstance(error, subprocess.TimeoutExpired):
                # Threads read the pipes there, and hand over what they have only at the end.
                error.stdout, error.stderr = child.communicate()
            raise
    if check and (status := child.returncode):
        raise subprocess.CalledProcessError(status, child.args, output=stdout, stderr=stderr)
    return subprocess.CompletedProcess(child.args, child.returncode, stdout, stderr)
