"""Drives Hermes's terminal tool and its kanban dispatcher, as functions for remote.py to call."""

import concurrent.futures
import functools
import subprocess
import threading
import time

from hermes_cli import kanban_db
from tools.environments.local import LocalEnvironment
from tools.interrupt import set_interrupt

terminal = functools.cache(LocalEnvironment)
board = functools.cache(kanban_db.connect)


def execute(command, **options):
    return terminal().execute(command, **options)


def cut_short(command, how):
    """Run a command until it opens the FIFO `started`. Then come `/stop` or the timeout."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        thread = pool.submit(threading.get_ident).result()
        result = pool.submit(execute, command, timeout=600)
        with open("started") as started:
            started.read()
        if how == "/stop":
            set_interrupt(True, thread)
        else:
            from tools.environments import base

            base.time = LaterTime()
        return result.result()


class LaterTime:
    sleep = time.sleep

    def monotonic(self):
        return time.monotonic() + 600


def start_task():
    """Give a new task to a worker, as the dispatcher does. Returns the task and the PID."""
    task = kanban_db.create_task(board(), title="task", max_runtime_seconds=600)
    assert kanban_db.claim_task(board(), task)
    worker = subprocess.Popen(["sleep", "600"], start_new_session=True)
    kanban_db._set_worker_pid(board(), task, worker.pid)
    return task, worker.pid


def sweep(name, task):
    """Make the task overdue in every way, and run one of the dispatcher's sweeps.

    Returns the task's status.
    """
    board().execute("UPDATE tasks SET started_at = 1, claim_expires = 1, last_heartbeat_at = 1")
    board().execute("UPDATE task_runs SET started_at = 1")
    board().commit()
    arguments = {
        "reclaim_task": {"task_id": task},
        "detect_stale_running": {"stale_timeout_seconds": 1},
    }
    kanban_db.time = QuickTime()
    getattr(kanban_db, name)(board(), **arguments.get(name, {}))
    return kanban_db.get_task(board(), task).status


class QuickTime:
    """The sweeps poll for a worker's end every half second."""

    time, monotonic = time.time, time.monotonic

    def sleep(self, seconds):
        time.sleep(seconds / 50)
