"""Fixtures that give a test Hermes before and after adoption."""

import functools
import os
import sys

import pytest

collect_ignore_glob = [] if sys.platform == "linux" else ["*.py"]


@pytest.fixture(scope="session")
def installs_of(tmp_path_factory):
    """Map a version to its untouched and its adopted installation."""
    from . import installs

    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent

    @functools.cache
    def make(version):
        original = installs.untouched(version)
        return original, installs.adopted(original, shared / f"adopted-{version}")

    return make


@pytest.fixture
def version():
    """The release with every fault. `both_versions` overrides it."""
    return "0.18.2"


@pytest.fixture
def old(installs_of, version):
    return installs_of(version)[0]


@pytest.fixture
def new(installs_of, version):
    return installs_of(version)[1]
