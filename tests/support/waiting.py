"""Waiting for a state that the kernel announces to nobody, or only to a parent."""

import time

# Less than a test's timeout, so that a wait in vain fails by an assertion.
PATIENCE = 100.0


def wait_until(condition, patience=PATIENCE):
    began = time.monotonic()
    while not condition():
        waited = time.monotonic() - began
        assert waited < patience, "the state was never reached"
        # A long wait looks less often, and leaves the processor to the other tests.
        time.sleep(min(max(waited / 10, 0.002), 0.05))
