"""What changes in Hermes, one module for each area.

A place's `known` fingerprints are those of Hermes 0.18.2 and, where it differs, 0.19.0. The report
gives the fingerprint of code that it does not know: add it here once the edits are right for it.
"""

from ..plan import Place
from . import gateway_status, leases, mcp_servers, serve, slash_worker, watchdog

#: By the name that `--only` takes. No area needs another.
AREAS = {
    "watchdog": watchdog.CHANGES,
    "reconnect": mcp_servers.CHANGES,
    "slash-worker": slash_worker.CHANGES,
    "leases": leases.CHANGES,
    "locks": gateway_status.CHANGES,
    "serve": serve.CHANGES,
}
CHANGES = [change for changes in AREAS.values() for change in changes]

#: The fingerprints of definitions as hermes-procid 0.1.0 wrote them, and as we no longer do.
OUTDATED = [
    Place("tools/mcp_stdio_watchdog.py", "main", known=["88ebd68cb89b"]),
    Place("tools/mcp_tool.py", "MCPServerTask._serve_stdio", known=["850ec61fbd2c"]),
    Place("tui_gateway/slash_worker.py", "_start_parent_death_watchdog", known=["6159c7b5bfcb"]),
    Place("hermes_cli/active_sessions.py", "_is_abandoned", known=["0a9105d12f36"]),
    Place("gateway/status.py", "_get_process_start_time", known=["2fbd4fe66727"]),
    Place("gateway/status.py", "_record_is_stale", known=["a330ad172d45"]),
    Place("hermes_cli/main.py", "_exit_with_parent", known=["b8fb19894270"]),
]
