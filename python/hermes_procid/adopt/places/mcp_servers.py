"""Hermes follows the process of each stdio MCP server, and restarts the server when it exits.

The difference of two snapshots of Hermes's children cannot say which of several concurrent spawns
is whose, and what it wrongly includes is killed at the next reconnect. So each start of a server
gets a tag of its own, by which its processes are found.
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

_CONNECTION = '''
# A stdio server that exits sooner than this after connecting has failed, and
# is restarted with a growing delay.
_STDIO_STABLE_SECONDS = 5.0

_OUTCOME_UNKNOWN = (
    "The server was lost before it answered, so the outcome is unknown: the call "
    "may have taken effect. It was not sent again."
)


class _StdioConnection(contextlib.AbstractAsyncContextManager):
    """One start of a stdio server. The session reads the server's output through it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.tag = f"mcp-{uuid.uuid4()}"
        self.read_stream: Any = None
        self.spawned: Optional[hermes_procid.Process] = None
        self.process: Optional[hermes_procid.Process] = None
        self.uptime: Optional[float] = None  # Known once a session that was ready has ended.
        self.has_answered = False
        # Set when no further answer can come.
        self.closed = asyncio.Event()

    async def __aexit__(self, *exc_info) -> None:
        await self.read_stream.aclose()

    async def __aiter__(self):
        async for message in self.read_stream:
            yield message
        self.closed.set()

    def find_processes(self) -> None:
        """Pin the child that we spawned and the server, which is the oldest to carry the tag.

        Neither is found if the server has cleared its environment, or has left
        our process tree. Its exit then shows only as the end of its output.
        """
        with contextlib.suppress(OSError):
            lineage = hermes_procid.find_tagged(self.tag)[:1]
            while lineage and (parent := lineage[0].parent()) is not None:
                if parent.pid == os.getpid():
                    # At most the supervisor's two processes stand above the server. Anything
                    # deeper is a helper of a server that has overwritten its own tag.
                    self.spawned, self.process = lineage[0], lineage[:3][-1]
                    return
                lineage.insert(0, parent)
        self.process = None

    async def wait_for_exit(self, session: Any) -> None:
        """Return once the server has exited, even if a helper keeps EOF from coming."""
        while self.process is not None:
            await self.process.wait_gone_async()
            # That may have been only a launcher. After a crash the supervisor ends within 5 s.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.spawned.wait_gone_async(), 6)
            await asyncio.sleep(0.1)  # EOF usually settles it.
            reply = await _ping(session)
            if reply == "closed" or (reply == "silent" and self.spawned.wait_gone(0)):
                return
            await asyncio.to_thread(self.find_processes)
        await self.closed.wait()

    def may_have_exited(self) -> bool:
        return self.closed.is_set() or (self.process is not None and self.process.wait_gone(0))


# The current start of each stdio server, by the ``id`` of its MCPServerTask.
_stdio_connections: Dict[int, _StdioConnection] = {}
# The spawned processes whose session has ended, each with its server's name.
_orphan_stdio_processes: Dict[hermes_procid.Process, str] = {}


def _fail_pending_requests(session: Any) -> None:
    """Tell the requests left on a session that no answer will come.

    The SDK does so only if it reads EOF before the session is closed. A
    request that it misses would hold ``_rpc_lock`` until the tool timeout.
    """
    from mcp.types import CONNECTION_CLOSED, ErrorData, JSONRPCError

    error = ErrorData(code=CONNECTION_CLOSED, message="Connection closed")
    for request_id, stream in getattr(session, "_response_streams", {}).items():
        with contextlib.suppress(Exception):  # It has its answer, or has given up.
            stream.send_nowait(JSONRPCError(jsonrpc="2.0", id=request_id, error=error))


async def _ping(session: Any) -> str:
    """Return "answered", if only by an error, or "closed", or "silent" after a second."""
    from anyio import BrokenResourceError, ClosedResourceError

    try:
        await asyncio.wait_for(session.send_ping(), 1)
    except (BrokenResourceError, ClosedResourceError):
        return "closed"
    except Exception as exc:
        return "silent" if isinstance(exc, TimeoutError) else "answered"
    return "answered"


