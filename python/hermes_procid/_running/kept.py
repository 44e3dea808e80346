"""Ending the leftovers that were kept, once the caller has the command's status."""

import dataclasses
import sys
from collections.abc import Generator

from .. import _callbacks, _native, is_gone, terminate_trees
from .._outcome import Fate, Outcome
from .steps import ANSWER_TIME, Channel, Wait, stop_and_hang_up


def ending_by_keeper(
    keeper: str, outcome: Outcome, grace: float | None
) -> Generator[Wait, None, Outcome | None]:
    """Ask the keeper that has this marker. If it answers, returns `outcome` brought up to date."""
    if not (channel := Channel.connect(keeper)):
        return None
    yield from stop_and_hang_up(channel, grace, keeper)
    replies, pause = channel.replies, 0.0001
    while not (replies.stays or is_gone(keeper)) and pause < ANSWER_TIME:
        yield None, (pause := pause * 2)
    if sys.platform != "win32":
        _native._reap_ended()
    unchanged = {it: getattr(outcome, it) for it in ("reason", "returncode", "output_complete")}
    return replies.outcome and dataclasses.replace(replies.outcome, **unchanged)


def ending_without_keeper(
    outcome: Outcome, grace: float, *, spare_detached: bool, may_block: bool
) -> Generator[Wait, None, Outcome]:
    """For those that still run, since the keeper has left, was killed, or cannot be reached."""
    running = [it for it in outcome.leftovers if it.fate == "running" and not is_gone(it.marker)]
    fates: dict[int, Fate] = {}
    if spare_detached:
        # Only the keeper knew the command's session, and so which of them are not to be spared.
        fates = {each.pid: "running" for each in running}
    elif running:
        if may_block:
            report = terminate_trees(running, grace)
        else:
            ending = _callbacks.in_thread(lambda: terminate_trees(running, grace))
            while not ending.done():
                yield None, ANSWER_TIME / 5
            report = ending.result()
        fates |= dict.fromkeys(report.terminated, "terminated")
        fates |= dict.fromkeys(report.killed, "killed")
        fates |= dict.fromkeys(report.survivors, "survived")
    # One that has exited by itself meanwhile is no longer listed.
    leftovers = tuple(
        dataclasses.replace(each, fate=fates.get(each.pid, each.fate))
        for each in outcome.leftovers
        if each.fate != "running" or each.pid in fates
    )
    count = outcome.leftover_count - len(outcome.leftovers) + len(leftovers)
    return dataclasses.replace(outcome, leftovers=leftovers, leftover_count=count)
