"""Waiting for a state that the kernel announces to nobody."""

import time


def until(condition):
    """Poll until `condition()` holds. The test's own timeout is the limit."""
    while not condition():
        time.sleep(0.005)
