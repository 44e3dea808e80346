"""A cap on concurrent sessions, shared between processes, that needs no heartbeat or expiry.

    with session_lease(Path("sessions.db"), cap=4):
        run_session()

A lease ends when it is released or when its holder is gone. Containers may share the registry, but
only one machine may write to it.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from hermes_procid import check, process_marker


class NoRoomError(Exception):
    """Every lease is taken."""


@contextlib.contextmanager
def session_lease(registry: Path, cap: int) -> Iterator[None]:
    witness = registry.with_name(registry.name + ".witness")
    holder = os.getpid(), process_marker(witness=witness)
    with transaction(registry) as db:
        for lease, pid, marker in db.execute("SELECT id, pid, marker FROM leases").fetchall():
            if is_abandoned(pid, marker, witness):
                db.execute("DELETE FROM leases WHERE id = ?", [lease])
        if db.execute("SELECT count(*) FROM leases").fetchone()[0] >= cap:
            raise NoRoomError(f"all {cap} leases in {registry} are taken")
        ours = db.execute("INSERT INTO leases (pid, marker) VALUES (?, ?)", holder).lastrowid
    try:
        yield
    finally:
        with transaction(registry) as db:
            db.execute("DELETE FROM leases WHERE id = ?", [ours])


def is_abandoned(pid: int, marker: str, witness: Path) -> bool:
    """Whether the holder is gone, or was in another boot or container and shows no sign of life.

    After a restore from a backup, or a reboot under a shared folder, nothing can prove a holder
    gone, and its lease would stay for ever. Every holder locks the witness file, so a live one in
    another container is `witness_held`. Any other doubt, such as `unreadable`, keeps the lease.
    """
    verdict = check(pid, marker, witness=witness)
    return verdict.gone or verdict.reason in ("other_system", "other_namespace")


@contextlib.contextmanager
def transaction(registry: Path) -> Iterator[sqlite3.Connection]:
    """Open the registry, with every other process kept out."""
    with contextlib.closing(sqlite3.connect(registry, timeout=60)) as db, db:
        db.execute("BEGIN IMMEDIATE")
        db.execute("CREATE TABLE IF NOT EXISTS leases (id INTEGER PRIMARY KEY, pid, marker)")
        yield db
