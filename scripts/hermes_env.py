"""Print the path of a virtual environment that holds an untouched Hermes Agent.

    python scripts/hermes_env.py 0.18.2

The first run for a version installs it from PyPI under .cache/hermes/. Any number of runs may
overlap: one installs while the others wait.

The releases need the same packages, so those are installed and compiled only once, and each
environment has links to them.
"""

import argparse
import fcntl
import subprocess
import sys
import venv
from collections.abc import Callable
from pathlib import Path

CACHE = Path(__file__).resolve().parent.parent / ".cache" / "hermes"
RELEASES = ("0.18.2", "0.19.0")


def hermes_env(version: str) -> Path:
    """Return the environment for `version`, making it first if there is none."""

    def install(env: Path) -> None:
        dependencies = _made_once("dependencies", _install_dependencies)
        venv.create(env, clear=True, symlinks=True)
        for package in _site_packages(dependencies).iterdir():
            (_site_packages(env) / package.name).symlink_to(package)
        _pip(env, "install", "--no-compile", "--no-deps", f"hermes-agent=={version}")

    return _made_once(version, install)


def _install_dependencies(env: Path) -> None:
    venv.create(env, clear=True, symlinks=True, with_pip=True)
    # Compiling every module would take longer than the rest, and the tests import few.
    _pip(env, "install", "--no-compile", f"hermes-agent[mcp]=={RELEASES[-1]}")
    _pip(env, "uninstall", "--yes", "hermes-agent")


def _made_once(name: str, make: Callable[[Path], None]) -> Path:
    env = CACHE / name
    complete = env / "complete"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            make(env)
            complete.touch()
    return env


def _site_packages(env: Path) -> Path:
    return next(env.glob("lib/python*/site-packages"))


def _pip(env: Path, *arguments: str) -> None:
    argv = [str(env / "bin" / "python"), "-m", "pip", "--quiet", *arguments]
    subprocess.run(argv, stdout=sys.stderr, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Install Hermes Agent; print where it is.")
    parser.add_argument("version", choices=RELEASES, help="a release of hermes-agent")
    try:
        print(hermes_env(parser.parse_args().version))
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)


if __name__ == "__main__":
    main()
