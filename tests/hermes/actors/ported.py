"""Drives the parts of Hermes that signal a stored PID, as functions for remote.py to call."""

import functools
import importlib
import os
import subprocess
import sys
import time

from hermes_cli import kanban_db

board = functools.cache(kanban_db.connect)


def port(module, pid):
    """Do as the porting table says, to a module that has just stored `pid`."""
    from hermes_procid import is_gone, process_marker

    module, marker = importlib.import_module(module), process_marker(pid)
    is_alive, kill = module._pid_alive, os.kill

    def has_ended(target):
        return target == pid and is_gone(pid, marker)

    def kill_unless_ended(target, number):
        if has_ended(target):
            raise ProcessLookupError(target)
        kill(target, number)

    module._pid_alive = lambda target: not has_ended(target) and is_alive(target)
    os.kill = kill_unless_ended


def join_meeting(bot):
    """Start the program `bot` in place of the plugin's own. Returns its PID."""
    from plugins.google_meet import process_manager

    sys.executable = bot
    return process_manager.start("https://meet.google.com/abc-defg-hij")["pid"]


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
