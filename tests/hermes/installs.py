"""Real installations of Hermes: untouched, and copies that are patched."""

import contextlib
import fcntl
import hashlib
import platform
import re
import shutil
import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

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
    """Return Hermes as it comes from PyPI, with our newest wheel installed beside it."""
    script = ROOT / "scripts" / "hermes_env.py"
    install = Install(Path(_run(sys.executable, script, version).decode().strip()))
    pattern = f"*linux*_{platform.machine()}.whl"
    wheels = [*ROOT.glob(f"dist/{pattern}"), *ROOT.glob(f"dist/quick/{pattern}")]
    assert wheels, "there is no wheel in dist/: run `make build`"
    wheel = max(wheels, key=lambda path: path.stat().st_mtime)
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    installed = install.env / "wheel.sha256"
    with _locked(install.env / "wheel.lock"):
        if not installed.exists() or installed.read_text() != digest:
            _run(install.python, "-m", "pip", "install", "--force-reinstall", "--no-index", wheel)
            installed.write_text(digest)
    return install


def adopted(original, env):
    """Return, at `env`, a copy of Hermes that `--apply` has changed."""

    def adopt(tree):
        command = [sys.executable, "-m", "hermes_procid.adopt", tree]
        diff = _run(*command)
        _run(*command, "--apply")
        return diff

    return _patched_copy(original, env, adopt)


def ported(original, env):
    """Return, at `env`, a copy of Hermes with the diffs that docs/hermes.md shows."""

    def port(tree):
        manual = (ROOT / "docs/hermes.md").read_bytes()
        diff = b"".join(re.findall(rb"^```diff\n(.*?)^```$", manual, re.M | re.S))
        _run("patch", "-p1", "--fuzz=0", input=diff, cwd=tree)
        return diff

    return _patched_copy(original, env, port)


def _patched_copy(original, env, patch):
    """Copy Hermes without its dependencies, which it borrows. `patch(tree)` returns its diff."""
    install = Install(env)
    diff = env / "adoption.diff"
    with _locked(env.with_name(env.name + ".lock")):
        if not diff.exists():
            venv.create(env, clear=True, symlinks=True)
            (install.tree / "dependencies.pth").write_text(f"{original.tree}\n")
            (record,) = original.tree.glob("hermes_agent-*.dist-info/RECORD")
            for name in {line.split(",")[0].split("/")[0] for line in record.open()} - {".."}:
                copy = shutil.copytree if (original.tree / name).is_dir() else shutil.copy2
                copy(original.tree / name, install.tree / name)
            diff.write_bytes(patch(install.tree))
    return install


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
