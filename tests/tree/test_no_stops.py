"""`terminate_tree` harms nothing that a plain `kill` would leave alone."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import DEVNULL, PIPE

import psutil
import pytest

from hermes_procid import Process
from support.actors import PYTHON
from support.commands import FOREVER, SLEEPS, python
from support.family import Family, ample_grace, state, wait_until
from support.isolation import unavailable
from support.kernels import refuse_pidfd
from support.namespaces import fake_file
from support.terminal import Shell

pytestmark = pytest.mark.isolated

ENDERS = {
    "kill": lambda pid: os.kill(pid, signal.SIGTERM),
    "terminate_tree": lambda pid: Process(pid).terminate_tree(FOREVER),
}
beside_kill = pytest.mark.parametrize("end", ENDERS.values(), ids=ENDERS)

POLLS = ["sh", "-c", "echo ready $$; while :; do sleep 0.5; done"]
# Each of these stops itself when it sees its child stop.
PARENTS = {
    "su": lambda argv: ["su", "root", "-c", "exec " + shlex.join(argv)],
    "runuser": lambda argv: ["runuser", "-u", "root", "--", *argv],
    "nsenter": lambda argv: ["nsenter", "--pid", "--target", "1", *argv],
    "script": lambda argv: ["script", "-qc", "exec " + shlex.join(argv), "/dev/null"],
}


@beside_kill
@pytest.mark.parametrize("target", [SLEEPS, POLLS], ids=["sleeps", "polls"])
@pytest.mark.parametrize("parent", PARENTS)
def test_the_targets_parent_is_not_left_stopped(parent, target, end):
    if not shutil.which(parent) or subprocess.run(PARENTS[parent](["true"]), input=b"").returncode:
        pytest.skip(f"{parent} is missing, or needs the real root")
    for _ in range(5):
        child = subprocess.Popen(PARENTS[parent](target), stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        end(int(child.stdout.readline().split()[1]))
        assert not os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
        child.returncode = 0


ASKS_ON_TERM = """if 1:
    import os, signal, time
    signal.signal(signal.SIGTERM, lambda *_: os._exit(int(input("status? "))))
    print("ready", os.getpid(), flush=True)
    while True: time.sleep(0.01)
"""


@beside_kill
def test_a_foreground_job_keeps_the_terminal_for_its_term_handler(end, tmp_path):
    (script := tmp_path / "job.py").write_text(ASKS_ON_TERM)
    with Shell() as shell, ThreadPoolExecutor() as pool:
        shell.enter([PYTHON, "-IS", str(script)])
        ending = pool.submit(end, int(shell.expect(r"ready (\d+)\s")[1]))
        shell.expect(r"status\? ")
        shell.type("7\n")
        assert shell.status() == 7
        ending.result()


@beside_kill
def test_a_polling_shell_is_never_stopped_as_a_job(end):
    with Shell() as shell:
        for _ in range(8):
            shell.enter(POLLS)
            end(int(shell.expect(r"ready (\d+)\s")[1]))
            assert shell.status() == 143


def test_only_a_process_that_was_stopped_gets_cont(spawn):
    code = """
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCONT})
        def report(*_):
            say(sorted(map(int, signal.sigpending())))
            os._exit(0)
        signal.signal(signal.SIGTERM, report)
        None
    """
    for stopped in (False, True):
        (actor := spawn())(code)
        if stopped:
            os.kill(actor.pid, signal.SIGSTOP)
        actor.start("while True: time.sleep(0.01)")
        Process(actor.pid).terminate_tree(FOREVER)
        assert actor.hear() == [signal.SIGCONT] * stopped


def test_a_stopped_member_that_outlives_its_parent_gets_cont_once(actor):
    """No later walk lists it as a child, so none sees that it runs again."""
    parent = actor.hand_over()
    actor("""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGCONT, lambda *_: say("cont"))
        None
    """)
    os.kill(actor.pid, signal.SIGSTOP)
    wait_until(lambda: state(psutil.Process(actor.pid)) == psutil.STATUS_STOPPED)
    assert Process(parent).terminate_tree(ample_grace()).killed == [actor.pid]
    assert actor.finish()[1].count("cont") == 1


FORKER = """if 1:
    import ctypes, os, select, signal, sys, time
    shape = sys.argv[1].split(",")
    parents_end, kept_by_parent = os.pipe()
    if os.fork():
        time.sleep(600)
    os.close(kept_by_parent)
    if "death_signal" in shape:
        ctypes.CDLL(None).prctl(1, signal.SIGKILL, 0, 0, 0)
    if "ignores" in shape:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for born in range(1500):
        if os.fork() == 0:
            os.setsid()
            time.sleep(600)
        if born == 20:
            print(flush=True)
        if select.select([parents_end] * ("eof" in shape), [], [], 0.0005)[0]:
            os._exit(0)
    time.sleep(600)
