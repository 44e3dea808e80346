"""What becomes of the processes that a command leaves when it exits by itself."""

import functools
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import psutil
import pytest

import hermes_procid as hp
from hermes_procid import Popen, contained, process_marker, run
from support import kernels, ptrace
from support.commands import FOREVER, in_the_background, python
from support.family import Family, Kept, state, wait_until
from support.usage import descriptors

pytestmark = kernels.contained

JOBS = ["a/job", "a/job/child"]
DAEMONS = ["a/nohup", "a/nohup/child", "a/setsid", "a/setsid/child"]
MIXED = ["a=listen", *JOBS, "a/nohup=nohup", "a/nohup/child", "a/setsid=setsid", "a/setsid/child"]


@pytest.mark.posix("sessions and nohup")
@pytest.mark.parametrize(("leftovers", "outlive"), [("auto", DAEMONS), ("keep", [])])
def test_what_is_kept_ends_with_the_owner(sleeper, leftovers, outlive):
    with Kept(*MIXED, owner=process_marker(sleeper.pid), linger=0, leftovers=leftovers) as family:
        keeper = family.keeper()
        family.tell(0)
        assert (family.popen.wait(), family.living()) == (0, JOBS + DAEMONS)
        assert family.fates() == dict.fromkeys(JOBS + DAEMONS, "running")
        sleeper.kill()
        # It is reaped, too, though nobody calls us.
        wait_until(lambda: not keeper.is_running())
        assert family.living() == outlive


@pytest.mark.posix("HUP and nohup")
def test_where_the_caller_ignores_hup_that_is_no_sign_of_a_daemon(sleeper):
    options = {"owner": process_marker(sleeper.pid), "linger": 0}
    with Family(*MIXED, wrap=lambda argv: ["nohup", *contained(argv, **options)]) as family:
        keeper = psutil.Process(family["a"]).parent()
        family.tell(0)
        family.popen.wait()
        sleeper.kill()
        wait_until(lambda: not state(keeper))
        assert family.living() == ["a/setsid", "a/setsid/child"]


@pytest.mark.parametrize("assigned", [False, True])
@pytest.mark.parametrize("way", ["stop", "terminate_trees"])
def test_what_is_kept_can_be_ended_at_any_time(way, assigned):
    members = MIXED if os.name == "posix" else ["a=listen", *JOBS]
    with Kept(*members, grace=FOREVER * (os.name == "posix"), assigned=assigned) as family:
        child, keeper = family.popen, family.keeper()
        family.tell(7)
        assert child.wait() == 7
        child.kill()
        assert len(family.living()) == len(members) - 1
        if way == "stop":
            assert (child.stop(), child.outcome.reason) == (7, "exited")
            assert len(family.fates()) == len(members) - 1
            assert "running" not in family.fates().values()
        else:
            report = hp.terminate_trees(child.outcome.leftovers)
            assert len(report.terminated + report.killed) == len(members) - 1
        assert family.living() == []
        wait_until(lambda: not state(keeper))
        assert child.stop() == 7 and "running" not in family.fates().values()


@pytest.mark.parametrize("method", ["terminate", "kill"])
def test_before_the_caller_has_the_status_terminate_and_kill_end_what_is_kept(method):
    with Kept("a=listen", "a/b", grace=0.5) as family:
        family.tell(7)
        family.popen.process.wait_gone()
        getattr(family.popen, method)()
        assert (family.popen.wait(), family.living()) == (7, [])


@pytest.mark.posix("leftovers that outlive a killed keeper")
def test_stop_ends_what_was_kept_even_if_the_keeper_has_been_killed_since():
    with Kept("a=listen", "a/b") as family:
        keeper = family.keeper()
        family.tell(0)
        family.popen.wait()
        keeper.kill()
        assert (family.popen.stop(), family.fates()) == (0, {"a/b": "terminated"})


@pytest.mark.parametrize("assigned", [False, True], ids=["Popen", "the wrapper"])
@pytest.mark.parametrize("status", [1, 129, 130, 143])
def test_an_exit_code_ends_nothing_but_130_under_the_wrapper(status, assigned):
    with Kept("a=listen", "a/b=setsid", linger=FOREVER, assigned=assigned) as family:
        family.tell(status)
        is_ctrl_c = assigned and status == 130
        assert (family.popen.wait(), family.living()) == (status, ["a/b"] * (not is_ctrl_c))


@pytest.mark.posix("signals")
@pytest.mark.parametrize(("name", "living"), [("SIGPIPE", ["a/b"]), ("SIGUSR1", [])])
def test_a_death_by_any_signal_but_pipe_ends_everything(name, living):
    wrap = lambda argv: ["sh", "-c", '"$@" & exec sleep 600', "sh", *argv]  # noqa: E731
    with Kept("a/b=setsid", wrap=wrap, linger=FOREVER) as family:
        os.kill(family.popen.pid, number := getattr(signal, name))
        assert (family.popen.wait(), family.living()) == (-number, living)


@pytest.mark.posix("HUP")
def test_129_ends_everything_after_a_hangup_to_the_wrapper():
    script = 'trap "exit 129" HUP; "$@" & wait'
    wrap = lambda argv: contained(["sh", "-c", script, "sh", *argv], linger=FOREVER)  # noqa: E731
    hears = functools.partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with Family("a=setsid", wrap=wrap, preexec_fn=hears) as family:
        family.popen.send_signal(signal.SIGHUP)
        assert (family.popen.wait(), family.living()) == (129, [])


