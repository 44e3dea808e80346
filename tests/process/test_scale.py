"""Large trees and many watches take no more descriptors or threads than they must."""

import subprocess

import psutil
import pytest

from hermes_procid import Process, supervised
from support.family import state
from support.kernels import every_kernel, kernel  # noqa: F401

# Pairs of shells, each with 49 sleepers, under one more. Half of them ignore TERM.
WIDE = """
branch() { for leaf in $(seq 49); do sleep 600 & done; echo; wait; }
for pair in $(seq %d); do branch & (trap '' TERM; branch) & done
wait
"""
DEEP = "link() { if [ $1 = 0 ]; then echo; exec sleep 600; fi; link $(($1 - 1)) & wait; }; link %d"
# The script, the lines that it prints once it has grown, and its processes.
TREES = {
    "2001_wide": (WIDE % 20, 40, 2001),
    "301_wide": (WIDE % 3, 6, 301),
    "301_deep": (DEEP % 300, 1, 301),
}


def limit_descriptors():
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))


def grow(shape, wrap=list):
    script, lines, size = TREES[shape]
    root = subprocess.Popen(wrap(["sh", "-c", script]), stdout=subprocess.PIPE)
    assert root.stdout.read(lines) == b"\n" * lines
    members = [top := psutil.Process(root.pid), *top.children(recursive=True)]
    assert len(members) >= size
    return root, members


@pytest.mark.isolated
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("kernel", "shape"),
    [
        pytest.param("as_is", "2001_wide", marks=pytest.mark.any_system),
        ("as_is", "301_deep"),
        pytest.param("no_pidfd", "301_wide", marks=pytest.mark.linux("pidfds")),
        pytest.param("no_children_files", "301_wide", marks=pytest.mark.linux("`children` files")),
    ],
    indirect=["kernel"],
)
@every_kernel
@pytest.mark.slow
def test_a_large_tree_is_listed_and_ended_whole_with_256_descriptors(shape):
    root, members = grow(shape)
    limit_descriptors()
    pids = sorted(member.pid for member in members)
    process = Process(root.pid)
    assert sorted(each.pid for each in [process, *process.children(recursive=True)]) == pids
    report = process.terminate_tree(grace=0.1)
    assert (sorted(report.terminated + report.killed), report.survivors) == (pids, [])
    assert not any(map(state, members))


@pytest.mark.isolated
@pytest.mark.timeout(600)
@pytest.mark.any_system
def test_the_supervisor_ends_a_large_tree_with_256_descriptors():
    limit_descriptors()
    supervisor, members = grow("2001_wide", lambda argv: supervised(argv, grace=0.1))
    supervisor.terminate()
    assert supervisor.wait() == 143
    assert not any(map(state, members))


@every_kernel
@pytest.mark.parametrize("kind", ["on_exit", "wait_gone_async"])
def test_a_thousand_watches_take_a_fixed_number_of_threads(actor, sleeper, kind):
    code = """
        import asyncio, psutil
        async def main():
            loop, process, counts, ends = asyncio.get_running_loop(), hp.Process(pid), [], []
            for batch in (10, 990):
                for _ in range(batch):
                    if kind == "on_exit":
                        ends.append(end := loop.create_future())
                        process.on_exit(lambda f=end: loop.call_soon_threadsafe(f.set_result, 1))
                    else:
                        ends.append(asyncio.ensure_future(process.wait_gone_async()))
                await asyncio.sleep(0)
                counts.append(psutil.Process().num_threads())
            process.send_signal(signal.SIGTERM)
            return counts, sum(await asyncio.gather(*ends))
        asyncio.run(main())
    """
    (few, many), fired = actor(code, pid=sleeper.pid, kind=kind)
    assert many <= few + 2 and few < 10
    assert fired == 1000
    assert actor.finish() == (0, "", "")


@pytest.mark.isolated
def test_watches_on_a_thousand_processes_each_fire_for_their_own(actor):
    code = """
        import psutil, queue, resource
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        pids = [os.posix_spawnp("sleep", ["sleep", "600"], {}) for _ in range(1000)]
        fired = queue.SimpleQueue()
        for pid in pids:
            hp.Process(pid).on_exit(lambda pid=pid: fired.put(pid))
        threads = psutil.Process().num_threads()
        order = pids[1::2] + pids[::2]
        threads, [os.kill(pid, signal.SIGKILL) or fired.get() for pid in order] == order
    """
    threads, in_order = actor(code)
    assert threads < 10 and in_order
