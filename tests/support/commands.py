"""Small commands for the tests to run, and the ways to run them."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

import hermes_procid as hp

from .actors import PYTHON

# Longer than any test may take. A test that passes with this grace or linger did not wait it out.
FOREVER = 600
# The status of a command after `Popen.terminate()`, and after a TERM from elsewhere.
TERMINATED, ENDED_BY_TERM = (-15, -15) if os.name == "posix" else (1, 15)
SLEEPS = ["sh", "-c", "echo ready $$; exec sleep 600"]


def python(code, *arguments):
    return [PYTHON, "-ISc", code, *map(str, arguments)]


def in_the_background(argv):
    """A command that starts `argv` with its own streams, and exits with 7."""
    code = "import subprocess, sys; subprocess.Popen(sys.argv[1:], stdin=0, stdout=1); sys.exit(7)"
    return python(code, *argv)


def captured(argv, **options):
    """Run `argv` with plain `subprocess`. Returns its status, stdout and stderr."""
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    return done.returncode, done.stdout, done.stderr


def run_python(code, *arguments):
    """As `captured`, for code in a new interpreter that can import the library."""
    return captured([sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)], input="")


def cli_run(*words):
    return [hp._executable(), "run", *map(str, words)]


def appends(path, text="ran"):
    return python("import sys; open(sys.argv[1], 'a').write(sys.argv[2])", path, text)


def needs_program(name):
    """`.ci/run` installs each program that a test asks for."""
    return pytest.mark.skipif(not shutil.which(name), reason=f"{name} is not installed")


beside_subprocess = pytest.mark.parametrize("module", [subprocess, hp], ids=["subprocess", "ours"])
