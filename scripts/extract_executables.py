"""Copy the `hermes-procid` executable out of each abi3 wheel, and list the copies' checksums.

    python scripts/extract_executables.py dist/release dist/executables

A copy is named for its wheel's platform, as in `hermes-procid-win_amd64.exe`.
"""

import argparse
import hashlib
import zipfile
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description="Copy the executables out of the wheels.")
    parser.add_argument("wheels", type=Path, help="the folder that holds the wheels")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()

    if not (wheels := sorted(args.wheels.glob("*-abi3-*.whl"))):
        parser.error(f"{args.wheels} has no abi3 wheel")
    args.out.mkdir(parents=True, exist_ok=True)
    checksums = ""
    for wheel in wheels:
        platform = wheel.stem.split("-")[-1].split(".")[0]
        suffix = ".exe" if platform.startswith("win") else ""
        with zipfile.ZipFile(wheel) as archive:
            executable = archive.read(f"hermes_procid/bin/hermes-procid{suffix}")
        copy = args.out / f"hermes-procid-{platform}{suffix}"
        copy.write_bytes(executable)
        copy.chmod(0o755)
        checksums += f"{hashlib.sha256(executable).hexdigest()}  {copy.name}\n"
    (args.out / "SHA256SUMS").write_text(checksums)


if __name__ == "__main__":
    main()
