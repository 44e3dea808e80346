"""Records that cross a boot, a machine, a PID or time namespace, and the witness."""

import errno
import os
import shutil
import time

import psutil
import pytest

import hermes_procid as hp
from hermes_procid._native import _marker_parts
from support import libc, namespaces, seccomp, systems
from support.forks import in_fork
from support.namespaces import CONTAINER
from support.systems import on_system
from support.target import LINUX

F_OFD_GETLK, F_OFD_SETLK = 36, 37


def isolated(test):
    return pytest.mark.linux("namespaces, and the witness")(pytest.mark.isolated(test))


def reason(*record, **options):
    return hp.check(*record, **options).reason


@pytest.fixture
def witness(tmp_path):
    """A path on a local file system, whatever holds the temporary folder."""
    namespaces.mount("tmpfs", tmp_path)
    return str(tmp_path / "witness")


@pytest.fixture
def holder(spawn, witness):
    """A container that holds the witness. It has `.marker`, and `.says()` gives our verdict."""
    return hold(spawn(CONTAINER), witness)


def hold(actor, witness):
    actor.marker = actor("hp.process_marker(witness=witness)", witness=witness)
    actor.says = lambda: reason(actor.pid, actor.marker, witness=witness)
    return actor


def stop(container):
    container.start("os._exit(0)")
    container.popen.wait()


@isolated
@pytest.mark.parametrize(
    ("then", "now", "expected"),
    [
        (("1", "a"), ("1", "a"), "match"),
        (("1", "a"), ("2", "a"), "rebooted"),
        (("1", "a"), ("2", "b"), "other_system"),
        # Without both machine ids only the initial PID namespace proves a reboot.
        (("1", None), ("2", "a"), "other_system"),
        (("1", "a"), ("2", None), "other_system"),
        (("1", None), ("2", None), "other_system"),
        # One boot is one kernel, though a container may bring its own machine id.
        (("1", "a"), ("1", "b"), "match"),
        # A part that only one side has is no difference.
        (("1", "a"), ("1", None), "match"),
        (("1", "a"), (None, "a"), "match"),
        ((None, None), ("1", "a"), "match"),
    ],
    ids=str,
)
def test_boots_and_machines(sleeper, then, now, expected):
    marker = on_system(hp.process_marker, sleeper.pid, boot=then[0], machine=then[1])
    assert on_system(reason, sleeper.pid, marker, boot=now[0], machine=now[1]) == expected


@isolated
@pytest.mark.parametrize("placeholder", ["", "\n", "uninitialized\n"])
def test_a_placeholder_is_no_machine_id(placeholder):
    def machine():
        with open("/etc/machine-id", "w") as file:
            file.write(placeholder)
        return _marker_parts(hp.process_marker())["machine"]

    assert on_system(machine, boot="1", machine=None) is None


@isolated
def test_marker_holds_only_a_hash_of_the_machine_id():
    marker = on_system(hp.process_marker, boot="1", machine="a")
    assert _marker_parts(marker)["machine"] not in (None, int("a" * 16, 16), int("a" * 32, 16))
    assert "a" * 32 not in marker


@isolated
def test_the_boot_is_read_once_and_again_after_a_fork():
    def before_and_after_fork():
        marker = hp.process_marker()
        namespaces.fake_file(namespaces.BOOT_ID, "22222222-2222-2222-2222-222222222222\n")
        return reason(os.getpid(), marker), in_fork(reason, os.getpid(), marker)

    assert on_system(before_and_after_fork, boot="1", machine="a") == ("match", "rebooted")


@isolated
def test_a_fork_into_a_new_pid_namespace_knows_it():
    def in_new_namespace(pid, marker):
        assert hp.is_same_process(pid, marker)
        libc.call("unshare", namespaces.NEWPID)
        assert hp.is_same_process(pid, marker)  # Only our children move.
        return in_fork(reason, pid, marker)

    assert in_fork(in_new_namespace, os.getpid(), hp.process_marker()) == "other_namespace"


@isolated
def test_another_namespace_is_doubt_whether_or_not_the_pid_exists_here(spawn):
    container = spawn(CONTAINER)
    container("import pathlib; pathlib.Path('/proc/sys/kernel/ns_last_pid').write_text('899')")
    for pid in (1, container("subprocess.Popen(['sleep', '600']).pid")):
        marker = container("hp.process_marker(pid)", pid=pid)
        assert (psutil.pid_exists(pid), reason(pid, marker)) == (pid == 1, "other_namespace")
    assert container("hp.check(2, m).reason", m=hp.process_marker()) == "other_namespace"


