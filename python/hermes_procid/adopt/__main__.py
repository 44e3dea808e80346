"""The command line: the diff on stdout, what became of each place on stderr."""

import argparse
import gc
import importlib.util
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from . import undo
from .places import AREAS, CHANGES, RELEASES
from .plan import Outcome, Place, Status, adopt, files_with_another_patch, has_our_edits
from .tree import Tree

_HOW_TO_RESTORE = """\
Nothing was changed. These files have the patch of an earlier hermes-procid, or an edited patch:
  {files}
Restore Hermes in one of these ways, and then run this command again:
  after --apply:                   run this command with --undo
  with the diff that you applied:  patch -p1 -R < adopt.diff
  in site-packages:                pip install --force-reinstall --no-deps hermes-agent==VERSION
  in a checkout:                   git restore the patched files, or git revert their commit"""

_WHAT_TO_DO = """\
This command knows Hermes {releases}, and this tree differs from them in: {unknown}.
{only}
Port the rest by hand, with the table "Porting a later Hermes" in hermes-procid's docs/hermes.md."""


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
        epilog="If some place is not recognised, the exit status is 1. The diff still has the "
        "other places, but --apply writes nothing.",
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
    if patched := files_with_another_patch(tree, CHANGES):
        return _fail(_HOW_TO_RESTORE.format(files="\n  ".join(patched)))

    outcomes = {area: adopt(tree, AREAS[area]) for area in AREAS if area in areas}
    unknown = [
        area
        for area, found in outcomes.items()
        if any(outcome.status is Status.NOT_RECOGNISED for outcome in found)
    ]
    advice = _what_to_do(unknown, [area for area in outcomes if area not in unknown])
    if unknown and write:
        return _fail(f"Nothing was changed. {advice}")

    edits = tree.edits() if write else {}
    if edits:
        undo.apply(root, edits, partial(has_our_edits, Tree(root), CHANGES))
    elif not write:
        sys.stdout.buffer.writelines(tree.diff())
    _report(outcome for found in outcomes.values() for outcome in found)
    if edits:
        _say(f"Wrote {len(edits)} files in {root}. Restart Hermes. To go back, use --undo.")
    return _fail(advice) if unknown else 0


def _what_to_do(unknown: list[str], known: list[str]) -> str:
    options = "".join(f" --only {area}" for area in known)
    return _WHAT_TO_DO.format(
        releases=" and ".join(RELEASES),
        unknown=", ".join(unknown),
        only=f"To change the areas that it recognises, add:{options}"
        if known
        else "Without --apply it lists each place. With --only AREA it changes one area alone.",
    )


def _report(outcomes: Iterable[Outcome]) -> None:
    """List each place once. One that two areas share is changed if either of them changes it."""
    lines: dict[Place, Outcome] = {}
    for outcome in outcomes:
        if outcome.place not in lines or outcome.status is Status.CHANGED:
            lines[outcome.place] = outcome
    for outcome in lines.values():
        _say(outcome)


def _say(message: object) -> None:
    print(message, file=sys.stderr)


def _fail(message: str) -> int:
    _say(message)
    return 1


if __name__ == "__main__":
    sys.exit(main())