"""


@contextlib.contextmanager
def forking_tree(shape="obeys", **options):
    """A parent whose child forks into new sessions twice a millisecond."""
    before = set(psutil.pids())

    def members():
        return [each for each in psutil.process_iter() if each.pid not in before and state(each)]

    with subprocess.Popen(python(FORKER, shape), stdout=PIPE, **options) as root:
        root.stdout.readline()
        try:
            yield root, members
        finally:
            while left := members():
                for each in left:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        each.kill()


@pytest.mark.parametrize(
    "placement", [{}, {"process_group": 0}, {"start_new_session": True}], ids=str
)
@pytest.mark.parametrize("shape", ["obeys", "ignores", "eof", "death_signal"])
def test_a_tree_that_forks_into_new_sessions_leaves_nothing(shape, placement):
    for _ in range(3):
        with forking_tree(shape, **placement) as (root, members):
            assert Process(root.pid).terminate_tree(0.02).survivors == []
            assert members() == []


def test_a_young_servers_workers_get_no_hangup_when_its_launcher_ends():
    """The server counts as forking fast, and is stopped in a group that is then orphaned."""
    workers = [f"launcher/server/{number:02}" for number in range(30)]
    members = ["launcher=setpgid", "launcher/server=polite", *(f"{it}=polite" for it in workers)]
    with Family(*members) as family:
        Process(family["launcher"]).terminate_tree(FOREVER)
        assert family.drain() == ["launcher/server", *workers]


# Each runs in an actor, and sets off the mishap as soon as the tree's root is seen stopped.
MISHAPS = {
    "the interpreter exits": """
        threading.Thread(target=process.terminate_tree, args=(0.01,), daemon=True).start()
        await_stop()
        sys.exit()
    """,
    "the descriptors run out": """
        from support.usage import spare_descriptors
        threading.excepthook = lambda _: None
        ending = threading.Thread(target=process.terminate_tree, args=(0.01,))
        ending.start()
        await_stop()
        with spare_descriptors(0):
            ending.join()
        sys.exit()
    """,
    "a watch forces the exit": """
        threading.Thread(target=process.terminate_tree, args=(0.01,), daemon=True).start()
        await_stop()
        hp.getppid_watch(parent_pid=os.getpid())
    """,
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_nothing_stays_stopped_when_the_caller_meets_a_mishap(spawn, mishap):
    prepare = """
        process, stat = hp.Process(pid), os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        def await_stop():
            while os.pread(stat, 999, 0).split()[2] not in b"TZ":
                time.sleep(0)
    """
    # A wide tree keeps its root stopped for as long as its children take to list.
    # It forks on, since only a process with young children is stopped.
    script = """
        trap '' TERM; for _ in $(seq 300); do sleep 600 & done; echo
        for _ in $(seq 1000); do sleep 600 & sleep 0.02; done
    """
    actor = spawn()
    with subprocess.Popen(["sh", "-c", script], stdout=PIPE) as root:
        root.stdout.readline()
        actor(prepare, pid=root.pid)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
        actor.start(MISHAPS[mishap])
        assert actor.finish() == (0, "", "")
        # The actor can miss a short stop, and then sees a zombie. A blocked signal keeps its first
        # cause, so this shows that there was a stop.
        first = signal.sigwaitinfo({signal.SIGCHLD})
        assert (first.si_pid, first.si_code) == (root.pid, os.CLD_STOPPED)
        assert state(psutil.Process(root.pid)) != "stopped"
        root.kill()


def test_a_watched_worker_that_ends_its_own_tree_leaves_nothing():
    """Its watch fires in the middle of the call, as soon as the shell above it has ended."""
    worker = """if 1:
        import os, time, hermes_procid as hp
        hp.getppid_watch(), print(flush=True), input()
        hp.Process(os.getsid(0)).terminate_tree(), time.sleep(600)
    """
    script = 'for _ in $(seq 150); do sleep 600 & done; ("$@"; :); :'
    argv = ["sh", "-c", script, "sh", PYTHON, "-c", worker]
    for _ in range(3):
        with subprocess.Popen(argv, stdin=PIPE, stdout=PIPE, start_new_session=True) as root:
            try:
                root.stdout.readline()
                members = psutil.Process(root.pid).children()
                root.stdin.write(b"\n")
                root.stdin.flush()
                wait_until(lambda members=members: not any(map(state, members)), 5)
            finally:
                os.killpg(root.pid, signal.SIGKILL)


def test_a_debugger_of_the_caller_is_not_stopped(spawn):
    """A stopped tracer would never let the caller's next signal through."""
    caller, tracer = spawn(), spawn()
    code = """
        from support import ptrace
        young = [subprocess.Popen(["sleep", "600"]) for _ in range(3)]
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCONT, signal.SIGTERM})
        ptrace.seize(pid)
    """
    caller("import ctypes; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1), 0, 0, 0)")
    try:
        tracer(code, pid=caller.pid)
    except PermissionError:
        unavailable("ptrace is not allowed")
    caller.start("hp.Process(pid).terminate_tree(600)", pid=tracer.pid)
    assert tracer("[each.wait() for each in young]") == [-signal.SIGTERM] * 3
    time.sleep(0.1)
    assert tracer("signal.SIGCONT in signal.sigpending()") is False


