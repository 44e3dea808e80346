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
        argv = hermes_procid.supervised(command, owner=owner, grace=0, linger=0)
        server = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        print(json.dumps([argv[0], int(server.stdout.readline())]))
"""


def freeze(mode, folder):
    (folder / "application.py").write_text(APPLICATION)
    argv = [sys.executable, "-m", "PyInstaller", mode, "--log-level=WARN", "application.py"]
    # anyio imports these where they are installed, and freezing them takes most of the time.
    argv += [f"--exclude-module={name}" for name in ("_pytest", "pytest", "trio", "uvloop")]
    env = os.environ | {"PYINSTALLER_CONFIG_DIR": str(folder / "cache")}
    subprocess.run(argv, cwd=folder, env=env, check=True)
    place = folder / "dist" if mode == "--onefile" else folder / "dist" / "application"
    executable = shutil.which("application", path=place)
    return lambda *arguments: subprocess.check_output([executable, *arguments], text=True)


def check_contents(application):
    said = application("run", sys.executable, "-c", "print('served')")
    assert said.split() == ["True", "served"]

    modules = [f"hermes_procid.{name}" for name in ("_callbacks", "adopt", "testing")]
    found = json.loads(application("inspect", *modules))
    assert found == {"names": hermes_procid.__all__, "modules": modules[:1]}


def test_a_folder_has_the_whole_library_and_none_of_its_tools(tmp_path):
    check_contents(freeze("--onedir", tmp_path))


def test_so_has_one_file_whose_supervisor_works_on_after_it_is_removed(tmp_path, sleeper):
    """A one-file application removes the folder that it was unpacked into when it exits."""
    check_contents(application := freeze("--onefile", tmp_path))
    if os.name != "posix":  # Windows cannot delete a running program.
        return
    command = ["sh", "-c", "trap '' TERM; echo $$; exec sleep 600"]
    supervisor, pid = json.loads(application("leave", process_marker(sleeper.pid), *command))
    assert not Path(supervisor).exists()
    with Process(pid) as server:
        assert server.is_alive()
        sleeper.kill()
        assert server.wait_gone(60)
