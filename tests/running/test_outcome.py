"""`Outcome`, the logger, and the outcome file, which is a stored format."""

import copy
import dataclasses
import json
import logging
import os
import pickle
import pprint
import subprocess
import sys
from subprocess import PIPE

import pytest

import hermes_procid as hp
from hermes_procid import Leftover, Outcome, contained, process_marker, run
from support import kernels
from support.commands import python
from support.family import Kept, command, wait_until
from support.target import MACOS

pytestmark = kernels.contained

# As version 1 is written. It must be read for ever: add samples, and change none.
MARKER = "hpA.a.d.bpbefmpokia.oakm.ckdahifnkfladdep.jpdegibibglaefjn.paaaaben....kfpkedehbijclode"
VERSION_1 = (
    '{"version":1,"reason":"timeout","returncode":-15,"leftovers":[{"pid":3,"marker":"'
    f'{MARKER}","name":"sleep","fate":"killed"}}],"leftover_count":1,"cleanup_returncode":0,'
    '"cpu_time":0.25,"max_rss":1835008}\n'
)
SAMPLE = Outcome(
    "timeout", -15, (Leftover(3, MARKER, "sleep", "killed"),), 1, True, 0, 0.25, 1835008
)


@pytest.mark.parametrize(
    "content",
    [
        VERSION_1.encode(),
        VERSION_1.replace(",", ",\r\n ").encode("utf-8-sig"),
        VERSION_1.encode("utf-16"),
        VERSION_1.replace(":1,", ":1.0,").replace("{", '{"later":[],').encode(),
    ],
    ids=["as written", "from an editor", "from PowerShell", "from another tool"],
)
def test_version_1_is_read_whole(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert Outcome.read(tmp_path / "file") == SAMPLE


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "Expecting value"),
        (VERSION_1[:-9], "line 1"),
        ("[]", "JSON object"),
        ("[" * 10**5, "recursion|Stack overflow|Expecting"),
        (VERSION_1.replace('"version":1', '"version":2'), "version is 2.*upgrade"),
        (VERSION_1.replace('"version":1', '"version":true'), '"version" cannot be True'),
        (VERSION_1.replace('"max_rss"', '"other"'), '"max_rss" is missing'),
        (VERSION_1.replace('"killed"', '["killed"]'), '"fate" cannot be'),
        (VERSION_1.replace("-15", "NaN"), '"returncode" cannot be nan'),
        (VERSION_1.replace("[{", "[5,{"), "JSON object"),
    ],
    ids=range(10),
)
def test_a_damaged_or_later_file_is_a_value_error_that_names_the_cause(tmp_path, content, cause):
    (tmp_path / "file").write_text(content)
    with pytest.raises(ValueError, match=cause):
        Outcome.read(tmp_path / "file")


@pytest.mark.parametrize(
    "kind",
    [
        "folder",
        "large",
        pytest.param("fifo", marks=pytest.mark.posix("FIFOs")),
        pytest.param("device", marks=pytest.mark.posix("/dev/zero")),
    ],
)
def test_what_is_no_regular_file_or_too_large_is_refused_at_once(tmp_path, kind):
    path = tmp_path / "file"
    makers = {
        "folder": path.mkdir,
        "large": lambda: path.write_text(VERSION_1 + " " * (4 << 20)),
        "fifo": lambda: os.mkfifo(path),
        "device": lambda: path.symlink_to("/dev/zero"),
    }
    makers[kind]()
    with pytest.raises(ValueError, match="4 MiB" if kind == "large" else "no regular file"):
        Outcome.read(path)


def test_it_serves_as_a_dataclass():
    assert dataclasses.asdict(SAMPLE)["leftovers"][0]["name"] == "sleep"
    assert dataclasses.replace(SAMPLE, returncode=1).returncode == 1 and SAMPLE.returncode == -15
    assert eval(pprint.pformat(SAMPLE)) == eval(repr(SAMPLE)) == copy.deepcopy(SAMPLE)
    match SAMPLE:
        case Outcome("timeout", _, [Leftover(pid)]):
            assert pid == 3
        case _:
            pytest.fail("it did not match")


def test_a_pickle_of_0_3_0_is_read():
    stored = b"ccopy_reg\n__newobj__\n(chermes_procid\nLeftover\ntR"
    stored += b"(lI3\naVm\naVsleep\naVkilled\nab."
    assert pickle.loads(stored) == Leftover(3, "m", "sleep", "killed")


def test_each_method_raises_our_error_with_the_outcome_so_far():
    with pytest.raises(hp.CalledProcessError) as failed:
        run(python("raise SystemExit(7)")).check_returncode()
    assert failed.value.outcome.returncode == 7
    with hp.Popen(python("import time; time.sleep(600)"), stdout=PIPE) as child:
        for method in (child.wait, child.communicate):
            with pytest.raises(hp.TimeoutExpired) as late:
                method(timeout=0.01)
            assert pickle.loads(pickle.dumps(late.value)).outcome is None
        child.kill()
    assert isinstance(failed.value, subprocess.CalledProcessError)
    assert isinstance(late.value, subprocess.TimeoutExpired)


def test_it_is_a_frozen_value_that_survives_pickle_and_reads_as_a_sentence():
    assert pickle.loads(pickle.dumps(SAMPLE)) == SAMPLE and hash(SAMPLE)
    with pytest.raises(dataclasses.FrozenInstanceError):
        SAMPLE.leftovers[0].fate = "running"
    assert str(SAMPLE) == (
        "The command ran out of time and died of SIGTERM; it left 1 process: sleep (3) was killed."
    )
    with pytest.raises(subprocess.CalledProcessError) as raised:
        run(python("raise SystemExit(7)"), check=True)
    assert (
        str(pickle.loads(pickle.dumps(raised.value)).outcome) == "The command exited with status 7."
    )


