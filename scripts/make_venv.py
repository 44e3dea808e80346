"""Make a virtual environment that holds dependency groups of pyproject.toml.

    python scripts/make_venv.py .venv dev

An environment that is already there is brought up to date.
"""

import argparse
import subprocess
import sysconfig
import venv
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parent.parent / "pyproject.toml"


def main() -> None:
    parser = argparse.ArgumentParser(description="Make a venv with the project's pinned tools.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("groups", nargs="+", help="names under [dependency-groups]")
    args = parser.parse_args()

    scripts = Path(sysconfig.get_path("scripts", "venv", {"base": args.folder}))
    if not any(scripts.glob("pip*")):
        venv.main([str(args.folder)])
    install = [scripts / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*install, "pip>=25.1"], check=True)  # The first with --group.
    groups = [f"--group={PYPROJECT}:{group}" for group in args.groups]
    # An older wheel is better than a newer release that needs a compiler and its libraries.
    subprocess.run([*install, "--prefer-binary", *groups], check=True)


if __name__ == "__main__":
    main()
