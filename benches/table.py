"""Rows of figures, and their lines in the manual's tables."""

import re
from dataclasses import dataclass

OURS, FLOOR = "ours", "floor"
HEAD = "| Work | Ours | Peer | Theirs | Ratio | Goal |\n|---|---|---|---|---|---|\n"
# Figures are kept in seconds, bytes, a quotient or a count.
UNITS = {"µs": 1e-6, "ms": 1e-3, "KiB": 2**10, "MiB": 2**20, "%": 0.01, "times": 1, "": 1}


@dataclass(frozen=True)
class Row:
    """Ours beside one peer. `figures` may hold other contenders too."""

    title: str
    unit: str
    figures: dict[str, float]
    peer: str = ""
    # The goal is one of these: the highest ratio to the peer, or the highest figure of ours.
    ratio: float | None = None
    most: float | None = None

    def line(self) -> str:
        ours = self.figures[OURS]
        theirs = self._amount(self.figures[self.peer]) if self.peer else ""
        has_ratio = self.peer and self.unit not in ("times", "")
        ratio = _ratio(ours / self.figures[self.peer]) if has_ratio else ""
        cells = [self.title, self._amount(ours), self.peer, theirs, ratio, self._goal()]
        return f"| {' | '.join(cells)} |\n"

    def _goal(self) -> str:
        if self.ratio is not None:
            goal, highest = _ratio(self.ratio), self.ratio * self.figures[self.peer]
        elif self.most is not None:
            goal, highest = self._amount(self.most), self.most
        else:
            return ""
        return goal if self.figures[OURS] <= highest else f"{goal}, **missed**"

    def _amount(self, value: float) -> str:
        value /= UNITS[self.unit]
        digits = 0 if abs(value) >= 100 or not self.unit else 1 if abs(value) >= 10 else 2
        return f"{value:,.{digits}f} {self.unit}".strip()


def _ratio(value: float) -> str:
    """Such as "1.25" or "1/1,570"."""
    if 0 < value <= 0.5:
        return f"1/{float(f'{1 / value:.3g}'):,g}"
    return f"{value:.2f}" if value < 10 else f"{value:.0f}"


def _work_and_peer(line: str) -> tuple[str, str] | None:
    match = re.match(r"\| (.+?) \| .+? \| (.*?) ?\|", line)
    return (match[1], match[2]) if match else None


def with_figures(page: str, rows: list[Row]) -> str:
    """The page, with each table row replaced by that of `rows` for the same work and peer."""
    fresh = {(row.title, row.peer): row.line() for row in rows}
    lines = page.splitlines(keepends=True)
    return "".join(fresh.get(_work_and_peer(line), line) for line in lines)


def missing_from(page: str, rows: list[Row]) -> list[Row]:
    shown = {_work_and_peer(line) for line in page.splitlines()}
    return [row for row in rows if (row.title, row.peer) not in shown]