async def _connection_was_lost(exc: Exception, session: Any, stdio: Any) -> bool:
    """Return True if ``exc`` stands for a lost connection, and is not the server's answer."""
    from anyio import BrokenResourceError, ClosedResourceError
    from mcp.types import CONNECTION_CLOSED

    # Servers use this code for errors of their own, so the connection has to confirm it.
    if getattr(getattr(exc, "error", None), "code", None) == CONNECTION_CLOSED:
        return stdio.closed.is_set() if stdio else await _ping(session) == "closed"
    return isinstance(exc, (BrokenResourceError, ClosedResourceError))


@contextlib.asynccontextmanager
async def _at_most_once(server: "MCPServerTask"):
    """Hold ``_rpc_lock`` for a tool call, which must not take effect twice.

    A call that is not yet sent waits for a live server. If the connection is
    lost after that, the call's error says that its outcome is unknown.
    """
    for _ in range(int(_RECYCLED_RECONNECT_TIMEOUT / 0.05)):
        async with server._rpc_lock:
            session, stdio = server.session, _stdio_connections.get(id(server))
            if session is not None and not (stdio and stdio.may_have_exited()):
                try:
                    yield
                except Exception as exc:
                    if not await _connection_was_lost(exc, session, stdio):
                        if stdio:
                            stdio.has_answered = True
                        raise
                    if not stdio and server.session is session:
                        server.session = None
                        server._reconnect_event.set()
                    raise ConnectionError(_OUTCOME_UNKNOWN) from exc
                if stdio:
                    stdio.has_answered = True
                return
        if server.session is None and not server._is_http():
            server._reconnect_event.set()  # It may be waiting for a call.
        await asyncio.sleep(0.05)
        if stdio and session and not stdio.closed.is_set():
            if await _ping(session) == "answered":  # Only a launcher has exited.
                await asyncio.to_thread(stdio.find_processes)
    raise ConnectionError("The server is not connected, so the call was not sent.")


def _restart_on_exit(run_stdio):
    """Make ``_run_stdio`` start its server again when it exits or fails to restart.

    ``run()`` cannot do this. A clean return resets its back-off, and after a
    few failed starts it parks a server that may only be being upgraded.
    """

    @functools.wraps(run_stdio)
    async def run_with_restarts(self, config: dict):
        exits = 0  # Since a call was last answered.
        crashes = 0  # In a row.
        while not self._shutdown_event.is_set():
            connection = _StdioConnection(self.name)
            with _lock:
                _stdio_connections[id(self)] = connection
            try:
                reason = await run_stdio(self, config)
            except Exception as exc:
                if not exits and connection.uptime is None:
                    raise  # run() retries a first start.
                logger.warning("MCP server '%s' failed: %s", self.name, _exc_str(exc))
                reason = "exited"
            finally:
                with _lock:
                    del _stdio_connections[id(self)]
            if reason != "exited" or self._shutdown_event.is_set():
                return reason

            self._mark_stdio_recycled("an exit")
            exits = 1 if connection.has_answered else exits + 1
            is_stable = connection.uptime is not None and connection.uptime >= _STDIO_STABLE_SECONDS
            crashes = 0 if is_stable else crashes + 1
            delay = min(2 ** (crashes - 1), _MAX_BACKOFF_SECONDS) if crashes else 0
            when = f"in {delay:g}s" if exits == 1 else "at the next call"
            logger.warning("MCP server '%s' has exited; restarting it %s", self.name, when)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._shutdown_event.wait(), delay)
            # A start can be a container or a login window, so do not repeat it for nobody.
            if exits > 1:
                await self._wait_for_lazy_reconnect()
            self._reconnect_event.clear()
        return "shutdown"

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
    ``include_active`` adds the servers that still have a session, for use once
    the MCP loop has stopped. ``server_name`` spares every other server.
    """
    with _lock:
        leftovers = {
            process: _orphan_stdio_processes.pop(process)
            for process, name in list(_orphan_stdio_processes.items())
            if server_name in (None, name)
        }
        active = list(_stdio_connections.values()) if include_active else []
    for connection in active:
        if server_name in (None, connection.name):
            if connection.spawned is None:  # Its handshake may be hanging.
                connection.find_processes()
            if connection.spawned is not None:
                leftovers[connection.spawned] = connection.name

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
async def _serve_stdio(self, session, connection: _StdioConnection) -> str:
    """Return what :meth:`_wait_for_lifecycle_event` does, or ``"exited"``."""

    async def _reconnect_after(wait_for_end) -> None:
        await wait_for_end()
        # The answer to a call in flight may still be in the pipe.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.5), self._rpc_lock:
                pass
        connection.closed.set()
        self._reconnect_event.set()
        _fail_pending_requests(session)  # One may be the keepalive that we wait for.

    ready_at = time.monotonic()
    self._reconnect_event.clear()  # Any request so far was about an earlier server.
    ends = (connection.closed.wait, lambda: connection.wait_for_exit(session))
    watches = [asyncio.create_task(_reconnect_after(end)) for end in ends]
    try:
        reason = await self._wait_for_lifecycle_event()
        if reason == "reconnect" and connection.may_have_exited():
            # A recycled server keeps its tools, and calls wait for it.
            self._mark_stdio_recycled("an exit")
            return "exited"
        return reason
    finally:
        for watch in watches:
            watch.cancel()
        self.session = None
        connection.uptime = time.monotonic() - ready_at
        connection.closed.set()
        _fail_pending_requests(session)
'''

_WRAP_COMMENT = """
# Under supervision the server ends even if Hermes is killed. This comes after
# the OSV check, which has to see the server's own command.
"""

_BEFORE_SPAWN = """
# Servers start concurrently, so only a tag can tell which process is whose.
connection = _stdio_connections[id(self)]
server_params.env = hermes_procid.tagged_env(connection.tag, safe_env)
"""

_AFTER_SPAWN = """
# The session reads through the connection, which thus sees EOF first.
connection.read_stream, read_stream = read_stream, connection
"""

_WHILE_CONNECTED = "return await self._serve_stdio(session, connection)"

_TEARDOWN = """
# However the session ended, the process may have survived it (when this
# task is cancelled, say). The next sweep ends it if so.
if connection.spawned is not None:
    with _lock:
        _orphan_stdio_processes[connection.spawned] = self.name
