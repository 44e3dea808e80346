"""`--apply`, `--undo` and `--only`, and the command without DIR."""

import os
import resource
import shutil
import stat

import pytest

from hermes_procid.adopt.places import AREAS
from hermes_procid.adopt.undo import RECORD
from support import namespaces

from .adopting import FILES, LEASES, RULE, STATUS, WATCHDOG, add_statement, append, contents, run
from .driving import Hermes, ends, kill, parent_of
from .installs import last_version

# Two areas that are quick to adopt.
TWO = ("--only", "leases", "--only", "locks")


def snapshot(root):
    """Return every file, hidden ones too, with its mode, owner and bytes."""
    files = (path for path in root.rglob("*") if path.is_file())
    return {path: (path.stat().st_mode, path.stat().st_uid, path.read_bytes()) for path in files}


@last_version
def test_apply_twice_and_undo_with_crlf_and_without_any_other_program(new, root):
    for path, data in contents(root).items():
        (root / path).write_bytes(data.replace(b"\n", b"\r\n"))
    before, alone = snapshot(root), {"env": {"PATH": ""}}
    assert run(root, "--apply", **alone)[:2] == (0, b"")
    expected = {path: data.replace(b"\n", b"\r\n") for path, data in contents(new.tree).items()}
    assert contents(root) == expected | {RULE: (new.tree / RULE).read_bytes()}

    applied = snapshot(root)
    assert run(root, "--apply", **alone)[0] == 0
    assert snapshot(root) == applied
    assert run(root, "--undo", **alone)[0] == 0
    assert snapshot(root) == before


def test_areas_add_up_in_any_order_and_one_undo_restores_all(new, root):
    before = snapshot(root)
    assert set(AREAS) == {"watchdog", "slash-worker", "leases", "locks", "serve", "reconnect"}
    for area in reversed(AREAS):
        earlier = contents(root)
        assert run(root, "--apply", "--only", area)[0] == 0
        assert contents(root) != earlier
    assert contents(root) == contents(new.tree)
    assert run(root, "--undo")[0] == 0
    assert snapshot(root) == before


def test_only_limits_the_diff(root):
    status, diff, report = run(root, *TWO)
    assert status == 0
    files = [line[6:] for line in diff.decode().splitlines() if line.startswith("+++ ")]
    assert files == [STATUS, LEASES, RULE]
    assert "tools/" not in report


@pytest.mark.isolated
def test_reconnect_works_under_the_untouched_watchdog(new, root):
    assert run(root, "--apply", "--only", "reconnect")[0] == 0
    for path in (WATCHDOG, "tools/mcp_tool.py"):
        namespaces.bind(root / path, new.tree / path)
    hermes = Hermes(new, root / "home")
    hermes.connect("one")
    first = hermes.ask("one")
    hermes.ask("one", "start_child", new_session=False, holds_stdin=True)
    watchdog = parent_of(first)
    kill(first)
    assert ends(watchdog)
    assert hermes.ask("one") != first


def test_without_dir_it_is_the_hermes_that_python_imports(new, root):
    (root / "hermes_cli/__init__.py").write_text("raise SystemExit('Hermes was run')")
    options = {"env": os.environ | {"PYTHONPATH": str(root)}}
    before = snapshot(root)
    assert run("--apply", *TWO, **options)[0] == 0
    assert (root / LEASES).read_bytes() == (new.tree / LEASES).read_bytes()
    assert run("--undo", **options)[0] == 0
    assert snapshot(root) == before

    status, _, report = run("--apply")
    assert status == 1
    assert "cannot import Hermes" in report


@pytest.mark.parametrize(
    "args", [["--apply", "--undo"], ["--undo", "--only", "locks"], ["--only", "everything"]]
)
def test_bad_usage(root, args):
    assert run(root, *args)[:2] == (2, b"")


def test_mode_is_kept_and_a_hard_link_is_left_alone(root):
    """uv links the files of an environment to its cache."""
    (root / LEASES).chmod(0o550)
    (root / "cached").hardlink_to(root / LEASES)
    original = (root / LEASES).read_bytes()
    assert run(root, "--apply", *TWO)[0] == 0
    assert (root / "cached").read_bytes() == original != (root / LEASES).read_bytes()
    assert stat.S_IMODE((root / LEASES).stat().st_mode) == 0o550


