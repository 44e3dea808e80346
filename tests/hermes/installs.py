"""Real installations of Hermes: untouched, and copies that are patched."""

import contextlib
import fcntl
import shutil
import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

import hermes_procid
from support.checkout import ROOT

VERSIONS = ["0.18.2", "0.19.0"]
both_versions = pytest.mark.parametrize("version", VERSIONS)
last_version = pytest.mark.parametrize("version", VERSIONS[-1:])


@dataclass(frozen=True)
class Install:
    env: Path

    @property
    def python(self):
        return str(self.env / "bin" / "python")

    @property
    def tree(self):
        (site_packages,) = self.env.glob("lib/python*/site-packages")
        return site_packages


def untouched(version):
    """Return Hermes as it comes from PyPI."""
    script = ROOT / "scripts" / "hermes_env.py"
    return Install(Path(_run(sys.executable, script, version).decode().strip()))


def adopted(original, env):
    """Return, at `env`, a copy of Hermes with the diff that the command prints.

    It borrows its dependencies from `original`, and the library from this interpreter.
    """
    install = Install(env)
    diff = env / "adoption.diff"
    with _locked(env.with_name(env.name + ".lock")):
        if not diff.exists():
            venv.create(env, clear=True, symlinks=True)
            (env / "library").mkdir()
            (env / "library/hermes_procid").symlink_to(Path(hermes_procid.__file__).parent)
            (install.tree / "_library.pth").write_text(f"{env / 'library'}\n")
            (install.tree / "dependencies.pth").write_text(f"{original.tree}\n")
            _copy_hermes(original.tree, install.tree)
            printed = _run(sys.executable, "-m", "hermes_procid.adopt", install.tree)
            _run("patch", "-p1", input=printed, cwd=install.tree)
            diff.write_bytes(printed)
    return install


def _copy_hermes(source, target):
    (record,) = source.glob("hermes_agent-*.dist-info/RECORD")
    for name in {line.split(",")[0].split("/")[0] for line in record.open()} - {".."}:
        copy = shutil.copytree if (source / name).is_dir() else shutil.copy2
        copy(source / name, target / name)


@contextlib.contextmanager
def _locked(path):
    """Keep the other pytest workers out."""
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, check=False, **options)
    assert done.returncode == 0, f"{argv} failed:\n{done.stderr.decode()}"
    return done.stdout
