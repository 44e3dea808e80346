"""A holder that closes every descriptor on overlayfs, where the kernel then frees its locks."""

import os

import pytest

from hermes_procid import PidFile, Process, UnverifiedProcessError
from support import namespaces
from support.pid_files import can_be_taken, lock_of, status, takes

pytestmark = [pytest.mark.linux("overlayfs"), pytest.mark.isolated]

CLOSES = "os.closerange(3, 1024)"


@pytest.fixture(params=["new", "from the image"])
def holder(request, actor, path):
    if request.param == "from the image":
        lock_of(path).touch()
    namespaces.overlay(path.parent)
    path.parent.chmod(0o1777)
    assert takes(actor, path)
    actor(CLOSES)
    return actor


def test_it_still_holds_the_file_and_is_found(holder, path):
    assert not can_be_taken(path) and not takes(holder, path)
    assert status("run", path, "--", "true") == 125
    assert PidFile(path).holder() == Process(holder.pid)
    assert (status("kill", path), can_be_taken(path)) == (0, True)


def test_its_release_frees_the_file_and_leaves_nothing(holder, path):
    holder("hp.PidFile(path).release()")
    assert os.listdir(path.parent) == [] and can_be_taken(path)


def test_its_exec_frees_the_file_whatever_else_it_then_holds(holder, path):
    holder.start("os.execv(argv[0], argv)", **holder.successor())
    assert holder.hear() == holder.pid
    (other := path.parent / "other").mkdir()
    assert takes(holder, other / path.name)
    assert holder("hp.PidFile(path).holder()", path=str(path)) is None and can_be_taken(path)


def test_another_user_is_in_doubt_until_it_ends(holder, path, as_nobody):
    def doubt(path):
        with pytest.raises(UnverifiedProcessError, match=f"may still be held.*{holder.pid}"):
            PidFile(path).holder()

    path.parent.chmod(0o777)
    as_nobody(doubt)
    assert not as_nobody(can_be_taken)
    holder("hp.PidFile(path).release()")
    assert as_nobody(can_be_taken)
