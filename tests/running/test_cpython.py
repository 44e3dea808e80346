"""CPython's own tests of `subprocess` and of asyncio's subprocesses, on our classes."""

import importlib.util
import re
import subprocess
import sys
import tempfile

import pytest

from support import kernels

# Some of them expect an empty environment, which has the supervisor's tag on macOS.
untagged = pytest.mark.linux("a subreaper, which needs no tag in the environment")
pytestmark = [pytest.mark.slow, untagged, kernels.contained, pytest.mark.timeout(900)]

# These replace private methods of `Popen`, or the `waitpid` that it calls.
LOOK_INSIDE = {
    "test_call_keyboardinterrupt_no_kill",
    "test_context_manager_keyboardinterrupt_no_kill",
    "test_run_keyboardinterrupt_no_kill",
    "test_repr",
    "test_stopped",
}
# These wait for `.pid` themselves, so they need the wrapper.
REAP_THE_PID = {
    "test_leak_fast_process_del_killed",
    "test_send_signal_race",
    "test_zombie_fast_process_del",
}

RUNNER = """if 1:
    import importlib, subprocess, sys, unittest
    import hermes_procid as hp
    from hermes_procid._running import popen

    way, module, share, shares, *left_out = sys.argv[1:]
    if way == "run":
        subprocess.run = hp.run
    else:
        subprocess.Popen = hp.Popen
    if way == "alone":
        popen.is_assigned = lambda: False

    def cases(suite):
        for each in suite:
            yield from cases(each) if isinstance(each, unittest.TestSuite) else [each]

    def is_wanted(case):
        group, name = case.id().split(".")[-2:]
        # We use no selector, so those without poll would only repeat the others.
        is_new = group == "RunFuncTestCase" if way == "run" else "NoPoll" not in group
        return is_new and name not in left_out

    found = cases(unittest.defaultTestLoader.loadTestsFromName(module))
    chosen = list(filter(is_wanted, found))[int(share) :: int(shares)]
    sys.exit(not unittest.TextTestRunner().run(unittest.TestSuite(chosen)).wasSuccessful())
"""


@pytest.mark.parametrize(
    ("way", "module", "left_out", "least"),
    [
        ("assigned", "test.test_subprocess", LOOK_INSIDE, 200),
        ("alone", "test.test_subprocess", LOOK_INSIDE | REAP_THE_PID, 200),
        ("run", "test.test_subprocess", set(), 15),
        ("assigned", "test.test_asyncio.test_subprocess", set(), 30),
    ],
    ids=["assigned", "alone", "run", "asyncio"],
)
def test_cpythons_tests_pass(tmp_path, way, module, left_out, least):
    if not importlib.util.find_spec("test") or not importlib.util.find_spec("test.test_subprocess"):
        pytest.skip("this Python has no package `test`")
    # They mostly sleep, so they run in several shares at once. Each share has its own folder,
    # since some tests create a file with a fixed name there.
    shares, count = range(4), 0
    runners = [
        subprocess.Popen(
            [sys.executable, "-c", RUNNER, way, module, str(share), str(len(shares)), *left_out],
            cwd=tempfile.mkdtemp(dir=tmp_path),
            stderr=subprocess.PIPE,
            text=True,
        )
        for share in shares
    ]
    for runner, report in [(runner, runner.communicate()[1]) for runner in runners]:
        assert runner.returncode == 0, report
        count += int(re.search(r"Ran (\d+) tests", report)[1])
    assert count > least
