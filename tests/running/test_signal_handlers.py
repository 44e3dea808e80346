"""A signal handler may raise an exception at any line of ours."""

import pytest

from support import kernels

pytestmark = [kernels.contained, pytest.mark.posix("a POSIX shell"), pytest.mark.slow]

# Runs `trial` once for each line of the package that it reaches, and raises at that line.
AT_EACH_LINE = """
    import faulthandler, gc, psutil, warnings
    from hermes_procid._running import popen, stop
    from support.usage import descriptors
    from support.waiting import wait_until

    stop.QUARTER_SECOND = popen.Popen._interrupt_patience = 0.001
    warnings.simplefilter("ignore", ResourceWarning)
    subprocess.Popen = hp.Popen if assigned else subprocess.Popen
    package, tried = os.path.dirname(hp.__file__), []

    def raise_at_a_new_line(frame, event, _):
        if not frame.f_code.co_filename.startswith(package):
            return None
        line = (os.path.basename(frame.f_code.co_filename), frame.f_lineno)
        if event == "line" and line not in tried:
            tried.append(line)
            raise KeyboardInterrupt
        return raise_at_a_new_line

    def interrupted(call):
        sys.settrace(raise_at_a_new_line)
        try:
            return call()
        except KeyboardInterrupt:
            return None
        finally:
            sys.settrace(None)

    exec(trial)
    hp.call(["true"])
    before, count = descriptors(), None
    while count != len(tried):
        count = len(tried)
        faulthandler.dump_traceback_later(60, exit=True)
        try:
            trial()
        except BaseException as error:
            raise AssertionError(f"after {tried[-1]}: {error!r}") from error
    gc.collect()
    wait_until(lambda: not psutil.Process().children(), 30)
    len(tried), descriptors() - before
"""

TRIALS = {
    "start": """
        child = interrupted(lambda: hp.Popen(["sleep", "600"], stdin=PIPE))
        if child:
            with child:
                assert child.stop() == -15
    """,
    "run": """
        argv = ["sh", "-c", "cat; exit 7"]
        done = interrupted(lambda: hp.run(argv, input=b"text", capture_output=True, timeout=600))
        assert done is None or (done.returncode, done.stdout) == (7, b"text")
    """,
    "wait": """
        child = hp.Popen(["sh", "-c", "exit 7"])
        interrupted(child.wait)
        assert child.wait() == child.poll() == child.outcome.returncode == 7
    """,
    "poll": """
        child = hp.Popen(["sh", "-c", "read line; exit 7"], stdin=PIPE)
        interrupted(child.poll)
        child.stdin.close()
        child.process.wait_gone()
        interrupted(child.poll)
        assert child.poll() == 7
    """,
    "communicate": """
        child = hp.Popen(["sh", "-c", "cat; exit 7"], stdin=PIPE, stdout=PIPE)
        interrupted(lambda: child.communicate(b"text"))
        assert (child.communicate()[1], child.returncode) == (None, 7)
    """,
    "stop": """
        child = hp.Popen(["sleep", "600"])
        interrupted(child.stop)
        assert child.stop() == child.poll() == -15
    """,
    "stop of what was kept": """
        child = hp.Popen(["sh", "-c", "sleep 600 & exit 7"], grace=0.5)
        interrupted(child.wait)
        child.wait()
        [kept] = child.outcome.leftovers
        interrupted(child.stop)
        assert child.stop() == 7 and hp.is_gone(kept.marker)
    """,
}


@pytest.mark.parametrize(
    ("name", "assigned"), [*((name, False) for name in TRIALS), ("start", True), ("stop", True)]
)
def test_nothing_hangs_or_is_left_and_the_next_call_gives_the_status(actor, name, assigned):
    trial = "def trial():" + TRIALS[name]
    lines, leaked_descriptors = actor(AT_EACH_LINE, trial=trial, assigned=assigned)
    assert lines > 80 and leaked_descriptors <= 0
