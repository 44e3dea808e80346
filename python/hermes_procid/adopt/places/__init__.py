"""What changes in Hermes, one module for each area.

A place's `known` fingerprints are those of the `RELEASES`, one for each where they differ. Add
another release's (`syntax.fingerprint`) once the edits are right for it.
"""

from . import gateway_status, leases, mcp_servers, serve, slash_worker, watchdog

RELEASES = ("0.18.2", "0.19.0")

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
