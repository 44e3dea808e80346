"""`linger`: the time to end by itself that a supervised server has, before any signal."""

import functools
import subprocess
import time

import pytest

from hermes_procid import process_marker, supervised
from support.commands import FOREVER, python
from support.family import Family, ample_grace
from support.kernels import contained

pytestmark = contained

SAVES_ON_EOF = """if 1:
    import sys, time
    print("ready", flush=True)
    sys.stdin.read()
    time.sleep(0.3)
    print("saved")
"""


@pytest.mark.parametrize(
    ("options", "said"),
    [(None, b"saved"), ({}, b"saved"), ({"linger": FOREVER}, b"saved"), ({"linger": 0}, b"")],
    ids=["plain", "default", "long", "0"],
)
def test_a_server_that_saves_on_eof_finishes_after_its_owner_is_killed(sleeper, options, said):
    argv = python(SAVES_ON_EOF)
    if options is not None:
        argv = supervised(argv, owner=process_marker(sleeper.pid), grace=0, **options)
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        sleeper.kill()
        sleeper.wait()
        if not said:
            server.wait()
        assert server.communicate()[0].strip() == said
    assert server.returncode == (0 if options is None else 143)


def lingering(seconds, **options):
    return lambda argv: supervised(argv, linger=seconds, grace=0.1, **options)


def test_a_server_that_outstays_it_is_ended(sleeper):
    linger = ample_grace()
    with Family("a", "a/b", wrap=lingering(linger, owner=process_marker(sleeper.pid))) as family:
        began = time.monotonic()
        sleeper.kill()
        assert family.popen.wait() == 143
        assert time.monotonic() - began >= linger
        assert family.living() == []


@pytest.mark.parametrize("scope", ["tree", "group"])
def test_leftovers_have_it_too_and_are_not_waited_for_longer_than_they_take(scope):
    late = "import time; time.sleep(0.3); print('written')"
    code = f"import subprocess, sys; subprocess.Popen([sys.executable, '-ISc', {late!r}], stdout=1)"
    argv = supervised(python(code), linger=FOREVER, scope=scope)
    assert subprocess.check_output(argv).strip() == b"written"


@pytest.mark.posix("signals")
def test_leftovers_of_a_command_that_was_killed_do_not_linger():
    with Family("a", "a/b", wrap=lingering(FOREVER)) as family:
        subprocess.check_call(["kill", "-KILL", str(family["a"])])
        assert family.popen.wait() == 137
        assert family.living() == []


@pytest.mark.posix("handlers of TERM")
@pytest.mark.parametrize("whose", ["the command's", "the leftovers'"])
def test_term_to_the_supervisor_cuts_it_short(sleeper, owner, whose):
    wrap = functools.partial(supervised, owner=owner, linger=FOREVER, grace=FOREVER)
    with Family("a=listen,polite", "a/b=polite", wrap=wrap) as family:
        if whose == "the command's":
            sleeper.kill()
        else:
            family.tell(0)
        with pytest.raises(subprocess.TimeoutExpired):
            family.popen.wait(0.2)
        assert "a/b" in family.living()
        family.popen.terminate()
        assert family.popen.wait() == 143
        assert family.drain() == (["a", "a/b"] if whose == "the command's" else ["a/b"])
        assert family.living() == []


@pytest.mark.parametrize("linger", [-1, float("nan")])
def test_a_bad_linger_is_refused_by_name(linger):
    with pytest.raises(ValueError, match="linger"):
        supervised(["server"], linger=linger)