def test_children_are_found_while_the_thread_that_spawned_them_ends(actor):
    actor("""
        def spawn_and_end():
            global child
            child = subprocess.Popen(["sleep", "600"])
            say(child.pid)
            time.sleep(0.002)
        idle = [threading.Thread(target=time.sleep, args=(600,), daemon=True) for _ in range(30)]
        for each in idle: each.start()
    """)
    process = Process(actor.pid)
    for _ in range(100):
        actor.start("thread = threading.Thread(target=spawn_and_end); thread.start()")
        child, began = actor.hear(), time.monotonic()
        while time.monotonic() - began < 0.005:
            assert [each.pid for each in process.children()] == [child]
        actor("thread.join(); child.kill(); child.wait()")


@pytest.mark.linux("`children` files")
def test_a_childs_threads_are_not_children_where_the_kernel_lists_them_so(actor):
    """As newer gVisor does, which also gives a thread the exit signal 0 and has no pidfd."""
    refuse_pidfd()
    actor("idle = threading.Thread(target=time.sleep, args=(600,), daemon=True); idle.start()")
    thread = actor("idle.native_id")
    fields = Path(f"/proc/{thread}/stat").read_text().split()
    fields[37] = "0"
    fake_file(f"/proc/{thread}/task/{thread}/stat", " ".join(fields))
    fake_file(f"/proc/{os.getpid()}/task/{os.getpid()}/children", f"{actor.pid} {thread} ")
    assert [child.pid for child in Process().children()] == [actor.pid]
