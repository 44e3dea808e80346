"""A pytest plugin that skips what gVisor cannot do, so that the tests need not know about it."""

import pytest

from support import kernels

NO_LOCKS_SHOWN = "gVisor does not show who has a lock"
# For each test that needs Linux itself: why.
GAPS = {
    "test_a_lease_on_a_file_is_waited_for": "gVisor has no file leases",
    "test_a_forked_process_does_not_run_its_parents_handler": "gVisor does not show an exec",
    "test_a_node_server_that_exits_with_0_on_ctrl_c_leaves_no_detached_child": (
        "gVisor hangs as a whole in this test"
    ),
    "test_an_idle_watch_never_wakes": "gVisor has no pidfds, so a watch polls",
    "test_a_second_start_is_refused_until_the_holder_ends": NO_LOCKS_SHOWN,
    "test_a_service_can_still_be_stopped": NO_LOCKS_SHOWN,
    "test_a_folder_is_claimed_and_read_by_its_documented_locks": NO_LOCKS_SHOWN,
}
# Likewise for a test that fails with these words.
ERROR_GAPS = {
    "No marker can be rebooted": "a marker has no machine id under gVisor",
    "mark the test `isolated`": "it needs private namespaces",
    "memory cannot be measured here": "gVisor does not show a process's share of memory",
}


def pytest_collection_modifyitems(items):
    for item in items:
        # The sandbox is private already, and gVisor can hang when a nested PID namespace ends.
        for node in item.listchain():
            node.own_markers = [it for it in node.own_markers if it != kernels.contained.mark]
        if item.get_closest_marker("isolated"):
            item.add_marker(pytest.mark.skip(reason="it needs private namespaces"))
        if reason := GAPS.get(item.originalname):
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
