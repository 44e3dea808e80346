"""A pytest plugin that skips what Wine cannot do, so that the tests need not know about Wine."""

import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if "CTRL_BREAK_EVENT" in item.name:
            item.add_marker(pytest.mark.skip(reason="Wine lacks Ctrl+Break: no handler is called"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except (OSError, AssertionError) as error:
        # From `stale_marker`, here or in the output of an example.
        if "No marker can be rebooted" in str(error):
            pytest.skip("Wine lacks PID 4, whose creation time is the boot id")
        raise
