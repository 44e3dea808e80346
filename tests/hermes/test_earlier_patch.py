"""A tree that has another patch than today's: an earlier release's, or one that was edited."""

import json
import shutil

import pytest

from hermes_procid.adopt.undo import RECORD

from .adopting import LEASES, RULE, STATUS, WATCHDOG, WORKER, append, contents, run

MAIN = "hermes_cli/main.py"


@pytest.mark.parametrize(
    ("path", "ours", "theirs"),
    [
        (WATCHDOG, "launcher=True, ", ""),
        (WORKER, "join(0.5)", "join(1)"),
        (STATUS, "process_records.own_marker()", "_own_marker()"),
        ("tools/mcp_tool.py", "exits > 1", "exits > 8"),
        # These two places only gain code, so today's could be added beside the other.
        (MAIN, 'hasattr(signal, "SIGHUP") and ', ""),
        (MAIN, "if _headless_backend and _backend_pid", "if _backend_pid"),
        ("tui_gateway/server.py", "HERMES_SLASH_WORKER_OWNER", "HERMES_OWNER"),
    ],
)
def test_one_file_with_another_patch_is_refused(new, tmp_path, path, ours, theirs):
    adopted = (new.tree / path).read_text()
    assert ours in adopted
    (tmp_path / path).parent.mkdir()
    (tmp_path / path).write_text(adopted.replace(ours, theirs))
    status, diff, report = run(tmp_path, "--only", "leases")
    assert (status, diff) == (1, b"")
    assert "already adopted" not in report
    assert all(part in report for part in (path, "earlier", "--undo", "patch -p1 -R"))


def test_reinstalled_hermes_is_adopted_though_an_earlier_new_module_is_left(new, root):
    shutil.copy(new.tree / RULE, root / RULE)
    append(root / RULE, "EARLIER = 1\n")
    assert run(root, "--apply", "--only", "leases")[0] == 0
    for path in (RULE, LEASES):
        assert contents(root)[path] == contents(new.tree)[path]


def test_undo_reads_the_record_of_0_2_0(tmp_path):
    written = "705af6be2bcc78a8579353c00bbe6387028b54c7c42e242b26bcd25a133b7243"
    record = {"main.py": {"original": "eJzLL8pMz8xLzOECABKTA2A=", "written": [written]}}
    (tmp_path / RECORD).write_text(json.dumps(record))
    (tmp_path / "main.py").write_bytes(b"adopted\n")
    assert run(tmp_path, "--undo")[0] == 0
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"original\n"]
