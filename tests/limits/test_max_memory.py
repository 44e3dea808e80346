"""What follows when a tree exceeds `max_memory`, in every form and phase."""

import asyncio
import contextlib
import logging
import os
import subprocess
from subprocess import PIPE

import pytest

import hermes_procid as hp
from support import kernels, namespaces
from support.commands import FOREVER, appends, captured, cli_run, python
from support.waiting import wait_until

from .scenes import LIMIT, command

pytestmark = kernels.contained

posix = pytest.mark.posix("signals and sessions")
PIPES = {"stdin": PIPE, "stdout": PIPE, "bufsize": 0}


def run_async(*arguments, **options):
    return asyncio.run(hp.run_async(*arguments, **options))


def reported(child):
    """The process that has just played the scene `report`."""
    return hp.Process(int(child.stdout.readline()))


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


@pytest.mark.parametrize("call", [hp.run, hp.call, hp.check_call, hp.check_output, run_async])
def test_every_call_that_waits_raises(call):
    with pytest.raises(hp.LimitExceededError) as raised:
        call(argv := command("exceed"), max_memory=LIMIT)
    assert isinstance(raised.value, subprocess.SubprocessError)
    assert (raised.value.cmd, raised.value.outcome.reason) == (argv, "memory_limit")
    assert "memory" in str(raised.value) and "memory" in str(raised.value.outcome)


def test_popen_raises_nothing_and_warns(caplog):
    with hp.Popen(command("exceed"), max_memory=LIMIT) as child:
        assert child.wait() != 0
    assert child.outcome.reason == "memory_limit"
    assert ["memory" in message for message in warnings(caplog)] == [True]


def test_open_process_raises_nothing_and_warns(caplog):
    async def main():
        async with hp.open_process(command("exceed"), max_memory=LIMIT) as child:
            await child.wait()
        return child.outcome.reason

    assert asyncio.run(main()) == "memory_limit"
    assert ["memory" in message for message in warnings(caplog)] == [True]


@pytest.mark.parametrize("size", ["110M", "0.11 GiB", " 110mb ", str(LIMIT)])
def test_the_command_line_exits_with_137_says_why_and_writes_the_outcome(size, tmp_path):
    options = ["--max-memory", size, "--outcome-file", tmp_path / "outcome"]
    status, stdout, stderr = captured(
        cli_run(*options, "--", *command("block", "report", "exceed"))
    )
    assert (status, bool(stdout), stderr.count("memory")) == (137, True, 1)
    assert hp.Outcome.read(tmp_path / "outcome").reason == "memory_limit"


@pytest.mark.parametrize("size", ["0", "-1", "lots", "5 Q", ""])
def test_a_bad_size_starts_nothing_and_shows_a_good_one(size, tmp_path):
    argv = appends(tmp_path / "log")
    status, _, stderr = captured(cli_run("--max-memory", size, "--", *argv))
    assert status != 0 and "512M" in stderr
    with pytest.raises(ValueError, match="512M"):
        hp.run(argv, max_memory=size)
    assert not (tmp_path / "log").exists()


def test_a_command_under_its_limit_keeps_its_status_and_nothing_is_logged(caplog):
    done = hp.run(python("import time; time.sleep(0.1); raise SystemExit(3)"), max_memory=LIMIT)
    assert (done.returncode, done.outcome.reason, warnings(caplog)) == (3, "exited", [])


@posix
def test_it_is_killed_at_once_with_its_daemons_and_then_cleanup_runs(tmp_path):
    daemon = command("orphan", "detach", "ignore_term", "report", "rest")
    script = '"$@"; read -r line; trap "" TERM; ' + subprocess.list2cmdline(command("exceed"))
    options = {"grace": FOREVER, "linger": FOREVER, "cleanup": appends(tmp_path / "log")}
    with hp.Popen(
        ["sh", "-c", script, "sh", *daemon], max_memory=LIMIT, **PIPES, **options
    ) as child:
        left = reported(child)
    assert (child.returncode, child.outcome.reason) == (-9, "memory_limit")
    assert (left.is_alive(), (tmp_path / "log").read_text()) == (False, "ran")
    assert {leftover.fate for leftover in child.outcome.leftovers} == {"killed"}


@posix
def test_what_spare_detached_spares_is_neither_counted_nor_killed():
    daemon = command("orphan", "detach", "block", "block", "report", "rest")
    script = '"$@"; read -r line; ' + subprocess.list2cmdline(command("stay", "report", "exceed"))
    options = {"max_memory": LIMIT, "spare_detached": True}
    with hp.Popen(["sh", "-c", script, "sh", *daemon], **PIPES, **options) as child:
        spared = reported(child)
        child.stdin.close()
        assert child.stdout.readline()
    assert (child.outcome.reason, spared.is_alive()) == ("memory_limit", True)
    spared.terminate_tree(0)


@pytest.mark.parametrize("first", [["exceed"], ["block"]], ids=["after the limit", "after an exit"])
def test_cleanup_is_not_limited(first):
    options = {"max_memory": LIMIT, "cleanup": command("block", "block", "stay")}
    with hp.Popen(command(*first), **options) as child:
        pass
    assert child.outcome.cleanup_returncode == 0
    assert child.outcome.reason == ("memory_limit" if first == ["exceed"] else "exited")


