"""The tools of both MCP servers. Each answers with a PID."""

import os
import signal
import subprocess


def pid() -> int:
    return os.getpid()


def start_child(new_session: bool, holds_stdin: bool = False) -> int:
    """Start a process that ignores TERM and holds our output open."""
    return subprocess.Popen(
        ["sleep", "600"],
        stdin=None if holds_stdin else subprocess.DEVNULL,
        start_new_session=new_session,
        preexec_fn=lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN),
    ).pid


def pay(ledger: str, then: str) -> int:
    """Take effect by adding a line to `ledger`, and then fail to answer in the way named."""
    with open(ledger, "a") as file:
        print(os.getpid(), file=file)
    if then == "exit":
        os._exit(1)
    if then == "close stdout":
        os.close(1)
    signal.pause()
    return os.getpid()


def stop_reading() -> int:
    """Close our input and stay, so that the client's next write fails."""
    os.dup2(os.pipe()[0], 0)
    return os.getpid()


TOOLS = {tool.__name__: tool for tool in (pid, start_child, pay, stop_reading)}
