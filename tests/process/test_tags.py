"""`tagged_env` and `find_tagged`."""

import contextlib
import os
import subprocess
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest

from hermes_procid import find_tagged, process_marker, tagged_env
from support import kernels
from support.family import Family, command
from support.family_actor import become_nobody
from support.forks import Decoy, in_fork
from support.namespaces import CONTAINER, mount
from support.usage import descriptors, spare_descriptors
from support.waiting import wait_until

pytestmark = kernels.contained


@pytest.fixture
def tag():
    return f"browser {os.urandom(8).hex()}"


def found(tag, **options):
    return [process.pid for process in find_tagged(tag, **options)]


def await_name(child):
    """On Linux 6.1 a spawn can return while the child is still a copy of this process.

    The name changes early in the exec, before the environment is there, so this must not sleep.
    """
    while psutil.Process(child.pid).name() != "cat":
        pass


def test_tagged_env_is_a_copy_with_one_more_variable(tag):
    before = dict(os.environ)
    [(name, owner)] = tagged_env(tag).items() - before.items()
    assert (owner, dict(os.environ)) == (process_marker(), before)
    assert tagged_env(tag, {"A": "b", name: "an earlier owner"}) == {"A": "b", name: owner}
    assert tagged_env(tag, {}) == {name: owner}


@pytest.mark.parametrize("call", [tagged_env, find_tagged])
@pytest.mark.parametrize(("bad", "error"), [("", ValueError), (None, TypeError), (b"x", TypeError)])
def test_a_tag_is_text_that_is_not_empty(call, bad, error):
    with pytest.raises(error):
        call(bad)


@pytest.mark.parametrize(
    "odd", ["", "=", "a\0b", " ", "naïve ☃", "\udcff", "$(x)\n", "x" * 10**6], ids=len
)
def test_a_tag_is_compared_whole_and_tags_add_up(spawn, tag, odd):
    actor = spawn(env=tagged_env(tag + odd, tagged_env(f"other {tag}", {})))
    assert found(tag + odd) == found(f"other {tag}") == [actor.pid]
    for near in (tag[:-1], (tag + odd).upper(), f"{tag}{odd} "):
        assert found(near) == []


def test_a_browser_that_left_its_session_and_forked_twice_is_found_after_its_owners_kill(
    actor, tag
):
    code = """
        argv = ["sh", "-c", '"$@"; :', "sh", *argv] if os.name == "posix" else argv
        server = subprocess.Popen(argv, env=hp.tagged_env(tag), stdin=PIPE, stdout=PIPE)
        pids = dict(server.stdout.readline().decode().split()[::2] for _ in range(2))
        server.stdin.close(), server.wait()
        int(pids["a/browser"])
    """
    browser = actor(code, argv=command("a=listen", "a/browser=orphan,setsid"), tag=tag)
    assert (found(tag), found(tag, orphaned=True)) == ([browser], [])
    actor.kill()
    [orphan] = find_tagged(tag, orphaned=True)
    assert orphan.terminate_tree().terminated == [browser] and found(tag) == []


def test_the_oldest_comes_first_and_no_descriptor_is_held(spawn, tag):
    pids = [spawn(env=tagged_env(tag)).pid for _ in range(3)]
    before, processes = descriptors(), find_tagged(tag)
    assert [process.pid for process in processes] == pids and descriptors() <= before


def test_the_same_tag_again_changes_the_owner(spawn, tag):
    first, second = spawn(), spawn()
    env = second("hp.tagged_env(tag, env)", tag=tag, env=first("hp.tagged_env(tag, {})", tag=tag))
    with Family("a", env=os.environ | env) as family:
        asker = spawn()
        ask = "[each.pid for each in hp.find_tagged(tag, orphaned=True)]"
        first.kill()
        assert asker(ask, tag=tag) == []
        second.kill()
        assert asker(ask) == [family["a"]]


def test_a_program_that_a_tagged_process_restarted_does_not_end_its_own_work(spawn, tag):
    env = (owner := spawn())("hp.tagged_env(tag, {})", tag=tag)
    owner.kill()
    stranger, program = spawn(env=env), spawn(env=env)
    program.hand_over()
    code = """
        argv = [sys._base_executable, "-ISc", "print(); input()"]
        work = subprocess.Popen(argv, stdin=PIPE, stdout=PIPE)
        work.stdout.readline()
        work.pid, [[each.pid for each in hp.find_tagged(tag, orphaned=it)] for it in (False, True)]
    """
    work, lists = program(code, tag=tag)
    assert lists == [[stranger.pid, work], [stranger.pid]]


