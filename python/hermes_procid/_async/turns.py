"""Spreading many starts or stops over several turns of the event loop.

Either holds the loop for up to a millisecond, and hundreds of tasks may want to do it at once.
"""

import itertools
from collections.abc import Awaitable
from typing import Any

from .._loops import Shield, checkpoint, library


class Turns:
    """Lets `at_once` tasks go on in each turn of the loop, in the order in which they came."""

    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._queues: Any = None

    def _queue(self) -> dict[Any, None]:
        """This event loop's waiting tasks, each as the event that lets it go on."""
        import anyio.lowlevel

        self._queues = self._queues or anyio.lowlevel.RunVar("hermes_procid turns")
        queue: dict[Any, None] | None = self._queues.get(None)
        if queue is None:
            queue = {}
            self._queues.set(queue)
        return queue

    async def take(self, shield: Shield | None = None) -> None:
        """With a `shield`, a cancelled task keeps its place."""

        async def wait(waiting: Awaitable[object]) -> None:
            await (shield.wait(waiting) if shield else waiting)

        queue, turn = self._queue(), library().Event()
        if len(queue) < self._at_once:
            turn.set()
        queue[turn] = None
        try:
            while not turn.is_set():
                await wait(turn.wait())
            await wait(checkpoint())
        finally:
            del queue[turn]
            for first in itertools.islice(queue, self._at_once):
                first.set()


SPAWNS = Turns(at_once=1)
STOPS = Turns(at_once=4)
