"""A cap on concurrent sessions, shared between processes, that needs no heartbeat or expiry.

    with session_lease(Path("sessions.db"), cap=4):
        run_session()

A lease ends when it is released or when its holder is proved gone. One in doubt keeps its place.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from hermes_procid import is_gone, process_marker


class NoRoomError(Exception):
    """Every lease is taken."""


@contextlib.contextmanager
def session_lease(registry: Path, cap: int) -> Iterator[None]:
    witness = registry.with_name(registry.name + ".witness")
    holder = os.getpid(), process_marker(witness=witness)
    with transaction(registry) as db:
        for lease, pid, marker in db.execute("SELECT id, pid, marker FROM leases").fetchall():
            # Not `not is_same_process(...)`, which is also true on doubt.
            if is_gone(pid, marker, witness=witness):
                db.execute("DELETE FROM leases WHERE id = ?", [lease])
        if db.execute("SELECT count(*) FROM leases").fetchone()[0] >= cap:
            raise NoRoomError(f"all {cap} leases in {registry} are taken")
        ours = db.execute("INSERT INTO leases (pid, marker) VALUES (?, ?)", holder).lastrowid
    try:
        yield
    finally:
        with transaction(registry) as db:
            db.execute("DELETE FROM leases WHERE id = ?", [ours])


@contextlib.contextmanager
def transaction(registry: Path) -> Iterator[sqlite3.Connection]:
    """Open the registry, with every other process kept out."""
    with contextlib.closing(sqlite3.connect(registry, timeout=60)) as db, db:
        db.execute("BEGIN IMMEDIATE")
        db.execute("CREATE TABLE IF NOT EXISTS leases (id INTEGER PRIMARY KEY, pid, marker)")
        yield db
