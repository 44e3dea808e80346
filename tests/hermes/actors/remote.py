"""A Hermes process that does as the test says: one JSON request a line, one JSON answer a line.

A request names a function of Hermes as `module:function`, or one of those below.
"""

import asyncio
import concurrent.futures
import json
import logging.handlers
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
import traceback

kept = []


def pid():
    return os.getpid()


def spawn(argv, env, log):
    with open(log, "w") as output:
        kept.append(subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=output))
    return kept[-1].pid


def call_tool(server, tool, **arguments):
    from tools.registry import registry

    (name,) = (n for n in registry.get_all_tool_names() if n.endswith(f"_{server}__{tool}"))
    return json.loads(registry.dispatch(name, arguments))


def start_call(server, tool, **arguments):
    """Make a call on another thread. Returns the number to give `finish_call`."""
    kept.append(
        concurrent.futures.ThreadPoolExecutor().submit(call_tool, server, tool, **arguments)
    )
    return len(kept) - 1


def finish_call(number):
    return kept[number].result()


def calls_waiting(server):
    from tools import mcp_tool

    return len(mcp_tool._servers[server]._rpc_lock._waiters or ())


def has_session(server):
    from tools import mcp_tool

    return mcp_tool._servers[server].session is not None


def is_in(server, function):
    """Whether the server's task is waiting inside the coroutine of that name."""
    from tools import mcp_tool

    coroutine = mcp_tool._servers[server]._task.get_coro()
    while hasattr(coroutine, "cr_await") and coroutine.__name__ != function:
        coroutine = coroutine.cr_await
    return hasattr(coroutine, "cr_await")


def fix_restart_delay(seconds):
    """The delay is the `min` of a power of two and the longest back-off."""
    from tools import mcp_tool

    longest = mcp_tool._MAX_BACKOFF_SECONDS
    mcp_tool.min = lambda *values, **key: seconds if longest in values else min(*values, **key)


def in_background(function, /, *args):
    threading.Thread(target=pkgutil.resolve_name(function), args=args, daemon=True).start()


def has_tools(server):
    from tools import mcp_tool

    return mcp_tool._servers[server]._registered_tool_names and mcp_tool._make_check_fn(server)()


def forbid_import(module):
    sys.modules[module] = None


def keep_calling(server):
    def call():
        while True:
            call_tool(server, "pid")
            time.sleep(0.05)

    threading.Thread(target=call, daemon=True).start()


def set_mcp_constants(**constants):
    from tools import mcp_tool

    vars(mcp_tool).update(constants)


def reconnect(server):
    from tools import mcp_tool

    task = mcp_tool._servers[server]
    return mcp_tool._signal_reconnect_and_wait(server, task, op_description="test")


def wait_for_eof(server):
    """Return once the client has read the end of the server's output."""
    from tools import mcp_tool

    async def wait():
        # The client closes this stream when its reader ends, and offers no event for it.
        stream = mcp_tool._servers[server].session._write_stream
        while stream.statistics().open_send_streams:
            await asyncio.sleep(0.01)

    mcp_tool._run_on_mcp_loop(wait)


def shut_down(server):
    """Shut one server down and leave the loop running, so that it could still respawn."""
    from tools import mcp_tool

    task = mcp_tool._servers[server]
    mcp_tool._run_on_mcp_loop(task.shutdown)
    assert not task._task.cancelled()


def connect_beside_a_child(servers):
    """Start the servers and, while each is being spawned, an unrelated child of the main thread.

    Returns the PIDs of those children.
    """
    import queue

    from tools import mcp_tool

    # Hermes writes this header just before a spawn, so a child made then is inside its window.
    wanted, made = queue.Queue(), queue.Queue()
    write_header = mcp_tool._write_stderr_log_header
    mcp_tool._write_stderr_log_header = lambda name: (wanted.put(name), made.get())
    children = []
    with concurrent.futures.ThreadPoolExecutor() as pool:
        connected = pool.submit(mcp_tool.register_mcp_servers, servers)
        for _ in servers:
            wanted.get()
            children.append(subprocess.Popen(["sleep", "600"], start_new_session=True))
            made.put(None)
        connected.result()
    mcp_tool._write_stderr_log_header = write_header
    kept.extend(children)
    return [child.pid for child in children]


def forge_own_marker(reason):
    import hermes_procid.testing

    marker = hermes_procid.testing.stale_marker(os.getpid(), reason)
    hermes_procid.process_marker = lambda: marker


def spawn_with(python):
    sys.executable = python


def start_worker(stopped=False):
    from tui_gateway.server import _SlashWorker

    kept.append(_SlashWorker("session", ""))
    if stopped:
        kept[-1].proc.send_signal(signal.SIGSTOP)
    return kept[-1].proc.pid


def run_in_worker(command):
    return kept[-1].run(command)


def take_lease(cap):
    from hermes_cli.active_sessions import try_acquire_active_session

    config = {"max_concurrent_sessions": cap}
    lease, _ = try_acquire_active_session(session_id="session", surface="cli", config=config)
    return lease is not None


def take_lock(name="token"):
    from gateway.status import acquire_scoped_lock

    return acquire_scoped_lock("test", name)[0]


def warnings_of(function, /, *args):
    """Call one of the functions here, and return the warnings that it logs."""
    handler = logging.handlers.BufferingHandler(capacity=100)
    logging.root.addHandler(handler)
    globals()[function](*args)
    return [record.getMessage() for record in handler.buffer]


def rename(name):
    with open("/proc/self/comm", "w") as comm:
        comm.write(name)


def main():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        name, args, kwargs = json.loads(line)
        try:
            function = pkgutil.resolve_name(name) if ":" in name else globals()[name]
            answer = {"value": function(*args, **kwargs)}
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer, default=str), file=answers, flush=True)


main()
