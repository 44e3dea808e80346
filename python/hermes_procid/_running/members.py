"""Listing a command's tree as it is now."""

from .. import Process, is_gone
from .._outcome import Leftover, Outcome
from .client import KeeperClient
from .protocol import request
from .steps import Steps


def listing(client: KeeperClient, members: list[Process]) -> Steps:
    """Fills `members`."""
    if client.is_inherited:
        return
    replies = yield from client.asking("members", request("members"))
    if replies:
        members += map(Process._reported, replies.log.latest("members"))
    else:
        members += _members_without_keeper(client)


def _members_without_keeper(client: KeeperClient) -> list[Process]:
    report = client.replies.report
    outcome = client.outcome or (report.outcome if report else None)
    if outcome:
        return [Process._reported(each.marker) for each in still_alive(outcome)]
    client.kill_command_if_keeper_is_lost()
    return [] if is_gone(client.replies.command) else [client.command()]


def still_alive(outcome: Outcome) -> list[Leftover]:
    """Those of its leftovers that are not proved gone."""
    unended = [each for each in outcome.leftovers if each.fate in ("running", "survived")]
    return [each for each in unended if not is_gone(each.marker)]
