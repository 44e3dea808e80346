"""A Linux that lacks or hides something gives the right answer or unknown."""

import errno
import json
import os
import signal
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import psutil
import pytest

import hermes_procid as hp
from hermes_procid.testing import sleeping_process, stale_marker
from support import libc, namespaces, seccomp
from support.forks import Decoy, in_fork
from support.systems import become_stranger, has_pidfs, hide
from support.usage import spare_descriptors

pytestmark = [pytest.mark.linux("seccomp, and the mounts of /proc"), pytest.mark.isolated]


def no_pidfd(error=errno.ENOSYS):
    seccomp.refuse("pidfd_open", error)


def no_pidfd_at_all():
    no_pidfd()
    seccomp.refuse("pidfd_send_signal", errno.ENOSYS)


def no_children_files():
    """Put a copy without `children` over the folder of each thread that exists now."""
    whole = scratch_folder()
    namespaces.mount("proc", whole)
    for task in whole.glob("[0-9]*/task/*"):
        shown = "/proc" / task.relative_to(whole)
        hide(shown)
        for name in set(os.listdir(task)) - {"children"}:
            (shown / name).symlink_to(task / name)


def android():
    """Enter a root that has Android's zygote in it, where `pidfd_open` is fatal."""
    root = scratch_folder()
    for entry in Path("/").iterdir():
        if entry.is_symlink():
            (root / entry.name).symlink_to(entry.readlink())
        elif entry.is_dir():
            (root / entry.name).mkdir()
            namespaces.bind(entry, root / entry.name)
    (root / "system/bin").mkdir(parents=True)
    (root / "system/bin/app_process").touch()
    os.chroot(root)
    seccomp.forbid("pidfd_open")
    seccomp.forbid("pidfd_send_signal")


def scratch_folder():
    folder = Path(tempfile.mkdtemp(dir=namespaces.scratch()))
    hide(folder)
    return folder


def hidepid(level):
    namespaces.mount("proc", "/proc", f"hidepid={level},gid=65533")
    become_stranger()


def foreign_proc():
    """Mount the /proc of a PID namespace in which our numbers belong to other processes."""

    def populate():
        namespaces.mount("proc", "/proc")
        for _ in range(12):
            os.posix_spawn("/bin/sleep", ["sleep", "600"], {})
        os.write(1, b".")
        signal.pause()

    ready = os.pipe()
    if os.fork() == 0:
        libc.call("unshare", namespaces.NEWPID)
        os.dup2(ready[1], 1)
        os.closerange(3, 4096)  # Or whoever reads our caller's pipes would wait for ever.
        in_fork(populate)
    os.read(ready[0], 1)


def both(*restrictions):
    return lambda: [restrict() for restrict in restrictions]


# What leaves every answer right, and the features that `doctor` must report as missing.
HARMLESS = {
    "pidfd ENOSYS": (no_pidfd, {"pidfd", "unique_numbers"}),
    "pidfd EPERM": (partial(no_pidfd, errno.EPERM), {"pidfd", "unique_numbers"}),
    "pidfd EACCES": (partial(no_pidfd, errno.EACCES), {"pidfd", "unique_numbers"}),
    "kernel before 5.1": (no_pidfd_at_all, {"pidfd", "pidfd_signals", "unique_numbers"}),
    # In a container, a machine id counts only if its file system is known to be local.
    "no fstatfs": (
        partial(seccomp.refuse, "fstatfs", errno.ENOSYS),
        {"unique_numbers", "machine_id"},
    ),
    "no children files": (no_children_files, {"children_files"}),
    "no boot id": (partial(hide, "/proc/sys/kernel/random"), {"boot_id"}),
    "no machine id": (partial(hide, "/etc"), {"machine_id"}),
    "subset=pid": (partial(namespaces.mount, "proc", "/proc", "subset=pid"), {"boot_id"}),
    "android": (android, {"pidfd", "pidfd_signals", "unique_numbers"}),
}
BLINDING = {
    "hidepid=1": partial(hidepid, 1),
    "hidepid=2": partial(hidepid, 2),
    "no /proc": partial(hide, "/proc"),
    "foreign /proc": foreign_proc,
}
BLINDING |= {f"{name}, no pidfd": both(no_pidfd, each) for name, each in BLINDING.items()}


