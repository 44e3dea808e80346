"""The clock is never stepped outside the guest."""

import pytest

from support import libc, namespaces
from support.forks import in_fork

from . import guest


@pytest.mark.isolated
def test_the_clock_is_left_alone_outside_the_guest():
    def step():
        # Without the guard this is a PermissionError: a user namespace has no say over the clock.
        libc.call("unshare", namespaces.NEWUSER)
        try:
            guest.step_clock(0)
        except RuntimeError as refusal:
            return str(refusal)

    assert "make test-vm" in in_fork(step)
