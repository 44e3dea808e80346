"""Hermes pins the process of each stdio MCP server, and restarts the server when it exits.

The difference of two snapshots of Hermes's children cannot say which of several concurrent spawns
is whose, and what it wrongly includes is killed at the next reconnect. So the PID is taken from the
spawn itself.
"""

import ast

from ..edits import (
    Comment,
    Decorate,
    Define,
    InsertAfter,
    InsertBefore,
    Replace,
    ReplaceContext,
    Rewrite,
    Statement,
)
from ..plan import Change, Place

_FILE = "tools/mcp_tool.py"

_TRACKING = '''
# The processes spawned for stdio servers, each with its server's name: those
# with a session, and those whose session has ended and that may have outlived it.
_stdio_processes: Dict[hermes_procid.Process, str] = {}
_orphan_stdio_processes: Dict[hermes_procid.Process, str] = {}


def _track_stdio_process(transport: Any, server_name: str) -> Optional[hermes_procid.Process]:
    """Pin and record the process that an entered ``stdio_client`` has spawned."""
    try:
        # The SDK keeps the process only in a local variable of its generator.
        process = hermes_procid.Process(transport.gen.ag_frame.f_locals["process"].pid)
    except (AttributeError, KeyError, OSError, ValueError) as exc:
        logger.warning("MCP server '%s': cannot follow its process: %r", server_name, exc)
        return None
    with _lock:
        _stdio_processes[process] = server_name
    return process
'''

_RESTARTS = '''
# A stdio server that exits sooner than this after connecting has failed, and
# is restarted with a growing delay. After this long it is restarted at once.
_STDIO_STABLE_SECONDS = 5.0
# The delays before this many restarts add up to one keepalive interval.
_MAX_STDIO_RESTARTS = 8

# This must contain none of _SESSION_EXPIRED_MARKERS, or the call is sent again.
_OUTCOME_UNKNOWN = (
    "The server was lost before it answered, so the outcome is unknown: the call "
    "may have taken effect. It was not sent again."
)

# For each connected stdio server: its process (if known), and its output.
_stdio_connections: Dict["MCPServerTask", tuple[Optional[hermes_procid.Process], Any]] = {}


def _find_stdio_server(spawned: Optional[hermes_procid.Process]) -> Optional[hermes_procid.Process]:
    """Return the server below the watchdog, which outlives it while helpers are ended.

    Returns None if the command has exited. When asked just after a handshake,
    that means it was only a launcher, and its exit is no reason to reconnect.
    """
    if spawned is None:
        return None
    try:
        process, watchdog_argv = spawned, spawned.cmdline()
        # The watchdog may have forked. Its later children are adopted orphans.
        while os.name == "posix" and process.cmdline() == watchdog_argv:
            process = min(
                process.children(), key=lambda p: (hermes_procid.stable_start_time(p.pid), p.pid)
            )
        return process if process.is_alive() else None
    except (OSError, ValueError):
        return None


def _stdio_server_has_exited(server: "MCPServerTask") -> bool:
    if server not in _stdio_connections:
        return False
    process, read_stream = _stdio_connections[server]
    at_eof = read_stream.statistics().open_send_streams == 0
    return at_eof or (process is not None and process.wait_gone(0))


def _replace_session(server: "MCPServerTask") -> None:
    """Reconnect. Marked as recycled, a stdio server keeps its tools and calls wait for it."""
    server._mark_stdio_recycled("a lost connection")
    server._reconnect_event.set()


def _fail_pending_requests(session: Any) -> None:
    """Tell the requests left on a session that no answer will come.

    The SDK does so only if it reads EOF before the session is closed. A
    request that it misses would hold ``_rpc_lock`` until the tool timeout.
    """
    from mcp.types import CONNECTION_CLOSED, ErrorData, JSONRPCError

    error = ErrorData(code=CONNECTION_CLOSED, message=_OUTCOME_UNKNOWN)
    for request_id, stream in getattr(session, "_response_streams", {}).items():
        with contextlib.suppress(Exception):  # It has its answer, or has given up.
            stream.send_nowait(JSONRPCError(jsonrpc="2.0", id=request_id, error=error))


@contextlib.asynccontextmanager
async def _at_most_once(server: "MCPServerTask"):
    """Hold ``_rpc_lock`` for a tool call, which must not take effect twice.

    A call that is not yet sent waits for a live server. If the connection is
    lost after that, the call fails with an error that no handler retries.
    """
    from anyio import BrokenResourceError, ClosedResourceError

    for _ in range(int(_RECYCLED_RECONNECT_TIMEOUT / 0.05)):
        async with server._rpc_lock:
            if server.session is not None and _stdio_server_has_exited(server):
                _replace_session(server)
            if (session := server.session) is not None:
                try:
                    yield
                except Exception as exc:
                    # A server that rejects our session has not run the call.
                    lost = _is_session_expired_error(exc) and "session" not in str(exc).lower()
                    if lost or isinstance(exc, (BrokenResourceError, ClosedResourceError)):
                        if server.session is session:
                            _replace_session(server)
                        raise ConnectionError(_OUTCOME_UNKNOWN) from exc
                    raise
                return
        await asyncio.sleep(0.05)
    raise ConnectionError("The server is not connected, so the call was not sent.")


def _restart_on_exit(run_stdio):
    """Make ``_run_stdio`` start its server again when it exits, with a growing delay.

    ``run()`` cannot do this. A clean return resets its back-off, and after a
    few failed starts it parks a server that may only be being upgraded.
    """

    @functools.wraps(run_stdio)
    async def run_with_restarts(self, config: dict):
        reason = await run_stdio(self, config)
        failures = 0
        while reason in ("exited", "crashed"):
            failures = 0 if reason == "exited" else failures + 1
            delay = min(2 ** (failures - 1), _MAX_BACKOFF_SECONDS) if failures else 0
            if failures > 3:
                self._recycled_reason = None  # Calls no longer wait for it.
            logger.warning("MCP server '%s' has exited; restarting it in %ds", self.name, delay)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._shutdown_event.wait(), delay)
            if self._shutdown_event.is_set():
                return "shutdown"
            try:
                reason = await run_stdio(self, config)
            except Exception as exc:
                self.session = None
                if failures >= _MAX_STDIO_RESTARTS:
                    self._ready.set()  # Or run() takes it for a server that never started.
                    raise
                logger.warning("MCP server '%s' failed to restart: %s", self.name, _exc_str(exc))
                reason = "crashed"
        return reason

    return run_with_restarts
'''