@pytest.mark.parametrize("inner_is_the_command", [True, pytest.param(False, marks=posix)])
def test_a_nested_supervisor_lives_to_run_its_cleanup_unlimited(inner_is_the_command, tmp_path):
    options = {"cleanup": command("block", "block", "stay"), "outcome_file": tmp_path / "inner"}
    inner = hp.contained(command("exceed"), grace=FOREVER, owner=False, **options)
    argv = inner if inner_is_the_command else ["sh", "-c", '"$@"; exit', "sh", *inner]
    with pytest.raises(hp.LimitExceededError):
        hp.run(argv, max_memory=LIMIT)
    assert hp.Outcome.read(tmp_path / "inner").cleanup_returncode == 0


def test_a_nested_limit_is_its_own():
    inner = hp.contained(command("exceed"), max_memory=LIMIT)
    done = hp.run(inner, max_memory="10G")
    assert (done.returncode, done.outcome.reason) == (137, "exited")


@posix
def test_it_holds_during_a_grace_and_the_first_cause_is_the_reason():
    with hp.Popen(command("await_term", "exceed"), max_memory=LIMIT, **PIPES) as child:
        child.stdout.readline()
        assert child.stop(FOREVER) == -9
    assert child.outcome.reason == "stopped"


@pytest.mark.parametrize(
    "options",
    [{"stdout": PIPE}, {"leftovers": "wait"}, {"leftovers": "end", "linger": FOREVER}],
    ids=["for the pipes", "for the leftovers", "while they linger"],
)
def test_a_call_that_still_waits_after_the_exit_raises_with_the_commands_status(options):
    with pytest.raises(hp.LimitExceededError) as raised:
        hp.run(command("orphan", "stay", "exceed"), max_memory=LIMIT, **options)
    outcome = raised.value.outcome
    assert (outcome.reason, outcome.returncode) == ("memory_limit", 7)
    assert [leftover.fate for leftover in outcome.leftovers] == ["killed"]


def test_the_wrapper_exits_with_137_even_if_the_command_had_exited_by_itself():
    argv = hp.contained(command("orphan", "stay", "exceed"), max_memory=LIMIT, leftovers="wait")
    assert subprocess.call(argv) == 137


@pytest.mark.parametrize("leftovers", ["auto", "keep"])
@pytest.mark.parametrize("first", [[], pytest.param(["detach"], marks=posix)])
def test_after_the_call_has_returned_only_the_leftovers_fates_change(leftovers, first):
    argv = command("orphan", *first, "report", "await_line", "exceed")
    with hp.Popen(argv, max_memory=LIMIT, leftovers=leftovers, **PIPES) as child:
        left = reported(child)
        assert (child.wait(), child.outcome.leftovers[0].fate) == (7, "running")
        child.stdin.close()
        left.wait_gone()
        assert (child.stop(), child.outcome.reason) == (7, "exited")
        # On Windows, a keeper that has left can no longer say how the leftover ended.
        fates = [leftover.fate for leftover in child.outcome.leftovers]
        assert fates == ["killed"] or (os.name == "nt" and fates == [])


@pytest.mark.linux("a keeper that is the parent of its orphans")
@pytest.mark.parametrize(("scene", "fates"), [(["exceed"], ["killed"]), ([], [])])
def test_stop_tells_a_leftover_that_was_killed_though_its_keeper_has_left(scene, fates):
    argv = command("orphan", "report", "await_line", *scene)
    with hp.Popen(argv, max_memory=LIMIT, **PIPES) as child:
        left = reported(child)
        assert child.wait() == 7
        keeper = left.parent()
        child.stdin.close()
        keeper.wait_gone()
        assert (child.stop(), child.outcome.reason) == (7, "exited")
        assert [leftover.fate for leftover in child.outcome.leftovers] == fates


def test_it_holds_while_a_command_lingers_after_its_owners_death(sleeper, tmp_path):
    options = {"owner": hp.Process(sleeper.pid), "linger": FOREVER, "max_memory": LIMIT}
    with hp.Popen(command("report", "await_line", "stay", "exceed"), **options, **PIPES) as child:
        child.stdout.readline()
        sleeper.kill()
        sleeper.wait()
    assert (child.returncode != 0, child.outcome.reason) == (True, "owner_gone")


@pytest.mark.linux("the keeper's count of its reads")
def test_without_a_limit_nothing_is_measured():
    def reads_of_keeper(child):
        with open(f"/proc/{child.process.parent().pid}/io") as file:
            return int(file.read().partition("syscr:")[2].split()[0])

    with contextlib.ExitStack() as stack:
        free, limited = (
            stack.enter_context(hp.Popen(["cat"], stdin=PIPE, max_memory=limit))
            for limit in (None, "100M")
        )
        free.members()
        before = reads_of_keeper(free)
        for _ in range(2):
            count = reads_of_keeper(limited)
            wait_until(lambda count=count: reads_of_keeper(limited) > count + 5)
        assert reads_of_keeper(free) - before <= 2


@pytest.mark.linux("a hidden /proc")
def test_where_memory_cannot_be_read_the_command_is_not_started(tmp_path):
    argv = appends(tmp_path / "log")
    namespaces.mount("tmpfs", "/proc")
    with pytest.raises(OSError, match="memory"):
        hp.run(argv, max_memory=LIMIT)
    status, _, stderr = captured(cli_run("--max-memory", "1G", "--", *argv))
    assert (status, "memory" in stderr, os.listdir(tmp_path)) == (125, True, [])
