"""The command line: the diff on stdout, what became of each place on stderr."""

import argparse
import gc
import importlib.util
import sys
from functools import partial
from pathlib import Path

from . import undo
from .places import AREAS, CHANGES, OUTDATED
from .plan import Outcome, Status, adopt, has_our_edits, is_known
from .tree import Tree

_HOW_TO_UPGRADE = """\
This tree has the patch of hermes-procid 0.1.0. Nothing was changed. Remove that patch in one of
these ways, and then run this command again:
  with the diff that you applied:  patch -p1 -R < adopt.diff
  in site-packages:                pip install --force-reinstall --no-deps hermes-agent==VERSION
  in a checkout:                   git restore the patched files, or git revert their commit"""


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.undo and options.only:
        parser.error("--undo restores every file that --apply wrote, so it takes no --only")
    if options.dir and not options.dir.is_dir():
        parser.error(f"{options.dir} is not a directory")
    root = options.dir or _importable_hermes()
    if root is None:
        return _fail(f"{sys.executable} cannot import Hermes: use Hermes's Python, or name DIR")
    gc.disable()  # The collector would keep scanning the syntax trees, which hold no cycles.
    try:
        if options.undo:
            _say(f"Restored {len(undo.undo(root))} files in {root}. Restart Hermes.")
            return 0
        return _adopt(root, options.only or list(AREAS), write=options.apply)
    except (OSError, undo.RefusedError) as error:
        return _fail(f"Nothing was changed: {error}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m hermes_procid.adopt",
        description="Move Hermes Agent onto hermes_procid. Without --apply, nothing is written: "
        "the change is printed as a diff for `patch -p1` or `git apply`.",
        epilog="The exit status is 1 if some place was not recognised. The other places are "
        "still in the diff, and --apply still writes them.",
    )
    parser.add_argument(
        "dir",
        metavar="DIR",
        type=Path,
        nargs="?",
        help="a checkout, or site-packages (default: the Hermes that this Python imports)",
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--apply", action="store_true", help="write the change: all files or none")
    action.add_argument("--undo", action="store_true", help="restore the files that --apply wrote")
    parser.add_argument(
        "--only",
        metavar="AREA",
        action="append",
        choices=AREAS,
        help="change only this area (repeatable): %(choices)s",
    )
    return parser


def _importable_hermes() -> Path | None:
    """Return the directory that `import hermes_cli` would use, without running any of Hermes."""
    spec = importlib.util.find_spec("hermes_cli")
    return Path(spec.origin).parents[1] if spec and spec.origin else None


def _adopt(root: Path, areas: list[str], *, write: bool) -> int:
    if not any((root / place.path).exists() for change in CHANGES for place in change.places):
        return _fail(
            f"{Status.NOT_RECOGNISED}: {root} is no Hermes tree; "
            "name the directory that holds hermes_cli/ and gateway/"
        )
    tree = Tree(root)
    if outdated := [place for place in OUTDATED if is_known(tree, place)]:
        for place in outdated:
            _say(Outcome(place, Status.NOT_RECOGNISED, "it has an earlier release's patch"))
        return _fail(_HOW_TO_UPGRADE)

    outcomes = adopt(tree, [change for area in AREAS if area in areas for change in AREAS[area]])
    edits = tree.edits() if write else {}
    if edits:
        undo.apply(root, edits, partial(has_our_edits, Tree(root), CHANGES))
    elif not write:
        sys.stdout.buffer.writelines(tree.diff())
    for outcome in outcomes:
        _say(outcome)
    if edits:
        _say(f"Wrote {len(edits)} files in {root}. Restart Hermes. To go back, use --undo.")
    return int(any(outcome.status is Status.NOT_RECOGNISED for outcome in outcomes))


def _say(message: object) -> None:
    print(message, file=sys.stderr)


def _fail(message: str) -> int:
    _say(message)
    return 1


if __name__ == "__main__":
    sys.exit(main())