def under(restrict, function, *args):
    """Call the function in a fork that has the restriction to itself."""

    def restricted():
        libc.call("unshare", namespaces.NEWNS)
        restrict()
        return function(*args)

    return in_fork(restricted)


def missing_features(restrict):
    def enter():
        libc.call("unshare", namespaces.NEWNS)
        restrict()

    argv = [Path(hp.__file__).with_name("bin") / "hermes-procid", "doctor", "--json"]
    features = json.loads(subprocess.check_output(argv, preexec_fn=enter))["features"]
    assert all(len(feature["without"].split()) > 3 for feature in features.values())
    return {name for name, feature in features.items() if not feature["available"]}


@pytest.fixture
def records(sleeper, zombie):
    """Records written before the restriction, by what is true of them."""
    with sleeping_process() as reaped:
        dead = reaped.pid, hp.process_marker(reaped.pid)
    pid = sleeper.pid
    return {
        "marker": (pid, hp.process_marker(pid)),
        "start": (pid, hp.stable_start_time(pid)),
        "epoch": (pid, psutil.Process(pid).create_time()),
        "reused": (pid, stale_marker(pid, "reused")),
        "zombie": (zombie.pid, None),
        "reaped": dead,
    }


def judge(records):
    return {name: hp.check(*record).reason for name, record in records.items()}


TRUTH = {"marker": "match", "start": "start_time_match", "epoch": "start_time_match"}
TRUTH |= {"reused": "reused", "zombie": "exited", "reaped": "exited"}


@pytest.mark.parametrize("name", HARMLESS)
def test_every_verdict_is_right(name, records):
    no_btime = {"epoch": "unreadable"} if name == "subset=pid" else {}
    assert under(HARMLESS[name][0], judge, records) == TRUTH | no_btime


@pytest.mark.parametrize("name", HARMLESS)
def test_markers_taken_there_are_good_anywhere(name, sleeper):
    marker = under(HARMLESS[name][0], hp.process_marker, sleeper.pid)
    assert hp.check(sleeper.pid, marker).reason == "match"
    sleeper.kill()
    sleeper.wait()
    with Decoy(sleeper.pid):
        assert hp.check(sleeper.pid, marker).reason == "reused"


@pytest.mark.parametrize("name", HARMLESS)
def test_a_watch_fires_on_death_and_not_before(name, sleeper):
    def watch_and_kill(marker):
        watch = hp.getppid_watch(lambda: None, owner=marker)
        early = watch.wait(0.3)
        os.kill(sleeper.pid, signal.SIGKILL)
        return early, watch.wait()

    assert under(HARMLESS[name][0], watch_and_kill, hp.process_marker(sleeper.pid)) == (False, True)


@pytest.mark.parametrize("name", HARMLESS)
def test_a_tree_is_found_and_ended(name, actor):
    def end(root):
        process = hp.Process(root)
        children = [child.pid for child in process.children(recursive=True)]
        return sorted(children), sorted(process.terminate_tree(grace=60).terminated)

    line = [actor.hand_over(), actor.hand_over(), actor.pid]
    assert under(HARMLESS[name][0], end, line[0]) == (line[1:], line)


@pytest.mark.parametrize("name", HARMLESS)
def test_doctor_names_what_is_weaker(name):
    restrict, weaker = HARMLESS[name]
    assert missing_features(restrict) == missing_features(lambda: None) | weaker


@pytest.mark.parametrize("name", ["no /proc", "foreign /proc"])
def test_doctor_names_an_unusable_proc(name):
    assert "proc" in missing_features(BLINDING[name]) - missing_features(lambda: None)


