"""Starting a keeper on Windows, through the plain `subprocess.Popen`, and signalling a command."""

import os
import re
import signal
import subprocess
import sys

from .. import Process
from .._hints import Any
from .options import Options
from .plain import Spawner

assert sys.platform == "win32"  # Tells a type checker on another system to skip the rest.

import _winapi  # noqa: E402

from .channel_windows import Channel  # noqa: E402

_CREATE_SUSPENDED = 0x4
_PROCESS_TERMINATE = 0x1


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
    shell, flags = keywords.pop("shell", False), keywords.get("creationflags", 0)
    command = _command(keywords.pop("args"), keywords.pop("executable", None), shell)
    argv = [*options.argv(), *options.about_streams(keywords)]
    argv += ["--channel", str(channel.keepers_end())]
    if flags & _CREATE_SUSPENDED:
        raise ValueError("CREATE_SUSPENDED would suspend the keeper, and not the command")
    if not with_front:
        argv.append("--alone")
        if flags & subprocess.CREATE_NEW_PROCESS_GROUP:
            argv += ["--group", "0"]
    if shell:
        given = keywords.get("startupinfo")
        hidden = keywords["startupinfo"] = given.copy() if given else subprocess.STARTUPINFO()
        hidden.dwFlags |= subprocess.STARTF_USESHOWWINDOW
        hidden.wShowWindow = subprocess.SW_HIDE
    try:
        spawner.spawn([*argv, *command], keywords)
    except OSError as error:
        if os.path.isfile(argv[0]):
            raise
        raise RuntimeError(
            f"hermes_procid cannot run its own executable {argv[0]}: {error.strerror}. "
            "Reinstall the package."
        ) from None
    channel.starter = spawner.popen
    return command[1]


def call_off(channel: Channel, spawner: Spawner) -> None:
    """After an exception in `launch`. A keeper that was spawned all the same starts no command."""
    channel.close()


def signal_command(command: Process, leader: int, number: Any) -> bool:
    """As `subprocess` does it. A console event goes to the process group of `leader`."""
    if number in (signal.CTRL_C_EVENT, signal.CTRL_BREAK_EVENT):
        if command.is_alive():
            os.kill(leader, number)
        return True
    if number != signal.SIGTERM:
        return command.send_signal(number)
    try:
        handle = _winapi.OpenProcess(_PROCESS_TERMINATE, False, command.pid)
    except OSError:
        return False
    try:
        # If the command is still alive, it is the process that was opened.
        is_alive = command.is_alive()
        if is_alive:
            _winapi.TerminateProcess(handle, 1)
        return is_alive
    except PermissionError:
        return False  # It is exiting already.
    finally:
        _winapi.CloseHandle(handle)


def _command(args: Any, executable: Any, shell: bool) -> list[str]:
    """The end of the keeper's argv, with the program second. `--executable` turns quoting off."""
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
    shell = os.environ.get("COMSPEC")
    if shell:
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
    """Search as `CreateProcess` would in this process. The keeper has another folder and PATH."""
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