_SWEEP = '''
def _kill_orphaned_mcp_children(
    include_active: bool = False,
    server_name: Optional[str] = None,
) -> None:
    """End the stdio servers that have outlived their sessions.

    Each gets SIGTERM, and SIGKILL if it is still there 2 seconds later. On
    POSIX that reaches its supervisor, which ends the server's process group.
    The processes are pinned, so a reused PID is never signalled.

    ``include_active`` adds the servers that still have a session, for use once
    the MCP loop has stopped. ``server_name`` spares every other server.
    """
    tables = [_orphan_stdio_processes]
    if include_active:
        tables.append(_stdio_processes)
    with _lock:
        leftovers = {
            process: table.pop(process)
            for table in tables
            for process, name in list(table.items())
            if server_name in (None, name)
        }

    for process in leftovers:
        with contextlib.suppress(OSError):
            process.send_signal(signal.SIGTERM)
    deadline = time.monotonic() + 2
    for process, name in leftovers.items():
        with contextlib.suppress(OSError):
            if not process.wait_gone(max(0.0, deadline - time.monotonic())):
                process.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
                logger.warning("MCP server '%s' ignored SIGTERM; killed PID %d", name, process.pid)
'''

_SERVE_STDIO = '''
async def _serve_stdio(self, session) -> str:
    """Wait for a lifecycle event, or for the server's exit.

    Returns what :meth:`_wait_for_lifecycle_event` does, or ``"exited"``, or
    ``"crashed"`` for an exit so soon after connecting that it is a failure.
    """
    process, _ = _stdio_connections[self]

    async def _reconnect_on_exit() -> None:
        if process is None:
            return
        await process.wait_gone_async()
        # The answer to a call in flight may still be in the pipe.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.5), self._rpc_lock:
                pass
        _replace_session(self)
        _fail_pending_requests(session)  # One may be the keepalive that we wait for.

    # Any request to reconnect so far was about an earlier server.
    self._reconnect_event.clear()
    stable_at = time.monotonic() + _STDIO_STABLE_SECONDS
    exit_watch = asyncio.create_task(_reconnect_on_exit())
    try:
        reason = await self._wait_for_lifecycle_event()
        if reason == "reconnect" and _stdio_server_has_exited(self):
            self._mark_stdio_recycled("an exit")
            return "exited" if time.monotonic() >= stable_at else "crashed"
        return reason
    finally:
        exit_watch.cancel()
        self.session = None
        _fail_pending_requests(session)
'''

