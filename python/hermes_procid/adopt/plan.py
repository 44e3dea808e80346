"""Decide which changes can be made, and make each of them whole or not at all."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from .edits import Create, Edit
from .source import Source, Splice
from .syntax import LIBRARY, UnrecognisedError, fingerprint, lookup, names_read
from .tidy import add_imports, drop_unused
from .tree import Tree


@dataclass(frozen=True, eq=False)
class Place:
    """A definition in Hermes, by its dotted name in a file. The empty name is the whole module.

    Code is overwritten only if the definition has one of the `known` fingerprints; to add code,
    finding the statement to put it beside is enough. A place without edits is retired: the other
    edits of its change leave it unused, and it is removed.
    """

    path: str
    name: str
    edits: Sequence[Edit] = ()
    known: Sequence[str] = ()

    @property
    def is_new_file(self) -> bool:
        return any(isinstance(edit, Create) for edit in self.edits)

    def __str__(self) -> str:
        return f"{self.path}: {self.name or 'the module'}"


@dataclass(frozen=True, eq=False)
class Change:
    """Places that only work together, and the earlier changes that they rest on.

    A `cosmetic` change only corrects comments, so it is no failure if it cannot be made.
    """

    places: Sequence[Place]
    needs: Sequence["Change"] = ()
    cosmetic: bool = False


class Status(StrEnum):
    CHANGED = "changed"
    ADOPTED = "already adopted"
    NOT_RECOGNISED = "not recognised"


@dataclass(frozen=True)
class Outcome:
    place: Place
    status: Status
    why: str = ""

    def __str__(self) -> str:
        return f"{self.status}: {self.place}" + (f" ({self.why})" if self.why else "")


def adopt(tree: Tree, changes: Sequence[Change]) -> list[Outcome]:
    """Make in `tree` every change that can be made, and say what became of each place."""
    outcomes: list[Outcome] = []
    obstacles: dict[Change, Outcome] = {}
    for change in changes:
        found = [_examine(tree, place) for place in change.places]
        obstacle = next(
            (outcome for outcome in found if outcome.status is Status.NOT_RECOGNISED),
            next((obstacles[need] for need in change.needs if need in obstacles), None),
        ) or _make(tree, found)
        if obstacle:
            obstacles[change] = obstacle
            found = [] if change.cosmetic else [_held_back(each, obstacle) for each in found]
        outcomes += found
    return outcomes


def files_with_another_patch(tree: Tree, changes: Sequence[Change]) -> list[str]:
    """Return the files that use the library in another way than `changes` would have them.

    Our own work shows in a file as changes that are wholly made, beside others that are untouched.
    """
    found = []
    edited = {place.path for change in changes for place in change.places if not place.is_new_file}
    for path in sorted(edited & tree.files_with(LIBRARY)):
        try:
            progress = [_progress(tree.source(path), path, change) for change in changes]
        except UnrecognisedError:
            continue  # The file does not parse, which is reported for each of its places.
        if {True} not in progress or {True, False} in progress:
            found.append(path)
    return found


def _progress(source: Source, path: str, change: Change) -> set[bool]:
    """Return whether each piece of code that `change` brings to `path` is there.

    Code that is neither Hermes's nor ours counts as both.
    """
    made: set[bool] = set()
    for place in change.places:
        edits = [edit for edit in place.edits if place.path == path and edit.new_code().body]
        try:
            if edits and (node := lookup(source.module, place.name)):
                made.update(edit.is_made(source, node) for edit in edits)
                _splices(source, place)
        except UnrecognisedError:
            return {True, False}
    return made


def has_our_edits(tree: Tree, changes: Sequence[Change], path: str) -> bool:
    """Whether the file at `path` has the edits of any place."""
    places = [place for change in changes for place in change.places if place.path == path]
    return any(_examine(tree, place).status is Status.ADOPTED for place in places if place.edits)


def _examine(tree: Tree, place: Place) -> Outcome:
    try:
        source = tree.source(place.path, missing_ok=place.is_new_file)
        is_due = _splices(source, place) if place.edits else _is_yet_to_retire(source, place)
    except UnrecognisedError as error:
        return Outcome(place, Status.NOT_RECOGNISED, str(error))
    return Outcome(place, Status.CHANGED if is_due else Status.ADOPTED)


def _splices(source: Source, place: Place) -> list[Splice]:
    """Return what remains to be done to `place`."""
    node = lookup(source.module, place.name)
    if node is None:
        raise UnrecognisedError("it is not in the file")
    pending = [edit for edit in place.edits if not edit.is_made(source, node)]
    if any(edit.overwrites_code for edit in pending):
        _require_known(place, node)
    return [edit.splice(source, node) for edit in pending]


def _is_yet_to_retire(source: Source, place: Place) -> bool:
    node = lookup(source.module, place.name)
    if node is not None:
        _require_known(place, node)
    return node is not None


def _require_known(place: Place, node: ast.AST) -> None:
    if fingerprint(node) not in place.known:
        raise UnrecognisedError("its code is not that of a known release")


def _make(tree: Tree, found: Sequence[Outcome]) -> Outcome | None:
    """Edit all the files of one change; or none, and return what stood in the way."""
    edited: dict[str, Source] = {}
    for path in dict.fromkeys(outcome.place.path for outcome in found):
        places = [outcome.place for outcome in found if outcome.place.path == path]
        try:
            edited[path] = _edit_file(tree, path, places)
        except UnrecognisedError as error:
            return Outcome(places[0], Status.NOT_RECOGNISED, str(error))
        for place in places:
            if not place.edits and lookup(edited[path].module, place.name):
                user = tree.user_of(path, place.name) or "other code in the file"
                return Outcome(place, Status.NOT_RECOGNISED, f"{user} uses it")
    tree.update(edited)
    return None


def _edit_file(tree: Tree, path: str, places: Sequence[Place]) -> Source:
    before = tree.source(path)
    source = before.spliced(
        splice for place in places if place.edits for splice in _splices(before, place)
    )
    retired = {place.name for place in places if not place.edits}
    edits = [edit for place in places for edit in place.edits]
    if any(edit.overwrites_code for edit in edits):
        source = drop_unused(before, source, retired, lambda name: bool(tree.user_of(path, name)))
    ours = {name for edit in edits for name in names_read(edit.new_code())}
    return add_imports(source, ours, before)


def _held_back(outcome: Outcome, obstacle: Outcome) -> Outcome:
    if outcome.place is obstacle.place:
        return obstacle
    if outcome.status is Status.CHANGED:
        return Outcome(outcome.place, Status.NOT_RECOGNISED, f"it depends on {obstacle.place}")
    if outcome.status is Status.ADOPTED and not outcome.place.edits:
        # A retired definition that is missing from an unadopted file may only have been renamed.
        return Outcome(outcome.place, Status.NOT_RECOGNISED, "it is not in the file")
    return outcome
