"""The command line: the diff on stdout, what became of each place on stderr."""

import argparse
import gc
import sys
from pathlib import Path

from .places import CHANGES
from .plan import Status, adopt
from .tree import Tree


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m hermes_procid.adopt",
        description="Print a diff that moves Hermes Agent onto hermes_procid. Nothing is written: "
        "apply it in DIR with `patch -p1` or `git apply`.",
        epilog="The exit status is 1 if some place was not recognised. The diff is then still "
        "safe to apply.",
    )
    parser.add_argument("dir", metavar="DIR", type=Path, help="a checkout, or site-packages")
    root: Path = parser.parse_args().dir
    if not root.is_dir():
        parser.error(f"{root} is not a directory")
    if not any((root / place.path).exists() for change in CHANGES for place in change.places):
        print(
            f"{Status.NOT_RECOGNISED}: {root} is no Hermes tree; "
            "name the directory that holds hermes_cli/ and gateway/",
            file=sys.stderr,
        )
        return 1

    gc.disable()  # It would keep searching the large syntax trees, which hold no cycles.
    tree = Tree(root)
    outcomes = adopt(tree, CHANGES)
    sys.stdout.buffer.writelines(tree.diff())
    for outcome in outcomes:
        print(outcome, file=sys.stderr)
    return int(any(outcome.status is Status.NOT_RECOGNISED for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
