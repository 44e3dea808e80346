"""Waiting for a state that the kernel announces to nobody, or only to a parent."""

import time

# Less than a test's timeout, so that a wait in vain fails by an assertion.
PATIENCE = 100.0


def wait_until(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "the state was never reached"
        time.sleep(0.002)
