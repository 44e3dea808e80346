"""What changes in Hermes, one module for each area.

A place's `known` fingerprints are those of Hermes 0.18.2 and, where it differs, 0.19.0. The report
gives the fingerprint of code that it does not know: add it here once the edits are right for it.
"""

from . import gateway_status, leases, mcp_servers, serve, slash_worker, watchdog

CHANGES = (
    *watchdog.CHANGES,
    *mcp_servers.CHANGES,
    *slash_worker.CHANGES,
    *leases.CHANGES,
    *gateway_status.CHANGES,
    *serve.CHANGES,
)
