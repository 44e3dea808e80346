"""Print the path of a virtual environment that holds an untouched Hermes Agent.

    python scripts/hermes_env.py 0.18.2

The first run for a version installs it from PyPI under .cache/hermes/. Any number of runs may
overlap: one installs while the others wait.
"""

import argparse
import fcntl
import subprocess
import sys
import venv
from pathlib import Path

CACHE = Path(__file__).resolve().parent.parent / ".cache" / "hermes"


def hermes_env(version: str) -> Path:
    """Return the environment for `version`, making it first if there is none."""
    env = CACHE / version
    complete = env / "complete"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{version}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            venv.create(env, clear=True, symlinks=True, with_pip=True)
            install = [str(env / "bin" / "python"), "-m", "pip", "install", "--quiet"]
            # Compiling every module would take longer than the rest, and the tests import few.
            install += ["--no-compile"]
            subprocess.run(
                [*install, f"hermes-agent[mcp]=={version}"], stdout=sys.stderr, check=True
            )
            complete.touch()
    return env


def main() -> None:
    parser = argparse.ArgumentParser(description="Install Hermes Agent; print where it is.")
    parser.add_argument("version", help="a release of hermes-agent, such as 0.18.2")
    try:
        print(hermes_env(parser.parse_args().version))
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)


if __name__ == "__main__":
    main()
