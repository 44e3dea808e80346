"""`python -m hermes_procid.adopt` on real Hermes, and on copies that are disturbed in some way."""

import ast
import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from hermes_procid.adopt.places import (
    CHANGES,
    gateway_status,
    leases,
    mcp_servers,
    serve,
    slash_worker,
    watchdog,
)
from hermes_procid.adopt.plan import Status, adopt
from hermes_procid.adopt.syntax import fingerprint, lookup
from hermes_procid.adopt.tree import Tree

from .adopting import (
    FILES,
    LEASES,
    RULE,
    STATUS,
    WATCHDOG,
    WORKER,
    add_statement,
    append,
    contents,
    run,
)
from .installs import both_versions

APPLIERS = [["patch", "-p1"], ["git", "apply"]]


def plan(root, area):
    """Adopt one area. Returns the diff, and why each place that was not recognised was not."""
    tree = Tree(root)
    outcomes = adopt(tree, area.CHANGES)
    refused = {o.place.name: o.why for o in outcomes if o.status is Status.NOT_RECOGNISED}
    return b"".join(tree.diff()), refused


def apply(root, diff, *command):
    subprocess.run(command or APPLIERS[0], input=diff, cwd=root, check=True)


def lint(root):
    """Return what pyflakes's rules find, without line numbers."""
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--exit-zero"]
    options = ["--quiet", "--select=F", "--output-format=concise"]
    found = subprocess.check_output([*ruff, *options, *contents(root)], cwd=root, text=True)
    return set(re.sub(r"\d+", "", found).splitlines())


@both_versions
@pytest.mark.parametrize("command", APPLIERS, ids=" ".join)
def test_diff_applies_and_reverses(new, root, command):
    before, diff = contents(root), (new.env / "adoption.diff").read_bytes()
    apply(root, diff, *command)
    assert contents(root) == contents(new.tree)
    assert all(contents(root)[path] != before[path] for path in FILES)
    apply(root, diff, *command, "-R")
    assert contents(root) == before


def test_git_applies_it_below_the_top_of_a_repository(new, root):
    """As when the virtual environment is inside some checkout."""
    subprocess.run(["git", "init", "--quiet", root / "top"], check=True)
    below = root / "top/site-packages"
    shutil.copytree(root, below, ignore=shutil.ignore_patterns("top"))
    apply(below, (new.env / "adoption.diff").read_bytes(), "git", "apply")
    assert contents(below) == contents(new.tree)


@both_versions
def test_second_run_prints_no_diff(new):
    status, diff, report = run(new.tree)
    assert (status, diff) == (0, b"")
    assert {line.partition(":")[0] for line in report.splitlines()} == {"already adopted"}


@both_versions
def test_result_has_nothing_left_over(old, new):
    assert lint(new.tree) <= lint(old.tree)
    words = set(re.findall(r"\w+", b" ".join(contents(new.tree).values()).decode()))
    for path in FILES:
        before, after = (old.tree / path).read_text(), (new.tree / path).read_text()
        was, now = (set(re.findall(r"^(?:def )?(_\w+)", text, re.M)) for text in (before, after))
        assert not (was - now) & words, "what was removed is still mentioned"
        uses, old_uses = (Counter(re.findall(r"\w+", text)) for text in (after, before))
        assert not [name for name in now if uses[name] == 1 != old_uses[name]], "these are dead"


@both_versions
def test_result_names_no_signal_that_windows_lacks_without_a_guard(new):
    """Hermes's CI refuses such a line, even in a branch that only POSIX takes."""
    added = re.findall(r"^\+.*", (new.env / "adoption.diff").read_text(), re.M)
    posix_only = [line for line in added if re.search(r"signal\.SIG(?!TERM|INT|_)", line)]
    assert posix_only
    assert all("hasattr(signal," in line for line in posix_only)


@both_versions
def test_create_time_is_left_only_in_metrics(new):
    files = (path for path in new.tree.glob("**/*.py") if b"create_time" in path.read_bytes())
    assert {path.name for path in files} == {"web_server.py", "plugin_api.py"}


