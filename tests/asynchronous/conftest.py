"""Runs each `async def` test on asyncio, uvloop and trio, and checks that it leaves nothing."""

import gc
import inspect
import os
import warnings

import anyio
import pytest

from hermes_procid.testing import assert_no_leaked_processes
from support.usage import descriptors

from .scenes import Scene, with_loop


@pytest.fixture(params=[*map(with_loop, ["asyncio", "uvloop", "trio"])])
def loop(request):
    pytest.importorskip(request.param)
    return request.param


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    given = pyfuncitem.funcargs
    arguments = {name: given[name] for name in inspect.signature(test).parameters}

    async def main():
        before = descriptors()
        await test(**arguments)
        # Windows keeps handles for its worker threads.
        assert os.name == "nt" or descriptors() <= before

    backend = "trio" if given["loop"] == "trio" else "asyncio"
    options = {"use_uvloop": True} if given["loop"] == "uvloop" else {}
    with assert_no_leaked_processes(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        anyio.run(main, backend=backend, backend_options=options)
        gc.collect(1)
    assert [str(each.message) for each in caught if each.category is not DeprecationWarning] == []
    return True


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)
