"""A real application, frozen by PyInstaller with no option that names this package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hermes_procid
from hermes_procid import Process, process_marker

pytest.importorskip("PyInstaller")
pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

APPLICATION = """
import importlib.util, json, subprocess, sys
import hermes_procid

match sys.argv[1:]:
    case ["inspect", *modules]:
        print(json.dumps({
            "names": [name for name in hermes_procid.__all__ if hasattr(hermes_procid, name)],
            "modules": [name for name in modules if importlib.util.find_spec(name)],
        }))
    case ["run", *command]:
        print(hermes_procid.supervised(command)[0].startswith(sys._MEIPASS), flush=True)
        hermes_procid.run(command, check=True)
    case ["leave", owner, *command]:
        argv = hermes_procid.supervised(command, owner=owner, grace=0)
        server = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        print(json.dumps([argv[0], int(server.stdout.readline())]))
"""


def freeze(mode, folder):
    (folder / "application.py").write_text(APPLICATION)
    argv = [sys.executable, "-m", "PyInstaller", mode, "--log-level=WARN", "application.py"]
    env = os.environ | {"PYINSTALLER_CONFIG_DIR": str(folder / "cache")}
    subprocess.run(argv, cwd=folder, env=env, check=True)
    place = folder / "dist" if mode == "--onefile" else folder / "dist" / "application"
    executable = shutil.which("application", path=place)
    return lambda *arguments: subprocess.check_output([executable, *arguments], text=True)


@pytest.fixture(scope="module")
def onedir(tmp_path_factory):
    return freeze("--onedir", tmp_path_factory.mktemp("onedir"))


@pytest.fixture(scope="module")
def onefile(tmp_path_factory):
    return freeze("--onefile", tmp_path_factory.mktemp("onefile"))


@pytest.mark.parametrize("mode", ["onedir", "onefile"])
def test_the_application_has_the_whole_library_and_none_of_its_tools(mode, request):
    application = request.getfixturevalue(mode)
    said = application("run", sys.executable, "-c", "print('served')")
    assert said.split() == ["True", "served"]

    modules = [f"hermes_procid.{name}" for name in ("_callbacks", "adopt", "testing")]
    found = json.loads(application("inspect", *modules))
    assert found == {"names": hermes_procid.__all__, "modules": modules[:1]}


@pytest.mark.posix("deleting a running program")
def test_a_supervisor_works_on_after_its_file_is_removed(onefile, sleeper):
    """A one-file application removes the folder that it was unpacked into when it exits."""
    command = ["sh", "-c", "trap '' TERM; echo $$; exec sleep 600"]
    supervisor, pid = json.loads(onefile("leave", process_marker(sleeper.pid), *command))
    assert not Path(supervisor).exists()
    with Process(pid) as server:
        assert server.is_alive()
        sleeper.kill()
        assert server.wait_gone(60)
