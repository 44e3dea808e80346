"""A pytest plugin that skips what gVisor cannot do, so that the tests need not know about it."""

import pytest

# For each test that needs Linux itself: why.
GAPS = {}
# Likewise for each parameter, in whichever test.
PARAMETER_GAPS = {
    "no_children_files": "gVisor's seccomp cannot ask another process",
    "no_pidfd": "gVisor has no pidfds to begin with",
}
# Likewise for a test that fails with these words.
ERROR_GAPS = {
    "No marker can be rebooted": "a marker has no machine id under gVisor",
    "ns_last_pid": "gVisor cannot be told which PID to hand out next",
    "/proc/locks": "gVisor has no /proc/locks",
}


def pytest_collection_modifyitems(items):
    for item in items:
        reasons = (reason for word, reason in PARAMETER_GAPS.items() if word in item.name)
        if reason := GAPS.get(item.originalname) or next(reasons, None):
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except (OSError, AssertionError) as error:
        for words, reason in ERROR_GAPS.items():
            if words in str(error):
                pytest.skip(reason)
        raise
