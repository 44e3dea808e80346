"""Fixtures that give a test Hermes before and after adoption.

The first run installs Hermes, so it needs a network. Without one: `--ignore tests/hermes`.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

# Hermes does not install on Python 3.14.
collect_ignore_glob = [] if sys.platform == "linux" and sys.version_info < (3, 14) else ["*.py"]

# For each version: its untouched and its adopted installation, or why they could not be made.
_prepared = {}


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Install before the test starts: by then it has a time limit, and perhaps no network."""
    if (
        item.path.parent == Path(__file__).parent
        and (version := _version_of(item)) not in _prepared
    ):
        try:
            _prepared[version] = _prepare(version, item.config._tmp_path_factory.getbasetemp())
        except Exception as error:
            _prepared[version] = error
    return (yield)


def _version_of(item):
    """0.18.2, the release with every fault, unless the test has the parameter `version`."""
    return item.callspec.params.get("version", "0.18.2") if hasattr(item, "callspec") else "0.18.2"


def _prepare(version, scratch):
    from . import installs

    shared = scratch.parent if "PYTEST_XDIST_WORKER" in os.environ else scratch
    original = installs.untouched(version)
    return original, installs.adopted(original, shared / f"adopted-{version}")


@pytest.fixture
def version(request):
    return _version_of(request.node)


@pytest.fixture
def installations(version):
    if isinstance(_prepared[version], Exception):
        raise _prepared[version]
    return _prepared[version]


@pytest.fixture
def old(installations):
    return installations[0]


@pytest.fixture
def new(installations):
    return installations[1]


@pytest.fixture
def root(old, tmp_path):
    """A copy of the untouched files that adoption edits."""
    from .adopting import FILES

    for path in FILES:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(old.tree / path, tmp_path / path)
    return tmp_path
