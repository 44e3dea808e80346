"""Small commands for the tests to run."""

import shutil

import pytest

import hermes_procid as hp

from .actors import PYTHON

# Longer than any test may take. A test that passes with this grace or linger did not wait it out.
FOREVER = 600


def python(code, *arguments):
    return [PYTHON, "-ISc", code, *map(str, arguments)]


def cli_run(*words):
    return [hp._executable(), "run", *map(str, words)]


def appends(path, text="ran"):
    return python("import sys; open(sys.argv[1], 'a').write(sys.argv[2])", path, text)


def needs_program(name):
    """`.ci/run` installs each program that a test asks for."""
    return pytest.mark.skipif(not shutil.which(name), reason=f"{name} is not installed")
