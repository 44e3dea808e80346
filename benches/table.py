"""Rows of figures, their targets, and the table that shows them."""

from dataclasses import dataclass, field

OURS, FLOOR = "ours", "floor"
# Figures are kept in seconds, bytes, a quotient or a count.
UNITS = {
    "ns": 1e-9,
    "µs": 1e-6,
    "ms": 1e-3,
    "KiB": 1024,
    "times": 1,
    "": 1,
}


@dataclass(frozen=True)
class Target:
    """Ours is at most `limit`, or at most `limit` times the figure named by `of`."""

    limit: float
    of: str | None = None


@dataclass(frozen=True)
class Row:
    title: str
    unit: str
    figures: dict[str, float]
    targets: list[Target] = field(default_factory=list)

    def meets(self, target: Target) -> bool:
        return self.figures[OURS] <= target.limit * (self.figures[target.of] if target.of else 1)

    def cells(self) -> list[str]:
        peers = {name: value for name, value in self.figures.items() if name not in (OURS, FLOOR)}
        missed = [target.of or "limit" for target in self.targets if not self.meets(target)]
        verdict = f"**no** ({', '.join(missed)})" if missed else "yes"
        return [
            self.title,
            self._amount(self.figures[OURS]),
            "<br>".join(f"{name} {self._amount(value)}" for name, value in peers.items()),
            self._amount(self.figures[FLOOR]) if FLOOR in self.figures else "",
            "<br>".join(self._ratios()),
            "<br>".join(map(self._target, self.targets)),
            verdict if self.targets else "",
        ]

    def _amount(self, value: float) -> str:
        value /= UNITS[self.unit]
        digits = 0 if abs(value) >= 100 or not self.unit else 1 if abs(value) >= 10 else 2
        return f"{value:,.{digits}f} {self.unit}".strip()

    def _ratios(self) -> list[str]:
        if self.unit in ("times", ""):
            return []
        others = {name: value for name, value in self.figures.items() if name != OURS}
        return [_ratio(self.figures[OURS] / value, name) for name, value in others.items()]

    def _target(self, target: Target) -> str:
        if target.of:
            return _ratio(target.limit, target.of)
        return self._amount(target.limit)


def _ratio(value: float, other: str) -> str:
    """Such as "1.25 times floor" or "1/1,570 of Hermes"."""
    if 0 < value < 0.5:
        return f"1/{_three_digits(1 / value)} of {other}"
    return f"{_three_digits(value)} times {other}"


def _three_digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def markdown(rows: list[Row]) -> str:
    head = ["Measure", "Ours", "Peers", "Floor", "Ours is", "Target, at most", "Met"]
    lines = [head, ["---"] * len(head), *(row.cells() for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
