"""Runs one test in a fork of pytest, inside private namespaces.

Three processes stand in a line: one leaves the machine's namespaces, its child is PID 1 and reaps
orphans, and PID 2 runs the test. When the test ends the kernel kills whatever it left.
"""

import json
import os
import signal
import tempfile
import traceback

import pytest
from _pytest.runner import runtestprotocol

from . import libc, namespaces
from .forks import fork

_TIME_TO_REPORT = 20


def unavailable(reason):
    """Skip a test for want of a namespace, except on CI, which must run them all."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def run(item):
    """Return the reports of `item`."""
    # Made here, or each fork would make a base folder of its own.
    item.config._tmp_path_factory.getbasetemp()
    try:
        return _run(item)
    except (pytest.fail.Exception, pytest.skip.Exception) as outcome:

        def reraise(outcome=outcome):
            raise outcome

        call = pytest.CallInfo.from_call(reraise, "call")
        return [pytest.TestReport.from_item_and_call(item, call)]


def _run(item):
    # pytest-timeout's alarm moves to the test, whose traceback shows where it hung.
    time_left = signal.getitimer(signal.ITIMER_REAL)[0]
    signal.setitimer(signal.ITIMER_REAL, time_left and time_left + _TIME_TO_REPORT)
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as result:

        def test():
            signal.setitimer(signal.ITIMER_REAL, time_left)
            # Wider fixtures may be the parent's, so only the test's own are torn down.
            reports = runtestprotocol(item, log=False, nextitem=item.parent)
            to_data = item.config.hook.pytest_report_to_serializable
            json.dump([to_data(config=item.config, report=each) for each in reports], result)

        def init():
            # A session of its own, or a signal to "my group" would reach pytest.
            os.setsid()
            namespaces.furnish(scratch)
            tester = _start(test, result)
            while (ended := os.wait())[0] != tester:
                pass
            if ended[1]:
                result.write(f"the test's process died: {os.waitstatus_to_exitcode(ended[1])}")

        def leave():
            namespaces.unshare()
            os.waitpid(_start(init, result), 0)

        child = _start(leave, result)
        try:
            os.waitpid(child, 0)
        except BaseException:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            raise
        result.seek(0)
        text = result.read()

    if text.startswith("[Errno"):
        unavailable(f"private namespaces are not available: {text}")
    if not text.startswith("[{"):
        pytest.fail(text or "the test's process exited without a report", pytrace=False)
    from_data = item.config.hook.pytest_report_from_serializable
    return [from_data(config=item.config, data=_with_tuples(each)) for each in json.loads(text)]


def _with_tuples(data):
    """Undo what JSON does to the place and the reason of a skip."""
    tuples = {key: tuple(data[key]) for key in ("location", "longrepr") if type(data[key]) is list}
    return data | tuples


def _start(step, result):
    """Run `step` in a child that dies with this process, and writes any error to `result`."""
    if child := fork():
        return child
    try:
        libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
        step()
    except OSError as error:
        result.write(str(error))
    except BaseException:
        traceback.print_exc(file=result)
    finally:
        result.flush()
        os._exit(0)