def test_command_reports_every_place_and_writes_nothing(root):
    (root / "hermes_cli/main.py").unlink()
    (root / "tools/mcp_tool.py").write_text("def broken(:\n")
    (root / "tui_gateway/server.py").write_bytes(b"\xff\0")
    add_statement(root / LEASES, "_pid_alive")
    before = {path: path.read_bytes() for path in root.glob("**/*.*")}

    status, diff, report = run(root)
    assert status == 1
    assert re.findall(r"^\+\+\+ b/(.*)", diff.decode(), re.M) == [STATUS, RULE, WATCHDOG, WORKER]
    assert {path: path.read_bytes() for path in root.glob("**/*.*")} == before
    listed = re.findall(r"^(?:changed|not recognised): ", report, re.M)
    assert len(listed) == len({place for c in CHANGES if not c.cosmetic for place in c.places})
    for line in [
        f"changed: {WATCHDOG}: main\n",
        f"changed: {RULE}: the module\n",
        "not recognised: hermes_cli/main.py: cmd_dashboard (the file cannot be read: No such",
        "not recognised: tools/mcp_tool.py: MCPServerTask._run_stdio (the file does not parse",
        "not recognised: tui_gateway/server.py: _SlashWorker.__init__ (the file does not parse",
        f"not recognised: {LEASES}: _pid_alive (its code is not that of a known release",
        f"not recognised: {LEASES}: _prune_dead (it depends on {LEASES}: _pid_alive)",
    ]:
        assert line in report


def test_directory_that_is_no_hermes_tree(tmp_path):
    status, diff, report = run(tmp_path)
    assert (status, diff) == (1, b"")
    assert "no Hermes tree" in report
    assert run(tmp_path / "missing")[:2] == (2, b"")


@pytest.mark.parametrize("command", APPLIERS, ids=" ".join)
@pytest.mark.parametrize(
    "disturb",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.rstrip(),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: "# \N{SNOWMAN}\f\N{LINE SEPARATOR}\n\n".encode() + data + b"EXTRA = 1\n",
    ],
    ids=["CRLF", "no final newline", "BOM", "shifted"],
)
def test_layout_of_a_file_is_kept(new, root, disturb, command):
    before = disturb((root / LEASES).read_bytes())
    (root / LEASES).write_bytes(before)
    diff, refused = plan(root, leases)
    assert not refused
    apply(root, diff, *command)
    assert (root / LEASES).read_bytes() == disturb((new.tree / LEASES).read_bytes())
    apply(root, diff, *command, "-R")
    assert (root / LEASES).read_bytes() == before


@pytest.mark.parametrize("command", APPLIERS, ids=" ".join)
def test_last_line_without_a_newline_in_a_hunk(root, command):
    module = ast.parse((root / WATCHDOG).read_text())
    lines = (root / WATCHDOG).read_text().splitlines()
    (root / WATCHDOG).write_text("\n".join(lines[: lookup(module, "main").end_lineno]))
    diff, _ = plan(root, watchdog)
    assert b"\\ No newline" in diff
    apply(root, diff, *command)
    assert (root / WATCHDOG).read_text().endswith("os.execv(supervisor[0], supervisor)\n")


def test_comments_and_formatting_do_not_matter(new, root):
    path = root / STATUS
    subprocess.run([sys.executable, "-m", "ruff", "format", "--isolated", "-n", path], check=True)
    path.write_text(re.sub(r"^( +)(return|if) ", r"\1# note\n\g<0>", path.read_text(), flags=re.M))
    diff, refused = plan(root, gateway_status)
    assert not refused
    apply(root, diff)
    for name in ["acquire_scoped_lock", "get_running_pid", "_build_pid_record"]:
        ours, expected = (lookup(ast.parse(p.read_text()), name) for p in (path, new.tree / STATUS))
        assert ast.dump(ours) == ast.dump(expected)


@pytest.mark.parametrize(
    ("area", "path"),
    [(leases, LEASES), (gateway_status, STATUS)],
)
def test_file_printed_from_its_syntax_tree(new, root, area, path):
    """It has no comments, other quotes, and each statement on one line."""
    (root / path).write_text(ast.unparse(ast.parse((root / path).read_text())))
    diff, refused = plan(root, area)
    assert not refused
    apply(root, diff)
    ours, expected = (ast.parse((tree / path).read_text()) for tree in (root, new.tree))
    assert fingerprint(ours) == fingerprint(expected)


def test_code_that_shares_a_line_is_not_lost(root):
    path = root / WORKER
    path.write_text(path.read_text().replace("import cli as cli_mod", "import cli as cli_mod; X=1"))
    diff, refused = plan(root, slash_worker)
    assert diff == b""
    assert "holds other code" in refused[""]


def test_line_ends_that_a_diff_cannot_express(root):
    (root / LEASES).write_bytes((root / LEASES).read_bytes().replace(b"\n", b"\r"))
    diff, refused = plan(root, leases)
    assert diff == b""
    assert "bare CR" in refused["_prune_dead"]


