"""`python -m hermes_procid.selftest`"""

import os
import subprocess
import sys

import pytest

from hermes_procid import selftest
from hermes_procid.testing import assert_no_leaked_processes


def run_selftest(tmp_path, *arguments):
    with assert_no_leaked_processes(within=20):
        env = os.environ | {"TMPDIR": str(tmp_path)}
        done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)
    assert os.listdir(tmp_path) == []
    return done.returncode, done.stdout.splitlines()[1:], done.stderr


def test_every_check_passes_and_nothing_is_left(tmp_path):
    lines = [f"ok    {name}" for name in selftest.CHECKS]
    assert run_selftest(tmp_path, "-m", "hermes_procid.selftest") == (0, lines, "")


@pytest.mark.slow
@pytest.mark.any_system
def test_with_a_broken_package_every_check_fails_and_nothing_is_left(tmp_path):
    code = """if 1:
        import subprocess, sys, types
        import hermes_procid as hp
        from hermes_procid import selftest

        def run(argv, timeout, stdout=None, **options):
            done = subprocess.run(argv, stdout=stdout, timeout=timeout)
            done.outcome = types.SimpleNamespace(leftovers=(), returncode=None)
            return done

        hp.run, hp.is_gone, hp.PidFile.holder = run, lambda *_: False, lambda _: None
        hp.getppid_watch = lambda callback, owner: hp.Process().on_exit(callback)
        hp.Process.terminate_tree = lambda _: types.SimpleNamespace(terminated=[], killed=[])
        hp.Popen.outcome = None
        selftest.PATIENCE = 1
        sys.exit(selftest.main())
    """
    status, lines, _ = run_selftest(tmp_path, "-O", "-c", code)
    assert status == 1
    assert [line.partition(":")[0] for line in lines] == [f"FAIL  {it}" for it in selftest.CHECKS]