def test_leftovers_are_listed_oldest_first_by_name_and_without_our_own_processes():
    with Kept("a=listen", "a/b", "a/b/c", grace=0.5) as family:
        family.tell(0)
        family.popen.wait()
        listed = [(each.pid, each.name) for each in family.popen.outcome.leftovers]
        assert listed == [(pid, hp.Process(pid).name()) for pid in (family["a/b"], family["a/b/c"])]
        assert all(hp.is_same_process(each.marker) for each in family.popen.outcome.leftovers)
    nested = contained(command("a"), owner=False)
    starts = (
        "import subprocess as s, sys; print(s.Popen(sys.argv[1:], stdout=s.PIPE).stdout.readline())"
    )
    with hp.Popen(python(starts, *nested), stdout=PIPE, grace=0.5) as child:
        pid = int(child.stdout.readline().split()[2].split(b"\\")[0])
        assert (child.wait(), [each.pid for each in child.outcome.leftovers]) == (0, [pid])
        child.stop()
        assert [each.pid for each in child.outcome.leftovers] == [pid]


@pytest.mark.posix("a POSIX shell")
@pytest.mark.slow
def test_a_thousand_are_listed_and_all_are_counted():
    script = "i=0; while [ $((i += 1)) -le 1010 ]; do sleep 600 & done"
    outcome = run(script, shell=True, leftovers="end", linger=0).outcome
    assert (len(outcome.leftovers), outcome.leftover_count) == (1000, 1010)
    assert str(outcome).endswith("and 1002 more.")


@pytest.mark.parametrize(
    "is_orphan",
    [False, pytest.param(True, marks=pytest.mark.linux("a subreaper, which reaps orphans"))],
)
def test_the_time_and_the_memory_are_those_of_the_whole_tree(is_orphan):
    works = "import time; b = b'.' * (200 << 20)\nwhile time.process_time() < 0.3: pass"
    starts = f"import subprocess, sys; subprocess.{'Popen' if is_orphan else 'call'}(sys.argv[1:])"
    outcome = run(python(starts, *python(works)), leftovers="wait").outcome
    # macOS gives the command's own peak, without those of its children.
    low, high = (1 << 20, 100 << 20) if MACOS else (200 << 20, 300 << 20)
    assert 0.29 <= outcome.cpu_time < 30 and low <= outcome.max_rss < high


@pytest.mark.posix("preexec_fn")
def test_with_a_preexec_fn_the_peak_is_not_the_callers(actor):
    code = """
        ballast = b"." * (150 << 20)
        hp.run(["true"], preexec_fn=int).outcome.max_rss
    """
    assert actor(code) < 50 << 20


def test_check_raises_if_the_owner_has_gone_though_the_status_is_0(sleeper):
    code = f"import hermes_procid as hp; hp.Process({sleeper.pid}).terminate_tree(0)"
    with pytest.raises(subprocess.CalledProcessError) as raised:
        # With a pipe for its stdin, it is no launcher.
        options = {"owner": process_marker(sleeper.pid), "linger": 600, "input": b""}
        run([sys.executable, "-c", code], check=True, **options)
    assert (raised.value.returncode, raised.value.outcome.reason) == (0, "owner_gone")


@pytest.mark.parametrize(
    ("leftovers", "end", "level"),
    [("auto", "exit", "INFO"), ("end", "exit", "WARNING"), ("end", "stop", None)],
)
def test_only_what_is_surprising_is_a_warning(caplog, leftovers, end, level):
    caplog.set_level(logging.INFO, "hermes_procid")
    run(python(""))
    with Kept("a=listen", "a/b", leftovers=leftovers, linger=0, grace=0.5) as family:
        family.tell(0) if end == "exit" else family.popen.stop()
        family.popen.wait()
        family.popen.stop()
    logged = [(each.levelname, f"({family['a/b']})" in each.message) for each in caplog.records]
    assert logged == [(level, True)] * bool(level)


def test_the_file_has_the_outcome_and_its_path_is_relative_to_the_caller(tmp_path, monkeypatch):
    (tmp_path / "folder").mkdir()
    (path := tmp_path / "outcome.json").write_text("older")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError):
        run(["no-such-command"], outcome_file=path.name)
    assert path.read_text() == "older"
    with Kept("a=listen", "a/b", outcome_file=path.name, cwd="folder") as family:
        assert not path.exists()
        family.tell(7)
        family.popen.wait()
        assert Outcome.read(path) == family.popen.outcome
    assert json.loads(path.read_text()).keys() == json.loads(VERSION_1).keys()
    assert sorted(os.listdir()) == ["folder", path.name]


def test_the_file_is_written_though_the_caller_is_dead(actor, tmp_path):
    code = """
        child = hp.Popen(argv, stdout=PIPE, linger=0, outcome_file=path)
        child.stdout.readline()
    """
    actor(code, argv=command("a"), path=str(path := tmp_path / "outcome.json"))
    actor.kill()
    wait_until(path.exists)
    assert Outcome.read(path).reason == "owner_gone"


@pytest.mark.parametrize("name", ["missing/file", "."])
def test_a_file_that_cannot_be_written_means_no_start(tmp_path, name):
    argv = python("open('ran', 'w')")
    with pytest.raises(OSError) as raised:
        run(argv, outcome_file=tmp_path / name, cwd=tmp_path)
    assert raised.value.filename == str(tmp_path / name)
    done = subprocess.run(contained(argv, outcome_file=tmp_path / name), cwd=tmp_path, stderr=PIPE)
    assert done.returncode == 125 and b"outcome file" in done.stderr
    assert os.listdir(tmp_path) == []