"""

_SESSION_EXPIRY = """
# Transport session expiry (#13383): same reconnect flow, but without
# OAuth recovery. Only a refusal of the session shows that the call has
# not run. An error such as "broken pipe" may be the tool's own, so it
# restarts a stdio server only if the last call failed too.
if _is_session_expired_error(exc) and not kwargs.get("is_retry"):
    is_refusal = any(
        "session" in marker and marker in str(exc).lower()
        for marker in _SESSION_EXPIRED_MARKERS
    )
    if is_refusal or server._is_http() or _server_error_counts.get(server_name):
        is_ready = _signal_reconnect_and_wait(
            server_name, server, op_description=f"tools/call {tool_name}"
        )
        if is_ready and is_refusal:
            return _handler(args, is_retry=True)
"""

_LOCK_COMMENT = "# Guards the MCP loop and its thread, and this module's tables."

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
                Replace(
                    Statement(ast.Assign, "_filter_mcp_children"),
                    _AFTER_SPAWN,
                    through=Statement(ast.If, "getpgid"),
                ),
                InsertAfter(
                    Statement(ast.Assign, "initialize_result"),
                    "await asyncio.to_thread(connection.find_processes)",
                ),
                Replace(Statement(ast.Return, "_wait_for_lifecycle_event"), _WHILE_CONNECTED),
                Replace(Statement(ast.If, "_pid_exists"), _TEARDOWN),
            ],
            known=["ba89a93f1700"],
        ),
        Place(
            _FILE,
            "_kill_orphaned_mcp_children",
            [Rewrite(_SWEEP)],
            known=["3c34a84f1dbf"],
        ),
        Place(
            _FILE,
            "",
            [
                InsertBefore(Statement(ast.ClassDef, "MCPServerTask", "_run_stdio"), _CONNECTION),
                Comment(Statement(ast.Assign, "_lock", "Lock"), "_stdio_pids", _LOCK_COMMENT),
            ],
        ),
        Place(
            _FILE,
            "_make_tool_handler._handler._call",
            [ReplaceContext("_at_most_once(server)", word="_rpc_lock")],
            known=["1641a02ad77e", "c43bf482af9b"],
        ),
        Place(
            _FILE,
            "_make_tool_handler._handler",
            [
                Replace(
                    Statement(ast.Assign, "_handle_session_expired_and_retry"),
                    _SESSION_EXPIRY,
                    through=Statement(ast.If, "recovered"),
                )
            ],
            known=["57cef054160d", "7f2134375a0c"],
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