@pytest.mark.parametrize("owner", [" ", "4242", "hpA.damaged"])
def test_a_damaged_owner_is_no_proof(spawn, tag, owner):
    actor = spawn(env=dict.fromkeys(tagged_env(tag, {}), owner))
    assert found(tag) == [actor.pid]
    assert spawn()("hp.find_tagged(tag, orphaned=True)", tag=tag) == []


@pytest.mark.isolated
def test_a_process_is_found_while_its_exec_is_under_way(tag):
    for _ in range(200):
        with subprocess.Popen(["cat"], stdin=PIPE, env=tagged_env(tag)) as child:
            await_name(child)
            assert found(tag) == [child.pid]


@pytest.mark.isolated
def test_the_tag_is_found_anywhere_in_a_huge_environment_but_not_inside_another_variable(tag):
    [(name, owner)] = tagged_env(tag, {}).items()
    ballast = {f"BALLAST{number}": "x" * 100_000 for number in range(10)}
    # These put each byte of the variable at the edge of a piece that is read.
    envs = [{"A": "x" * size, name: owner} for size in range(16_330, 16_390, 3)]
    for env in [*envs, ballast | {name: owner}, {name: owner} | ballast]:
        with subprocess.Popen(["/bin/cat"], stdin=PIPE, env=env) as child:
            await_name(child)
            assert found(tag) == [child.pid]
    with subprocess.Popen(
        ["/bin/cat"], stdin=PIPE, env={"A": f"{name}={owner}", f"X{name}": owner}
    ):
        assert found(tag) == []


@pytest.mark.isolated
@pytest.mark.linux("PID namespaces")
def test_a_process_whose_owner_is_in_another_container_is_no_orphan(spawn, tag):
    container = spawn(CONTAINER)
    container("child = subprocess.Popen(['cat'], stdin=PIPE, env=hp.tagged_env(tag))", tag=tag)
    asker = spawn()
    assert asker("[len(hp.find_tagged(tag, orphaned=it)) for it in (False, True)]", tag=tag) == [
        1,
        0,
    ]


@pytest.mark.isolated
def test_other_users_processes_are_left_out_and_stop_nothing(tag):
    if Path("/proc/self/uid_map").read_text().split()[2] == "1":
        pytest.skip("a second user needs root")
    with Family("a", "a/b=nobody", env=tagged_env(tag)) as family:
        assert found(tag) == [family["a"]]
        assert in_fork(lambda: become_nobody() or found(tag)) == [family["a/b"]]


@pytest.mark.isolated
def test_no_listed_process_can_mean_a_stranger(spawn, tag):
    actor = spawn(env=tagged_env(tag))
    [process] = find_tagged(tag)
    actor.kill()
    with Decoy(actor.pid) as decoy:
        assert (process.send_signal(15), process.terminate_tree().terminated) == (False, [])
        assert decoy.signals() == []


@pytest.mark.isolated
@pytest.mark.linux("/proc")
def test_a_search_that_cannot_be_made_is_an_error_and_not_a_short_list(spawn, tag):
    actor = spawn(env=tagged_env(tag))
    for spare in range(4):
        with contextlib.suppress(OSError), spare_descriptors(spare):
            assert found(tag) == [actor.pid]
    mount("tmpfs", "/proc")
    with pytest.raises(OSError, match="/proc"):
        find_tagged(tag)


@pytest.mark.linux("a main thread that ends before its process")
def test_a_process_whose_main_thread_has_ended_is_found(spawn, tag):
    actor = spawn(env=tagged_env(tag))
    actor.start("""
        import ctypes
        threading.Thread(target=time.sleep, args=(100,)).start()
        ctypes.CDLL(None).syscall({"x86_64": 60, "aarch64": 93}[os.uname().machine], 0)
    """)
    wait_until(lambda: b") Z " in Path(f"/proc/{actor.pid}/stat").read_bytes())
    assert found(tag) == [actor.pid]


@pytest.mark.linux("/proc/self/io")
def test_the_work_of_finding_orphans_is_linear_in_the_length_of_a_chain(spawn, tag):
    if not os.path.exists("/proc/self/io"):
        pytest.skip("this kernel does not count reads")
    env = (owner := spawn())("hp.tagged_env(tag, {})", tag=tag)
    owner.kill()
    # Each shell starts the next, and the last one waits for the end of its input.
    link = 'if [ $1 = 1 ]; then echo; read _; else sh -c "$0" "$0" $(($1 - 1)); fi; :'
    code = """
        def reads():
            with open("/proc/self/io") as counters:
                return int(counters.read().split("syscr:")[1].split()[0])
        before = reads()
        len(hp.find_tagged(tag, orphaned=True)), reads() - before
    """
    argv = ["sh", "-c", link, link, "100"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, env=os.environ | env, **pipes) as chain:
        chain.stdout.readline()
        orphans, reads = spawn()(code, tag=tag)
    assert orphans == 100 and reads < 30 * orphans