def test_under_end_they_get_the_linger_and_are_then_ended():
    late = python("import time; time.sleep(0.3); print('written')")
    starts = python("import subprocess, sys; subprocess.Popen(sys.argv[1:], stdout=1)", *late)
    done = run(starts, stdout=PIPE, leftovers="end", linger=FOREVER)
    assert (done.stdout.strip(), done.outcome.leftovers) == (b"written", ())
    with Kept("a=listen", "a/b=ignore", leftovers=" End", linger=0, grace=0.05) as family:
        family.tell(0)
        assert (family.popen.wait(), family.living()) == (0, [])
        assert os.name != "posix" or family.fates() == {"a/b": "killed"}


@pytest.mark.linux("a subreaper, which reaps orphans")
def test_orphans_that_exit_during_the_linger_are_reaped():
    script = "(for i in 1 2 3 4 5 6; do (true &); done; echo; read line <&3) &"
    options = {"stdin": PIPE, "stdout": PIPE, "leftovers": "end", "linger": FOREVER}
    with Popen("exec 3<&0; " + script, shell=True, **options) as child:
        child.stdout.readline()
        keeper = psutil.Process(child.pid).parent()
        # The command's own zombie stays until the caller has its status.
        wait_until(lambda: len(keeper.children()) == 2)


def test_under_wait_they_count_as_the_command():
    with Kept("a=listen,setsid", leftovers="wait", wrap=in_the_background) as family:
        family.popen.process.wait_gone()
        with pytest.raises(subprocess.TimeoutExpired):
            family.popen.wait(0.05)
        family.tell(0)
        assert (family.popen.wait(), family.popen.outcome.reason) == (7, "exited")


@pytest.mark.posix("handlers of TERM")
@pytest.mark.parametrize("way", ["terminate", "the wrapper", "stop"])
def test_under_wait_the_oldest_is_signalled_in_the_commands_place(way):
    options = {"leftovers": "wait", "grace": FOREVER, "assigned": way == "the wrapper"}
    family = Kept("a=note,listen,setsid", "a/b=polite", wrap=in_the_background, **options)
    with ThreadPoolExecutor() as pool, family:
        family.popen.process.wait_gone()
        if way == "the wrapper":
            os.kill(family.popen.pid, signal.SIGTERM)
        else:
            pool.submit(getattr(family.popen, way))
        assert family.hear() == ("a", "term")
        time.sleep(0.05)
        assert family.living() == ["a", "a/b"]
        family.tell(0)
        assert (family.popen.wait(), family.drain()) == (7, ["a", "a/b"])


@pytest.mark.linux("ptrace")
def test_the_oldest_is_signalled_though_the_keeper_has_not_seen_the_exit_yet():
    members = ["a=listen", "a/server=note", "a/server/worker=polite"]
    with Kept(*members, leftovers="wait", grace=FOREVER) as family:
        with ptrace.held(family.keeper().pid):
            family.tell(0)
            family.popen.process.wait_gone()
            family.popen.terminate()
        assert family.hear() == ("a/server", "term")
        time.sleep(0.05)
        assert family.living() == ["a/server", "a/server/worker"]
        family.popen.stop(0)


@pytest.mark.posix("sessions and process groups")
@pytest.mark.parametrize("cause", ["exit", "stop"])
def test_spare_detached_leaves_other_sessions_running_and_does_not_linger_for_them(cause):
    members = ["a=listen", "a/job=setpgid", "a/browser=setsid", "a/browser/tab"]
    options = {"spare_detached": True, "leftovers": "end", "cleanup": python("")}
    with Kept(*members, linger=0.05, **options) as family:
        family.tell(0) if cause == "exit" else family.popen.stop()
        family.popen.wait()
        assert family.living() == ["a/browser", "a/browser/tab"]
    with Kept("a=listen", "a/browser=setsid", linger=FOREVER, **options) as family:
        family.tell(0)
        assert (family.popen.wait(), family.living()) == (0, ["a/browser"])


@pytest.mark.posix("pass_fds")
def test_what_is_kept_costs_the_caller_no_descriptor_and_holds_none_of_its_pipes():
    run(python(""))
    reader, writer = os.pipe()
    before = descriptors()
    options = {"shell": True, "stdout": writer, "stderr": writer, "pass_fds": [writer]}
    script = f"exec >/dev/null 2>&1 {writer}>&-; sleep 600 &"
    results = [run(script, executable="bash", **options) for _ in range(5)]
    assert descriptors() == before
    os.close(writer)
    with open(reader) as pipe:
        assert pipe.read() == ""
    report = hp.terminate_trees(each for result in results for each in result.outcome.leftovers)
    assert len(report.terminated) == 5


@pytest.mark.posix("sessions")
@pytest.mark.parametrize("spare_detached", [False, True])
def test_stop_ends_a_daemon_that_has_outlived_its_keeper_unless_it_is_spared(
    sleeper, spare_detached
):
    options = {"owner": process_marker(sleeper.pid), "spare_detached": spare_detached}
    with Kept("a=listen", "a/b=setsid", **options) as family:
        keeper = family.keeper()
        family.tell(0)
        family.popen.wait()
        sleeper.kill()
        wait_until(lambda: not state(keeper))
        family.popen.stop()
        assert family.fates() == {"a/b": "running" if spare_detached else "terminated"}
        assert family.living() == ["a/b"] * spare_detached
