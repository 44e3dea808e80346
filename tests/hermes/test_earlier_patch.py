"""A Hermes that has the patch of our release 0.1.0, with today's wheel installed."""

import subprocess

import pytest

from .adopting import FILES, contents, run
from .driving import Hermes, ends, kill
from .installs import both_versions


@both_versions
@pytest.mark.isolated
def test_it_still_runs(patched_by_0_1_0, tmp_path):
    hermes = Hermes(patched_by_0_1_0, tmp_path)
    hermes.connect("one", "--linger")
    first = hermes.ask("one")
    kill(first)
    server, worker = hermes.ask("one"), hermes("start_worker")
    assert server != first
    assert hermes("run_in_worker", "") == ""
    hermes.kill()
    assert ends(server)
    assert ends(worker)


@pytest.mark.isolated
@pytest.mark.parametrize("container", [False, True])
def test_records_are_read_in_both_directions(patched_by_0_1_0, new, tmp_path, container):
    for writer, reader in [(patched_by_0_1_0, new), (new, patched_by_0_1_0)]:
        home = tmp_path / writer.env.name
        holder, taker = Hermes(writer, home, container=container), Hermes(reader, home)
        assert [holder("take_lock"), holder("take_lease", cap=1)] == [True, True]
        assert [taker("take_lock"), taker("take_lease", cap=1)] == [False, False]
        holder.kill()
        assert [taker("take_lock"), taker("take_lease", cap=1)] == [True, True]


@both_versions
def test_command_says_how_to_bring_it_up_to_date(patched_by_0_1_0, new, root):
    diff = (patched_by_0_1_0.env / "adoption.diff").read_bytes()
    subprocess.run(["patch", "-p1"], input=diff, cwd=root, check=True)
    status, printed, report = run(root, "--apply")
    assert (status, printed) == (1, b"")
    assert "already adopted" not in report
    assert "patch -p1 -R" in report
    assert contents(root) == contents(patched_by_0_1_0.tree)

    subprocess.run(["patch", "-p1", "-R"], input=diff, cwd=root, check=True)
    assert run(root, "--apply")[0] == 0
    assert contents(root) == contents(new.tree)


def test_each_file_of_that_patch_is_noticed_alone(patched_by_0_1_0, new, root):
    earlier, current = contents(patched_by_0_1_0.tree), contents(new.tree)
    for path in FILES:
        if earlier[path] != current[path]:
            (root / path).write_bytes(earlier[path])
            status, _, report = run(root, "--only", "leases")
            assert status == 1
            assert f"{path}: " in report
            (root / path).unlink()