@pytest.mark.parametrize(
    ("area", "path", "name", "renamed"),
    [
        (watchdog, WATCHDOG, "main", False),
        (watchdog, WATCHDOG, "_is_orphaned", True),
        (slash_worker, WORKER, "_is_orphaned", False),
        (leases, LEASES, "_process_start_time", False),
        (leases, LEASES, "_process_start_time", True),
        (leases, LEASES, "try_acquire_active_session", False),
        (leases, LEASES, "try_acquire_active_session", True),
        (gateway_status, STATUS, "_get_process_start_time", False),
        (mcp_servers, "tools/mcp_tool.py", "_kill_orphaned_mcp_children", False),
    ],
)
def test_unknown_place_holds_back_all_that_depends_on_it(root, area, path, name, renamed):
    if renamed:
        text = (root / path).read_text()
        (root / path).write_text(re.sub(rf"\b{name}\(", f"{name}_2(", text))
    else:
        add_statement(root / path, name)
    diff, refused = plan(root, area)
    assert diff == b""
    assert name in refused


def test_unknown_place_does_not_hold_back_the_rest_of_its_file(old, root):
    add_statement(root / STATUS, "acquire_scoped_lock")
    before = lookup(ast.parse((root / STATUS).read_text()), "acquire_scoped_lock")
    diff, refused = plan(root, gateway_status)
    assert "_get_process_start_time" not in refused
    apply(root, diff)
    after = lookup(ast.parse((root / STATUS).read_text()), "acquire_scoped_lock")
    assert ast.dump(after) == ast.dump(before)
    assert lint(root) <= lint(old.tree)


def test_a_hook_needs_only_its_anchor(root):
    path = root / "hermes_cli/main.py"
    text = path.read_text()  # Most of it is left out, which saves seconds.
    hook = ast.get_source_segment(text, lookup(ast.parse(text), "cmd_dashboard"))
    path.write_text(f"import os\nimport sys\n\nlogger = None\n\n\n{hook}\n")
    add_statement(path, "cmd_dashboard")
    assert plan(root, serve)[1] == {}
    path.write_text(path.read_text().replace("_headless_backend", "_headless"))
    diff, refused = plan(root, serve)
    assert diff == b""
    assert refused["cmd_dashboard"] == "_headless_backend would be undefined"


@pytest.mark.parametrize(
    ("path", "code"),
    [
        (LEASES, "def local():\n    return {}(1)\n"),
        ("tools/local.py", "from hermes_cli.active_sessions import {}\n"),
        ("local.py", "import hermes_cli.active_sessions as leases\nleases.{}(1)\n"),
    ],
)
def test_helper_with_another_user(root, path, code):
    (root / path).touch()
    append(root / path, code.format("_optional_float"))
    diff, refused = plan(root, leases)
    assert not refused
    assert b"-def _pid_alive" in diff
    assert b"-def _optional_float" not in diff

    append(root / path, code.format("_pid_alive"))
    diff, refused = plan(root, leases)
    assert diff == b""
    assert refused["_pid_alive"].endswith("uses it")


def test_name_that_we_need_is_taken(root):
    append(root / LEASES, "_witness_path = 1\n")
    diff, refused = plan(root, leases)
    assert diff == b""
    assert refused["_prune_dead"] == "_witness_path is already something else"


def test_file_that_we_need_is_taken(root):
    (root / RULE).write_text("THEIRS = 1\n")
    status, diff, report = run(root, "--only", "leases")
    assert (status, diff) == (1, b"")
    assert f"{RULE}: the module (the file is already something else)" in report


def test_partly_adopted_tree_is_completed(new, root):
    (root / "agent/lsp/client.py").unlink()  # Only a comment changes there.
    for path in (WATCHDOG, "tools/mcp_tool.py", "tui_gateway/server.py", "hermes_cli/main.py"):
        shutil.copy(new.tree / path, root / path)
    status, diff, _ = run(root)
    assert status == 0
    apply(root, diff)
    shutil.copy(new.tree / "agent/lsp/client.py", root / "agent/lsp")
    assert contents(root) == contents(new.tree)


def test_partly_adopted_file_is_completed(old, new, root):
    """Its import is missing, and a retired helper is still there."""
    original = (old.tree / LEASES).read_text()
    retired = ast.get_source_segment(original, lookup(ast.parse(original), "_process_start_time"))
    adopted = (new.tree / LEASES).read_text()
    partly = adopted.replace("from hermes_cli import process_records\n", "")
    (root / LEASES).write_text(partly.replace("@dataclass", f"{retired}\n\n\n@dataclass"))
    apply(root, plan(root, leases)[0])
    assert (root / LEASES).read_text() == adopted


def test_importing_the_library_does_not_import_adopt():
    code = "import sys, hermes_procid; print([m for m in sys.modules if 'adopt' in m])"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"[]\n"
