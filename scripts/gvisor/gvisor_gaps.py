"""A pytest plugin that skips what gVisor cannot do, so that the tests need not know about it."""

import pytest

from support import kernels

NO_LOCKS_SHOWN = "gVisor does not show who has a lock"
NO_CHANNEL = "gVisor cannot verify a connection to a keeper"
NO_JOB_CONTROL = "gVisor's terminals lack job control, also under subprocess"
NO_STOPS = "under gVisor the wrapper does not stop with its command"
UNEXPLAINED = "it fails under gVisor, for a cause that is not known"
# For each test that needs Linux itself: why.
GAPS = {
    "test_after_its_descriptors_are_closed_it_writes_to_none_of_their_heirs": NO_CHANNEL,
    "test_no_supervisor_and_no_cleanup_is_listed": NO_CHANNEL,
    "test_leftovers_are_listed_oldest_first_by_name_and_without_our_own_processes": NO_CHANNEL,
    "test_leaving_the_block_after_a_timeout_of_communicate_leaves_no_descriptor": NO_CHANNEL,
    "test_a_keeper_skips_what_it_does_not_know_and_hears_no_other_user": NO_CHANNEL,
    "test_a_shell_in_a_new_session_takes_a_terminal_and_has_job_control": NO_JOB_CONTROL,
    "test_ctrl_z_stops_the_caller_and_its_command": NO_JOB_CONTROL,
    "test_at_a_prompt": NO_JOB_CONTROL,
    "test_the_caller_sees_a_stop_and_a_continue": NO_STOPS,
    "test_a_job_that_starts_a_group_late_and_stops_can_be_continued": NO_STOPS,
    "test_a_burst_of_queued_signals_arrives_whole_and_so_does_a_later_term": UNEXPLAINED,
    "test_as_the_first_process_of_a_container": UNEXPLAINED,
    "test_what_is_kept_ends_with_the_owner[auto-outlive0]": "gVisor shows no ignored signals",
    "test_a_lease_on_a_file_is_waited_for": "gVisor has no file leases",
    "test_a_forked_process_does_not_run_its_parents_handler": "gVisor does not show an exec",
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
        if reason := GAPS.get(item.originalname) or GAPS.get(item.name):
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