_WRAP_COMMENT = """
# Under supervision the server ends even if Hermes is killed. This comes after
# the OSV check, which has to see the server's own command.
"""

_BEFORE_SPAWN = """
# Stays None if the spawn fails.
spawned = None
"""

_AFTER_SPAWN = """
# Pinned now, so that it can be ended even if the handshake hangs.
spawned = _track_stdio_process(transport, self.name)
"""

_WHILE_CONNECTED = """
# Serve until shutdown, a reconnect or the server's exit.
return await self._serve_stdio(session)
"""

_TEARDOWN = """
# However the session ended, the process may have survived it (when this
# task is cancelled, say). The next sweep ends it if so.
with _lock:
    if _stdio_processes.pop(spawned, None) is not None:
        _orphan_stdio_processes[spawned] = self.name
_stdio_connections.pop(self, None)
"""

_LOCK_COMMENT = """
# Guards the MCP loop and its thread, and the module's tables of servers,
# connection states, tool names and stdio processes.
"""

_NEW_SESSION_COMMENT = """
# A session of its own keeps signals that are meant for this child's
# process group away from the gateway and the TUI.
"""

_RECONNECT = Change(
    [
        Place(
            _FILE,
            "MCPServerTask._run_stdio",
            [
                Define(_SERVE_STDIO),
                Decorate("_restart_on_exit"),
                Comment(
                    Statement(ast.Assign, "_wrap_command_with_watchdog"), "killpg", _WRAP_COMMENT
                ),
                Replace(
                    Statement(ast.Assign, "pids_before"),
                    _BEFORE_SPAWN,
                    through=Statement(ast.AnnAssign, "new_pids"),
                ),
                InsertAfter(
                    Statement(ast.Assign, "_get_mcp_stderr_log"),
                    "transport = stdio_client(server_params, errlog=_errlog)",
                ),
                ReplaceContext("transport", word="stdio_client"),
                Replace(
                    Statement(ast.Assign, "_filter_mcp_children"),
                    _AFTER_SPAWN,
                    through=Statement(ast.If, "getpgid"),
                ),
                InsertAfter(
                    Statement(ast.Assign, "initialize_result"),
                    "_stdio_connections[self] = _find_stdio_server(spawned), read_stream",
                ),
                Replace(Statement(ast.Return, "_wait_for_lifecycle_event"), _WHILE_CONNECTED),
                Replace(Statement(ast.If, "_pid_exists"), _TEARDOWN),
            ],
            known=["ba89a93f1700"],
        ),
        Place(
            _FILE,
            "_kill_orphaned_mcp_children",
            [Define(_TRACKING), Rewrite(_SWEEP)],
            known=["3c34a84f1dbf"],
        ),
        Place(
            _FILE,
            "",
            [
                InsertBefore(Statement(ast.ClassDef, "MCPServerTask", "_run_stdio"), _RESTARTS),
                Comment(Statement(ast.Assign, "_lock", "Lock"), "_stdio_pids", _LOCK_COMMENT),
            ],
        ),
        Place(
            _FILE,
            "_make_tool_handler._handler._call",
            [ReplaceContext("_at_most_once(server)", word="_rpc_lock")],
            known=["1641a02ad77e", "c43bf482af9b"],
        ),
        Place(_FILE, "_snapshot_child_pids", known=["25819cb6952b"]),
        Place(_FILE, "_filter_mcp_children", known=["f27f73182ae4"]),
        Place(_FILE, "_stdio_pids", known=["82bf651926f2"]),
    ]
)

# Two comments elsewhere explain `start_new_session` by a sweep that could hit any child.
_SWEEP_COMMENT = Comment(
    Statement(ast.Assign, "start_new_session"), "_kill_orphaned_mcp_children", _NEW_SESSION_COMMENT
)
_COMMENTS = [
    Change([Place(path, name, [_SWEEP_COMMENT])], needs=[_RECONNECT], cosmetic=True)
    for path, name in [
        ("tui_gateway/server.py", "_SlashWorker"),
        ("agent/lsp/client.py", "LSPClient._spawn"),
    ]
]

CHANGES = (_RECONNECT, *_COMMENTS)
