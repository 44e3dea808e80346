"""Only the command and its descendants are signalled, and never another member of its group."""

import subprocess

import pytest

import hermes_procid as hp
from support.family import Family, Kept

pytestmark = [pytest.mark.isolated, pytest.mark.posix("process groups")]


@pytest.mark.parametrize("popen", [subprocess.Popen, hp.Popen], ids=["plain", "ours"])
@pytest.mark.parametrize("spare_detached", [False, True])
def test_the_next_command_of_a_pipeline_outlives_the_leader_of_its_group(popen, spare_detached):
    options = {"process_group": 0, "spare_detached": spare_detached}
    with (
        Kept("a=ignore", "a/child=ignore", **options) as first,
        Family("b=listen", popen=popen, process_group=first["a"]) as second,
    ):
        first.popen.stop(0)
        second.tell(7)
        assert (first.living(), second.popen.wait()) == ([], 7)
