import os
from pathlib import Path

import pytest

from support import namespaces
from support.forks import in_fork
from support.systems import NOBODY


@pytest.fixture
def path(tmp_path):
    """The path of a PID file, in an empty folder."""
    (tmp_path / "run").mkdir()
    return tmp_path / "run" / "gateway.pid"


@pytest.fixture
def as_nobody(path):
    """Calls a function with the PID file's path, as a user who is not root."""
    if os.getuid() != 0 or Path("/proc/self/uid_map").read_text().split()[2] == "1":
        pytest.skip("a second user needs root")

    def there(function):
        namespaces.bind(path.parent, "/mnt")
        os.setgroups([])
        os.setresgid(NOBODY, NOBODY, NOBODY)
        os.setresuid(NOBODY, NOBODY, NOBODY)
        return function(Path("/mnt", path.name))

    return lambda function: in_fork(there, function)
