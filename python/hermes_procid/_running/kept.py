"""Listing and ending leftovers, once the caller has the command's status."""

import sys
from collections.abc import Generator

from .. import Process, _callbacks, _native, is_gone, terminate_trees
from .._outcome import Fate, Leftover, Outcome
from .protocol import Cause, request, stop_request
from .steps import ANSWER_TIME, CHECK_INTERVAL, Channel, Steps, Wait, pauses, wake


def _answer(channel: Channel, keeper: str, kind: str, *lines: bytes) -> Generator[Wait, None, bool]:
    """Send those requests, and wait for a reply of that kind. False if the channel closes first."""
    channel.receive()
    before = channel.replies.count(kind)
    for line in lines:
        channel.send(line)
    patience = ANSWER_TIME
    while channel.replies.count(kind) == before and not channel.is_closed:
        wake(keeper)
        yield channel, patience
        channel.receive()
        patience = min(patience * 2, CHECK_INTERVAL)
    return channel.replies.count(kind) > before


def members_by_keeper(channel: Channel, keeper: str) -> Generator[Wait, None, list[Process] | None]:
    """`None` if the keeper, which has that marker, gives no answer."""
    has_answered = yield from _answer(channel, keeper, "members", request("members"))
    if not has_answered:
        return None
    return [Process._reported(marker) for marker in channel.replies.log.latest("members")]


def ending_by_keeper(
    channel: Channel, keeper: str, cause: Cause, grace: float | None
) -> Generator[Wait, None, Outcome | None]:
    """Returns the outcome as it is afterwards, or `None` if the keeper gives no answer."""
    requests = (stop_request(cause, grace), request("await"))
    has_answered = yield from _answer(channel, keeper, "outcome", *requests)
    report = channel.replies.report if has_answered else None
    if not (report and report.stays):
        channel.close()
        yield from _reaping(keeper)
    return report.outcome if report else None


def _reaping(keeper: str) -> Steps:
    """The keeper is exiting. If it is slow, the reaper's thread takes it later."""
    for pause in pauses(2 * ANSWER_TIME):
        if is_gone(keeper):
            break
        yield pause
    if sys.platform != "win32":
        _native._reap_ended()


def still_alive(outcome: Outcome) -> list[Leftover]:
    """Those of its leftovers that are not proved gone."""
    unended = [each for each in outcome.leftovers if each.fate in ("running", "survived")]
    return [each for each in unended if not is_gone(each.marker)]


def ending_without_keeper(
    outcome: Outcome, grace: float, *, spare_detached: bool, may_block: bool
) -> Generator[Wait, None, Outcome]:
    """For those that still run, since the keeper has left, was killed, or cannot be reached."""
    running = [each for each in still_alive(outcome) if each.fate == "running"]
    # Only the keeper knew the command's session, and so which of them are not to be spared.
    if spare_detached or not running:
        return _with_fates(outcome, {each.pid: "running" for each in running})
    if may_block:
        report = terminate_trees(running, grace)
    else:
        ending = _callbacks.in_thread(lambda: terminate_trees(running, grace))
        while not ending.done():
            yield None, ANSWER_TIME / 5
        report = ending.result()
    fates: dict[int, Fate] = {}
    fates |= dict.fromkeys(report.terminated, "terminated")
    fates |= dict.fromkeys(report.killed, "killed")
    fates |= dict.fromkeys(report.survivors, "survived")
    return _with_fates(outcome, fates)


def _with_fates(outcome: Outcome, fates: dict[int, Fate]) -> Outcome:
    """A running leftover that is not in `fates` has exited by itself, and is no longer listed."""
    leftovers = []
    for each in outcome.leftovers:
        if each.fate != "running":
            leftovers.append(each)
        elif each.pid in fates:
            leftovers.append(each.__replace__(fate=fates[each.pid]))
    count = outcome.leftover_count - len(outcome.leftovers) + len(leftovers)
    changed: Outcome = outcome.__replace__(leftovers=tuple(leftovers), leftover_count=count)
    return changed
