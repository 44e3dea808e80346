"""Ending the leftovers that were kept, once the caller has the command's status."""

import sys
from collections.abc import Generator

from .. import _callbacks, _native, is_gone, terminate_trees
from .._outcome import Fate, Outcome, fates
from .client import KeeperClient
from .members import still_alive
from .protocol import Cause, request, stop_request
from .steps import ANSWER_TIME, Steps, Wait, pauses


def ending_kept(client: KeeperClient, cause: Cause, grace: float | None) -> Steps:
    """The keeper may have given the outcome before it had our request."""
    assert client.outcome
    report = client.replies.report
    if report and report.stays:
        yield from _ending_by_keeper(client, cause, grace)
    if _has_keeper_killed_for_memory(client):
        alive = {each.pid for each in still_alive(client.outcome)}
        fate_of: dict[int, Fate] = {
            each.pid: "running" if each.pid in alive else "killed"
            for each in client.outcome.leftovers
        }
        _update(client, _with_fates(client.outcome, fate_of))
    # Under "auto", what still runs after an interruption is a daemon that is to be spared.
    spares_daemons = cause != "stop" and client.options.leftovers == "auto"
    if "running" in fates(client.outcome) and not spares_daemons:
        later = yield from _ending_without_keeper(
            client.outcome,
            client.options.grace if grace is None else grace,
            spare_detached=client.options.spare_detached,
            may_block=client.may_block,
        )
        _update(client, later)


def _has_keeper_killed_for_memory(client: KeeperClient) -> bool:
    """Whether it did so after it gave the outcome. It has then left, with the code 137."""
    assert client.outcome
    # Otherwise the keeper exits with the command's own code.
    if sys.platform == "win32" or client.outcome.returncode == 137:
        return False
    return _native._has_left_over_memory(client.replies.keeper)


def _update(client: KeeperClient, later: Outcome) -> None:
    """Take the leftovers' fates from `later`. The reason and the status stay as they were."""
    assert client.outcome
    client.outcome = outcome = client.outcome.__replace__(
        leftovers=later.leftovers,
        leftover_count=later.leftover_count,
        cpu_time=later.cpu_time,
        max_rss=later.max_rss,
    )
    if "survived" in fates(outcome):
        client.log.outcome(outcome, was_stopped=True)


def _ending_by_keeper(client: KeeperClient, cause: Cause, grace: float | None) -> Steps:
    replies = yield from client.asking("outcome", stop_request(cause, grace), request("await"))
    report = replies.report if replies else None
    if report:
        _update(client, report.outcome)
    if not (report and report.stays):
        client.channel.close()
        yield from _reaping(client.replies.keeper)


def _reaping(keeper: str) -> Steps:
    """The keeper is exiting. If it is slow, the reaper's thread takes it later."""
    for pause in pauses(2 * ANSWER_TIME):
        if is_gone(keeper):
            break
        yield pause
    if sys.platform != "win32":
        _native._reap_ended()


def _ending_without_keeper(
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
    fate_of: dict[int, Fate] = {}
    fate_of |= dict.fromkeys(report.terminated, "terminated")
    fate_of |= dict.fromkeys(report.killed, "killed")
    fate_of |= dict.fromkeys(report.survivors, "survived")
    return _with_fates(outcome, fate_of)


def _with_fates(outcome: Outcome, fate_of: dict[int, Fate]) -> Outcome:
    """A running leftover that is not in `fate_of` has exited by itself, and is no longer listed."""
    leftovers = []
    for each in outcome.leftovers:
        if each.fate != "running":
            leftovers.append(each)
        elif each.pid in fate_of:
            leftovers.append(each.__replace__(fate=fate_of[each.pid]))
    count = outcome.leftover_count - len(outcome.leftovers) + len(leftovers)
    changed: Outcome = outcome.__replace__(leftovers=tuple(leftovers), leftover_count=count)
    return changed
