"""A pytest plugin that skips what Wine cannot do, so that the tests need not know about Wine."""

import pytest

# For each test that needs Windows itself: why.
GAPS = {
    "test_a_thousand_watches_take_a_fixed_number_of_threads": (
        "Wine's thread pool takes a thread for every 63 waits"
    ),
    "test_a_variable_or_a_quote_in_a_batch_files_argument_stays_text": (
        "Wine's cmd.exe expands a variable in spite of the escape that Windows' obeys"
    ),
    "test_the_arguments_need_only_the_rights_that_an_elevated_process_grants": (
        "Wine lacks ProcessCommandLineInformation"
    ),
    "test_a_process_that_is_already_on_its_way_out_is_waited_for": (
        "Wine never answers STATUS_PROCESS_IS_TERMINATING"
    ),
    "test_the_time_and_the_memory_are_those_of_the_whole_tree": "Wine's jobs keep no accounts",
    "test_the_name_is_psutils": "psutil cannot read a name under Wine",
    "test_the_readmes_examples_and_the_executable_run_in_a_new_venv": (
        "it downloads anyio, and Wine runs without a network"
    ),
    "test_the_boot_and_the_unique_number_are_known": "Wine lacks PID 4 and sequence numbers",
}
# Likewise for each parameter, in whichever test.
PARAMETER_GAPS = {
    "trio": "trio needs SIO_BSP_HANDLE, which Wine lacks",
    "computing": "Wine gives the caller's own processor time for every process",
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
        # From `stale_marker`, here or in the output of an example.
        if "No marker can be rebooted" in str(error):
            pytest.skip("Wine lacks PID 4, whose creation time is the boot id")
        raise
