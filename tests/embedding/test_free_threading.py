"""On free-threaded CPython, the whole suite runs without the GIL."""

import os
import subprocess
import sys
import sysconfig

import pytest

pytestmark = pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this CPython has a GIL"
)


def test_importing_the_library_leaves_the_gil_off():
    """CPython turns it on for an extension that does not say that it can do without."""
    code = "import sys; from hermes_procid import *; print(sys._is_gil_enabled())"
    # PYTHON_GIL=0 would keep it off whatever the extension says.
    env = {name: value for name, value in os.environ.items() if name != "PYTHON_GIL"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env).strip() == b"False"


def test_nothing_that_the_suite_imports_has_turned_the_gil_on():
    assert not sys._is_gil_enabled()
