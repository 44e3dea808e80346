"""Which memory `max_memory` counts. Its worst fault would be to end a tree that is under it."""

import contextlib
import errno
import os
import subprocess
import sys
import time
from subprocess import PIPE

import pytest

import hermes_procid as hp
from support import libc, seccomp
from support.commands import needs_program

from . import scenes
from .scenes import BLOCK, LIMIT, MIB

linux = pytest.mark.linux("the sizes in /proc")


def lose_the_right_to_inspect():
    """With any of these capabilities, root can read the memory of a process that hides it."""
    PR_CAPBSET_DROP, CAP_SYS_PTRACE, CAP_SYS_ADMIN, CAP_PERFMON = 24, 19, 21, 38
    for capability in (CAP_SYS_PTRACE, CAP_SYS_ADMIN, CAP_PERFMON):
        with contextlib.suppress(OSError):
            libc.prctl(PR_CAPBSET_DROP, capability)


def play(*names, prepare=lose_the_right_to_inspect, cwd=None):
    """The wrapper's status, and whether the scene `report` was reached."""
    argv = hp.contained(scenes.command(*names), max_memory=LIMIT)
    prepare = prepare if sys.platform == "linux" else None
    done = subprocess.run(argv, stdout=PIPE, preexec_fn=prepare, cwd=cwd)
    return done.returncode, bool(done.stdout)


def assert_is_under_the_limit(scene, **options):
    """It is ended once it goes on to exceed the limit, so it was being watched."""
    assert play(scene, "report", "exceed", **options) == (137, True)


@linux
@pytest.mark.parametrize(
    "scene",
    [
        "workers_that_share",
        "workers_that_come_and_go",
        "workers_that_take_turns",
        "a_slow_vfork",
        "pages_freed_lazily",
        "one_shared_mapping",
        "reserved_address_space",
        "a_memfd_that_is_not_mapped",
        "hidden_workers_that_share",
        "hidden_workers_with_one_shared_mapping",
        "the_workers_of_a_hidden_parent",
    ],
)
def test_a_tree_that_stays_under_its_limit_is_not_ended(scene):
    assert_is_under_the_limit(scene)


@linux
def test_a_mapped_file_on_a_disk_does_not_count(tmp_path):
    if subprocess.check_output(["stat", "-fc", "%T", tmp_path], text=True).strip() == "tmpfs":
        pytest.skip("the temporary folder is in memory")
    assert_is_under_the_limit("a_mapped_file", cwd=tmp_path)


@linux
def test_where_address_spaces_cannot_be_compared_vfork_is_still_told_from_fork():
    def as_in_docker():
        seccomp.refuse("kcmp", errno.EPERM)

    assert_is_under_the_limit("a_slow_vfork", prepare=as_in_docker)
    assert play("workers_that_copy_on_write", prepare=as_in_docker) == (137, False)


@pytest.mark.parametrize(
    "scene",
    [
        "exceed",
        "programs_that_are_each_small",
        "orphans_that_are_each_small",
        pytest.param("workers_that_copy_on_write", marks=linux),
        pytest.param("a_large_shared_mapping", marks=linux),
        pytest.param("a_mapped_memfd", marks=linux),
        pytest.param("a_thread_that_outlives_the_main_one", marks=linux),
        pytest.param("a_worker_that_keeps_allocating_and_freeing", marks=linux),
        pytest.param("hidden_programs_that_are_each_small", marks=linux),
        pytest.param("one_large_hidden_worker", marks=linux),
    ],
)
def test_a_tree_that_exceeds_its_limit_is_ended(scene):
    assert play(scene) == (137, False)


def test_one_block_is_under_the_limit_on_every_system():
    assert play("block", "stay", "report", "exceed") == (137, True)


@pytest.mark.posix("preexec_fn")
def test_the_callers_memory_does_not_count_while_the_command_is_a_fork_of_it():
    with scenes.touch(scenes.private(BLOCK)):
        done = hp.run(["true"], max_memory=16 * MIB, preexec_fn=lambda: time.sleep(0.3))
    assert done.outcome.reason == "exited"


@linux
@pytest.mark.slow
@pytest.mark.isolated
def test_a_thousand_members_are_measured_and_listed_and_at_last_ended():
    steps = ["a_thousand_workers_that_share", "report", "await_line", *["block"] * 7, "rest"]
    with hp.Popen(scenes.command(*steps), max_memory="440M", stdin=PIPE, stdout=PIPE) as child:
        child.stdout.readline()
        for _ in range(10):
            assert len(child.members()) == 1001
    assert child.outcome.reason == "memory_limit"
    assert [each for each in child.members() if each.is_alive()] == []


@needs_program("node")
def test_node_starts_under_a_limit_and_is_ended_when_it_exceeds_it():
    code = """
        console.log("started");
        setTimeout(() => {
            globalThis.held = Buffer.alloc(250e6, 1);
            setTimeout(() => {}, 600e3);
        }, 300);
    """
    with pytest.raises(hp.LimitExceededError) as raised:
        hp.run(["node", "-e", code], max_memory="200M", capture_output=True, text=True)
    assert raised.value.stdout.strip() == b"started"


@needs_program("make")
@pytest.mark.posix("GNU make")
def test_a_build_that_fits_with_one_job_is_ended_with_three(tmp_path):
    def make(jobs, *names):
        recipe = " ".join(f"'{word}'" for word in scenes.command("block", *names))
        (tmp_path / "Makefile").write_text(f"all: a b c\na b c:\n\t{recipe}\n")
        environment = {"PATH": os.environ["PATH"]}
        return hp.call(["make", "-s", jobs], cwd=tmp_path, env=environment, max_memory=LIMIT)

    assert make("-j1") == 0
    with pytest.raises(hp.LimitExceededError):
        make("-j3", "rest")


@linux
def test_a_process_pool_is_ended_only_when_its_workers_copy_what_they_share():
    code = f"""if True:
        import multiprocessing, time
        table = bytearray(b"x") * {BLOCK}

        def read(_):
            time.sleep(0.02)
            return table.count(b"x", 0, 2**20)

        def write(_):
            table[::4096] = bytes(len(table) // 4096)
            time.sleep(600)

        with multiprocessing.get_context("fork").Pool(3, maxtasksperchild=4) as pool:
            print(len(pool.map(read, range(60), 1)), flush=True)
            pool.map(write, range(3))
    """
    with pytest.raises(hp.LimitExceededError) as raised:
        hp.run([sys.executable, "-c", code], max_memory=LIMIT, stdout=PIPE)
    assert raised.value.stdout == b"60\n"