@pytest.mark.isolated
@pytest.mark.parametrize("action", ["--apply", "--undo"])
@pytest.mark.parametrize("fault", ["write", "rename"])
def test_failure_leaves_the_tree_whole(root, action, fault):
    if action == "--undo":
        assert run(root, "--apply", *TWO)[0] == 0
    before, options = snapshot(root), {}
    if fault == "rename":
        namespaces.bind(root / LEASES, root / LEASES)  # Not the first file. Now a mount point.
    else:
        # The record fits under this limit, and gateway/status.py does not.
        options["preexec_fn"] = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40000, 40000))
    status, _, report = run(root, action, *(TWO if action == "--apply" else ()), **options)
    assert status == 1
    assert report.startswith("Nothing was changed")
    assert (LEASES if fault == "rename" else STATUS) in report
    assert snapshot(root) == before


@pytest.mark.parametrize("action", ["--apply", "--undo"])
def test_run_that_was_killed_half_way_is_completed_or_undone(old, root, action):
    before = snapshot(root)
    run(root, "--apply", *TWO)
    applied = contents(root)
    shutil.copy(old.tree / LEASES, root / LEASES)
    (root / RULE).unlink()
    if action == "--apply":
        assert run(root, "--apply", *TWO)[0] == 0
        assert contents(root) == applied
    assert run(root, "--undo")[0] == 0
    assert snapshot(root) == before


def test_undo_names_the_files_that_have_changed(root):
    run(root, "--apply", *TWO, "--only", "watchdog")
    append(root / LEASES, "# mine\n")
    (root / WATCHDOG).unlink()
    before = snapshot(root)
    status, _, report = run(root, "--undo")
    assert status == 1
    assert [path for path in FILES if path in report] == [LEASES, WATCHDOG]
    assert snapshot(root) == before


def test_apply_does_not_bury_a_change_made_since_the_last_one(root):
    run(root, "--apply", "--only", "watchdog")
    append(root / "tools/mcp_tool.py", "# mine\n")
    before = snapshot(root)
    status, _, report = run(root, "--apply", "--only", "reconnect")
    assert status == 1
    assert "tools/mcp_tool.py has changed" in report
    assert snapshot(root) == before


def test_undo_after_an_upgrade_restores_the_upgraded_files(old, root):
    run(root, "--apply", *TWO)
    for path in (LEASES, STATUS):
        (root / path).write_text((old.tree / path).read_text() + "# a later release\n")
    upgraded = contents(root)
    del upgraded[RULE]
    assert run(root, "--apply", "--only", "leases")[0] == 0
    assert run(root, "--undo")[0] == 0
    assert contents(root) == upgraded


def test_apply_to_an_unknown_release_writes_nothing_and_says_what_to_do(new, root):
    add_statement(root / LEASES, "_pid_alive")
    before = snapshot(root)
    status, diff, report = run(root, "--apply", *TWO)
    assert (status, diff) == (1, b"")
    assert snapshot(root) == before
    assert len(report.splitlines()) == 3
    for part in ("0.18.2 and 0.19.0", "in: leases", "add: --only locks", "Porting a later Hermes"):
        assert part in report

    assert run(root, "--apply", "--only", "locks")[0] == 0
    assert (root / STATUS).read_bytes() == (new.tree / STATUS).read_bytes()


def test_missing_or_damaged_record(root):
    status, _, report = run(root, "--undo")
    assert status == 1
    assert "nothing to undo" in report

    run(root, "--apply", "--only", "leases")
    record = (root / RECORD).read_bytes()
    for damaged in [b"", b"[]", record[:200], record[:200] + b"AAAA" + record[204:]]:
        (root / RECORD).write_bytes(damaged)
        before = snapshot(root)
        status, _, report = run(root, "--undo")
        assert status == 1
        assert f"{RECORD} is damaged" in report
        assert snapshot(root) == before
    assert f"{RECORD} is damaged" in run(root, "--apply", "--only", "locks")[2]
    assert snapshot(root) == before