@isolated
@pytest.mark.parametrize("pidfd", [True, False])
@pytest.mark.parametrize("offset", ["1000 s", "15 ms", "back past the start", "for children only"])
def test_time_namespaces(sleeper, offset, pidfd):
    systems.require_time_namespaces()
    if not pidfd:
        seccomp.refuse("pidfd_open", errno.ENOSYS)
    pid, created = sleeper.pid, psutil.Process(sleeper.pid).create_time()

    def observe(*records):
        verdicts = [hp.check(pid, record) for record in records]
        assert not any(verdict.gone for verdict in verdicts), verdicts
        assert verdicts[0].reason == "match"
        own = hp.process_marker(pid), hp.stable_start_time(pid)
        assert all(hp.is_same_process(pid, record) for record in own)
        return own

    def shifted(*records):
        now = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        shifts = {"15 ms": 15 * 10**6, "back past the start": -(now // 10**7 * 10**7)}
        systems.shift_boot_clock(shifts.get(offset, 1000 * 10**9))
        return observe(*records) if offset == "for children only" else in_fork(observe, *records)

    marker, start = observe(hp.process_marker(pid))
    marker_inside, start_inside = in_fork(shifted, marker, start, created)
    observe(marker_inside)
    # Under an offset of no whole number of ticks, the kernel leaves the last tick in doubt. So it
    # does for a start below zero, which wraps around at 2^64 nanoseconds.
    assert abs(start_inside - start) <= (offset in ("15 ms", "back past the start"))


@isolated
def test_a_live_neighbour_is_doubt_and_with_a_witness_alive(holder, spawn, witness):
    neighbour = spawn(CONTAINER)
    assert neighbour("hp.check(1, m).reason", m=holder.marker) == "other_namespace"
    assert neighbour("hp.check(1, m, witness=w).reason", w=witness) == "witness_held"
    assert hp.check(1, holder.marker, witness=witness).alive
    assert not hp.is_gone(1, holder.marker, witness=witness)
    assert not hp.is_same_process(1, holder.marker)


@isolated
def test_a_restarted_container_with_the_same_pid_is_gone(holder, spawn, witness):
    stop(holder)
    restarted = hold(spawn(CONTAINER), witness)
    assert restarted.pid == holder.pid
    assert restarted("hp.is_gone(1, m, witness=witness)", m=holder.marker)
    assert (holder.says(), restarted.says()) == ("witness_free", "witness_held")
    assert reason(1, holder.marker) == "other_namespace"


@isolated
def test_one_file_serves_many_holders_of_one_pid(spawn, witness):
    holders = [hold(spawn(CONTAINER), witness) for _ in range(3)]
    stop(holders[1])
    assert [each.says() for each in holders] == ["witness_held", "witness_free", "witness_held"]


@isolated
def test_repeated_calls_share_one_lock(holder, witness):
    holder("os.chdir(os.path.dirname(witness)); import pathlib")
    again = holder("[hp.process_marker(1, witness=w) for w in (witness, pathlib.Path('witness'))]")
    assert len({repr(_marker_parts(each)["witness"]) for each in [holder.marker, *again]}) == 1
    assert holder("open('/proc/self/maps').read().count(witness)") <= 1


@isolated
def test_one_process_holds_witnesses_in_several_files(holder, witness):
    second = holder("hp.process_marker(witness=witness + '2')")
    assert holder.says() == reason(1, second, witness=witness + "2") == "witness_held"
    assert reason(1, second, witness=witness) == "other_namespace"


@isolated
def test_a_marker_without_a_witness_learns_nothing_from_the_file(holder, witness):
    plain = holder("hp.process_marker()")
    stop(holder)
    assert reason(1, plain, witness=witness) == "other_namespace"


@isolated
def test_exec_frees_the_lock_and_a_new_marker_takes_another(holder, witness):
    before = holder.marker
    holder.start("os.execv(argv[0], argv)", **holder.successor())
    assert holder.hear() == 1
    assert hold(holder, witness).says() == "witness_held"
    assert reason(1, before, witness=witness) == "witness_free"
    # In its own namespace the process itself is the evidence.
    assert holder("hp.check(1, m, witness=witness).reason", m=before) == "match"


@isolated
@pytest.mark.parametrize(
    "meddling",
    [
        "open(witness, 'r+').close()",
        "open(witness, 'w').close()",
        "os.closerange(3, 4096)",
        "hp.check(1, foreign, witness=witness).reason",
        "os.waitpid(os.fork() or os._exit(0), 0)",
        "os.waitpid(os.fork() or (hp.process_marker(witness=witness), os._exit(0)), 0)",
        "subprocess.call('true')",
    ],
)
def test_other_code_does_not_free_the_lock(holder, witness, meddling):
    holder(meddling, foreign=on_system(hp.process_marker, witness=witness, boot="1", machine="a"))
    assert holder.says() == "witness_held"


@isolated
def test_a_lock_outlives_the_thread_that_took_it(spawn, witness):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor() as pool:
            taken = pool.submit(hp.process_marker, witness=witness)
        taken.result()
    """
    assert reason(1, spawn(CONTAINER)(code, witness=witness), witness=witness) == "witness_held"


@isolated
def test_a_forked_child_does_not_keep_its_parents_lock(spawn, witness):
    holder = spawn(CONTAINER)
    holder.start("say(subprocess.call(argv)); time.sleep(600)", **holder.successor())
    holder.pid = holder.hear()
    hold(holder, witness).start("""
        if os.fork() == 0:
            say((os.getpid(), hp.process_marker(witness=witness)))
            time.sleep(600)
    """)
    child = holder.hear()
    assert holder("os._exit(9)") == 9
    assert (holder.says(), reason(*child, witness=witness)) == ("witness_free", "witness_held")


@isolated
@pytest.mark.parametrize("change", ["removed", "made again", "copied", "a folder", "a fifo"])
@pytest.mark.parametrize("running", [True, False])
def test_a_replaced_file_says_nothing(holder, witness, change, running):
    if not running:
        stop(holder)
    shutil.copy2(witness, witness + ".copy")
    os.unlink(witness)
    {
        "removed": lambda: None,
        "made again": lambda: in_fork(hp.process_marker, witness=witness),
        "copied": lambda: os.rename(witness + ".copy", witness),
        "a folder": lambda: os.mkdir(witness),
        "a fifo": lambda: os.mkfifo(witness),
    }[change]()
    assert holder.says() == "other_namespace"
    assert os.path.exists(witness) == (change != "removed")


@isolated
def test_a_new_marker_locks_the_file_that_has_the_name_now(holder, witness):
    os.unlink(witness)
    assert hold(holder, witness).says() == "witness_held"


@isolated
def test_a_reader_that_cannot_ask_is_in_doubt(holder):
    seccomp.refuse("fcntl", errno.ENOLCK, second_argument=F_OFD_GETLK)
    assert hp.check(1, holder.marker, witness=holder("witness")).unknown


@isolated
def test_a_reader_needs_only_to_read_the_file(holder, witness):
    def as_stranger():
        os.chdir(os.path.dirname(witness))
        systems.become_stranger()
        return reason(1, holder.marker, witness="witness")

    os.chmod(witness, 0o444)
    assert in_fork(as_stranger) == "witness_held"


@isolated
def test_a_held_witness_outranks_a_shared_machine_id(witness):
    def hold_and_ask():
        record = os.getpid(), hp.process_marker(witness=witness)
        ask = [{}, {"witness": witness}]
        return [on_system(reason, *record, **how, boot="2", machine="a") for how in ask]

    assert on_system(hold_and_ask, boot="1", machine="a") == ["rebooted", "witness_held"]


@isolated
@pytest.mark.parametrize(
    ("file_system", "boot", "expected"),
    [
        ("tmpfs", "2", "witness_free"),
        ("ramfs", "2", "other_system"),
        ("ramfs", "1", "witness_free"),
    ],
)
def test_a_free_lock_is_proof_within_a_boot_or_on_a_local_disk(
    tmp_path, file_system, boot, expected
):
    """ramfs stands for NFS and the like: it has locks, and is not known to be local."""
    namespaces.mount(file_system, tmp_path)
    witness = tmp_path / "witness"

    def in_container():
        libc.call("unshare", namespaces.NEWPID | namespaces.NEWNS)
        return in_fork(as_init)

    def as_init():
        namespaces.mount("proc", "/proc")
        return on_system(hp.process_marker, witness=witness, boot="1", machine="a")

    marker = in_fork(in_container)
    assert on_system(reason, 2, marker, witness=witness, boot=boot, machine="b") == expected


@isolated
def test_a_file_system_without_locks_gives_a_marker_without_a_witness(witness):
    seccomp.refuse("fcntl", errno.ENOLCK, second_argument=F_OFD_SETLK)
    marker = hp.process_marker(witness=witness)
    assert _marker_parts(marker)["witness"] is None
    assert reason(os.getpid(), marker, witness=witness) == "match"


def test_a_witness_for_another_pid_is_refused(sleeper, tmp_path):
    with pytest.raises(ValueError, match="witness"):
        hp.process_marker(sleeper.pid, witness=tmp_path / "witness")
    assert list(tmp_path.iterdir()) == []


def test_only_linux_opens_the_witness(tmp_path):
    marker = hp.process_marker(witness=tmp_path / "witness")
    assert reason(os.getpid(), marker, witness=tmp_path / "missing") == "match"
    assert [path.name for path in tmp_path.iterdir()] == ["witness"] * LINUX


@pytest.mark.linux("the witness")
def test_a_witness_that_cannot_be_opened_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        hp.process_marker(witness=tmp_path / "missing" / "witness")
    with pytest.raises(IsADirectoryError):
        hp.process_marker(witness=tmp_path)