@pytest.mark.parametrize("name", BLINDING)
def test_a_blinded_reader_is_right_or_in_doubt(name, records):
    answers = under(BLINDING[name], judge, records)
    for kind, answer in answers.items():
        assert answer in (TRUTH[kind], "unreadable"), kind
    if name in ("hidepid=1", "hidepid=2"):
        assert answers["start"] == "unreadable"
        assert answers["marker"] == ("match" if has_pidfs() else "unreadable")
        assert answers["reaped"] == "exited"


@pytest.mark.parametrize("name", BLINDING)
@pytest.mark.parametrize("identify", [hp.process_marker, hp.stable_start_time])
def test_a_blinded_writer_is_right_or_raises(name, identify, sleeper):
    def attempt():
        try:
            return identify(sleeper.pid)
        except OSError as error:
            assert not isinstance(error, ProcessLookupError)
            assert str(sleeper.pid) in str(error)
            return None

    assert not hp.is_gone(sleeper.pid, under(BLINDING[name], attempt))


@pytest.mark.parametrize("name", BLINDING)
@pytest.mark.parametrize("whom", ["owner", "parent"])
def test_a_blinded_watch_waits_or_warns(name, whom):
    def watch(options):
        with warnings.catch_warnings(record=True, action="always") as seen:
            watch = hp.getppid_watch(lambda: None, **options)
        return watch.wait(0.2), watch.active, [each.category for each in seen]

    options = {"owner": hp.process_marker()} if whom == "owner" else {}
    assert under(BLINDING[name], watch, options) in [
        (False, True, []),
        (False, False, [RuntimeWarning]),
    ]


@pytest.mark.parametrize("pidfd", [True, False])
def test_a_container_that_kept_the_outer_proc_is_not_misled(zombie, pidfd):
    """Its live child has the number of a zombie outside."""

    def as_init():
        with Decoy(zombie.pid) as child:
            assert not hp.is_gone(child.pid, None)
            assert hp.check(child.pid, 12345).reason == "unreadable"
            with pytest.raises(OSError, match="/proc") as refusal:
                hp.stable_start_time(os.getpid())
            assert refusal.type is not ProcessLookupError

    if not pidfd:
        no_pidfd()
    hp.stable_start_time(os.getpid())  # What this learns of /proc must not outlive a fork.
    under(partial(libc.call, "unshare", namespaces.NEWPID), in_fork, as_init)


def test_another_users_process_is_identified(records):
    assert under(become_stranger, judge, records) == TRUTH


def test_a_polling_watch_sees_through_reuse(sleeper, spawn):
    watcher = spawn(preexec_fn=no_pidfd)
    watcher("watch = hp.getppid_watch(lambda: None, owner=o)", o=hp.process_marker(sleeper.pid))
    os.kill(watcher.pid, signal.SIGSTOP)
    os.waitpid(watcher.pid, os.WUNTRACED)
    sleeper.kill()
    sleeper.wait()
    with Decoy(sleeper.pid):
        os.kill(watcher.pid, signal.SIGCONT)
        assert watcher("watch.wait()")


@pytest.mark.parametrize("spare", [0, 1])
@pytest.mark.parametrize("first_call", [True, False])
def test_running_out_of_descriptors_is_doubt_that_passes(records, spare, first_call):
    def starved_then_fed():
        if not first_call:
            judge(records)
        with spare_descriptors(spare):
            starved = judge(records)
        return starved, judge(records), hp.process_marker(records["marker"][0])

    starved, fed, marker = in_fork(starved_then_fed)
    assert all(answer in (TRUTH[kind], "unreadable") for kind, answer in starved.items()), starved
    assert spare or starved["marker"] == "unreadable"
    assert fed == TRUTH
    assert hp._native._marker_parts(marker) == hp._native._marker_parts(records["marker"][1])


@pytest.mark.parametrize("pidfd", [True, False])
def test_running_out_of_descriptors_does_not_fire_a_watch(sleeper, pidfd):
    if not pidfd:
        no_pidfd()
    watch = hp.getppid_watch(lambda: None, owner=hp.process_marker(sleeper.pid))
    with spare_descriptors(0):
        assert not watch.wait(1.2)
    sleeper.kill()
    assert watch.wait()
