"""The tools of both MCP servers. Each answers with a PID."""

import os
import signal
import subprocess


def pid() -> int:
    return os.getpid()


def start_child(new_session: bool) -> int:
    """Start a process that ignores TERM and holds our output open."""
    return subprocess.Popen(
        ["sleep", "600"],
        stdin=subprocess.DEVNULL,
        start_new_session=new_session,
        preexec_fn=lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN),
    ).pid


def die_once(flag: str) -> int:
    """Exit without answering, unless an earlier server has done so."""
    if not os.path.exists(flag):
        os.mkdir(flag)
        os._exit(1)
    return os.getpid()


TOOLS = {tool.__name__: tool for tool in (pid, start_child, die_once)}
