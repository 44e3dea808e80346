"""Hermes pins the process of each stdio MCP server, and reconnects when it exits.

The difference of two snapshots of Hermes's children cannot say which of several concurrent spawns
is whose, and what it wrongly includes is killed at the next reconnect. A token replaces it.
"""

import ast

from ..edits import Comment, Define, InsertAfter, InsertBefore, Replace, Rewrite, Statement
from ..plan import Change, Place

_FILE = "tools/mcp_tool.py"

_TRACKING = '''
# The processes of stdio servers, each with its server's name: those with a
# session, and those whose session has ended and that may have outlived it.
_stdio_processes: Dict[hermes_procid.Process, str] = {}
_orphan_stdio_processes: Dict[hermes_procid.Process, str] = {}

# The SDK does not say which process it spawned, and servers start
# concurrently, so each spawn carries a new token in this variable.
_SPAWN_TOKEN_VAR = "HERMES_MCP_SPAWN_TOKEN"


def _track_stdio_process(token: str, server_name: str) -> Optional[hermes_procid.Process]:
    """Pin and record the child that was spawned with ``token``, if it can be seen."""
    import psutil

    try:
        children = hermes_procid.Process(os.getpid()).children()
    except OSError as exc:
        logger.warning("MCP server '%s': cannot look for its process: %s", server_name, exc)
        return None
    for child in children:
        with contextlib.suppress(psutil.Error, OSError):
            if psutil.Process(child.pid).environ().get(_SPAWN_TOKEN_VAR) == token:
                with _lock:
                    _stdio_processes[child] = server_name
                return child
    return None


def _fail_pending_requests(session: Any) -> None:
    """Tell the requests left on a closed session that no answer will come.

    The SDK does so only if it reads EOF before the session is closed. A
    request that it misses would hold ``_rpc_lock`` until the tool timeout.
    """
    from mcp.types import CONNECTION_CLOSED, ErrorData, JSONRPCError

    error = ErrorData(code=CONNECTION_CLOSED, message="Connection closed")
    for request_id, stream in getattr(session, "_response_streams", {}).items():
        with contextlib.suppress(Exception):  # It has its answer, or has given up.
            stream.send_nowait(JSONRPCError(jsonrpc="2.0", id=request_id, error=error))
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
async def _serve_stdio(self, process: Optional[hermes_procid.Process], read_stream) -> str:
    """Wait for a lifecycle event, with the exit of ``process`` as a reconnect.

    Returns what :meth:`_wait_for_lifecycle_event` does, or ``"crashed"`` if
    the server exited so soon after connecting that it counts as a failure.
    """
    if process is None:
        return await self._wait_for_lifecycle_event()

    async def _reconnect_on_exit() -> None:
        await process.wait_gone_async()
        # The answer to a call in flight may still be in the pipe.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.5), self._rpc_lock:
                pass
        self._reconnect_event.set()

    stable_at = time.monotonic() + _STDIO_STABLE_SECONDS
    exit_watch = asyncio.create_task(_reconnect_on_exit())
    try:
        reason = await self._wait_for_lifecycle_event()
    finally:
        exit_watch.cancel()

    if reason == "reconnect" and time.monotonic() < stable_at:
        # A call that met EOF asks for a reconnect before the exit is seen.
        at_eof = read_stream.statistics().open_send_streams == 0
        if at_eof or process.wait_gone(0):
            return "crashed"
    return reason
'''

_STABLE_SECONDS = """
# A stdio server that exits sooner than this after connecting has failed, and
# is restarted with a growing delay. After this long it is restarted at once.
_STDIO_STABLE_SECONDS = 5.0
"""

_WRAP_COMMENT = """
# Under supervision the server ends even if Hermes is killed. This comes after
# the OSV check, which has to see the server's own command.
"""

_BEFORE_SPAWN = """
# Both stay None if the spawn fails.
process = session = None
"""

_AFTER_SPAWN = """
# Pinned now, so that it can be ended even if the handshake hangs.
process = _track_stdio_process(spawn_token, self.name)
"""

_AFTER_HANDSHAKE = """
# A process in the middle of an exec shows no environment.
process = process or _track_stdio_process(spawn_token, self.name)
# Any request to reconnect so far was about an earlier server.
self._reconnect_event.clear()
"""

_WHILE_CONNECTED = """
# Serve until shutdown, a reconnect or the server's exit.
reason = await self._serve_stdio(process, read_stream)
"""

_TEARDOWN = """
# However the session ended, the process may have survived it (when this
# task is cancelled, say). The next sweep ends it if so.
with _lock:
    if _stdio_processes.pop(process, None) is not None:
        _orphan_stdio_processes[process] = self.name
if not self._shutdown_event.is_set():
    _fail_pending_requests(session)
"""

_RESULT = """
# run() answers a clean return by resetting its back-off, and an error
# before _ready by giving up on a server that never started.
if reason == "crashed":
    self._ready.set()
    raise ConnectionError("the server exited soon after connecting")
return reason
"""

_LOCK_COMMENT = """
# Guards the MCP loop and its thread, and the module's tables of servers,
# connection states, tool names and stdio processes.
"""

_NEW_SESSION_COMMENT = """
# A session of its own keeps signals that are meant for this child's
# process group away from the gateway and the TUI.
"""

_SESSION_LOST = """
if server.session is None:
    raise ConnectionError("transport is closed")
"""

_STREAM_LOST = """
# These mean that the server has gone, and come without a message.
if type(exc).__name__ in ("ClosedResourceError", "BrokenResourceError"):
    return True
"""

_RECONNECT = Change(
    [
        Place(
            _FILE,
            "MCPServerTask._run_stdio",
            [
                Define(_SERVE_STDIO),
                Comment(
                    Statement(ast.Assign, "_wrap_command_with_watchdog"), "killpg", _WRAP_COMMENT
                ),
                InsertAfter(
                    Statement(ast.Assign, "_wrap_command_with_watchdog"),
                    "spawn_token = safe_env[_SPAWN_TOKEN_VAR] = uuid.uuid4().hex",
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
                InsertAfter(Statement(ast.Assign, "initialize_result"), _AFTER_HANDSHAKE),
                Replace(Statement(ast.Return, "_wait_for_lifecycle_event"), _WHILE_CONNECTED),
                Replace(Statement(ast.If, "_pid_exists"), _TEARDOWN),
                InsertAfter(Statement(ast.Try, "stdio_client"), _RESULT),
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
                InsertAfter(Statement(ast.Assign, "_RECYCLED_RECONNECT_TIMEOUT"), _STABLE_SECONDS),
                Comment(Statement(ast.Assign, "_lock", "Lock"), "_stdio_pids", _LOCK_COMMENT),
            ],
        ),
        Place(_FILE, "_snapshot_child_pids", known=["25819cb6952b"]),
        Place(_FILE, "_filter_mcp_children", known=["f27f73182ae4"]),
        Place(_FILE, "_stdio_pids", known=["82bf651926f2"]),
    ]
)

# A call made just as the server exits takes Hermes's own way of reconnecting and trying again.
_RETRY = Change(
    [
        Place(
            _FILE,
            "_make_tool_handler._handler._call",
            [InsertBefore(Statement(ast.Assign, "copy_context"), _SESSION_LOST)],
        ),
        Place(
            _FILE,
            "_is_session_expired_error",
            [InsertAfter(Statement(ast.If, "InterruptedError"), _STREAM_LOST)],
        ),
    ],
    needs=[_RECONNECT],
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

CHANGES = (_RECONNECT, _RETRY, *_COMMENTS)
