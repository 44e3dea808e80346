"""Work that takes time, as a generator of `Wait`s.

`Popen` and the async API share such work, and each takes the steps with its own way of waiting.
A wait may end early. Dropping a generator ends nothing.
"""

import contextlib
import math
import signal
import sys
import time
from collections.abc import Generator

from .. import Process

if sys.platform == "win32":
    from .channel_windows import Channel as Channel
else:
    from .channel import Channel as Channel

# Wait until the channel has news, for at most that many seconds. With no channel, only sleep.
Wait = tuple[Channel | None, float]
Steps = Generator[Wait, None, None]

# A keeper that is silent for this long is checked on, since someone may have stopped it.
CHECK_INTERVAL = 1.0
# The same for a keeper that owes an answer.
ANSWER_TIME = 0.05


def wake(keeper: str) -> None:
    """Continue the keeper that has this marker, in case someone has stopped it."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            Process._reported(keeper).send_signal(signal.SIGCONT)


def pauses(seconds: float) -> Steps:
    """Sleeps that grow longer and last that long in all, for polling what usually happens soon."""
    deadline = time.monotonic() + seconds
    pause = 0.0002
    while time.monotonic() < deadline:
        yield None, min(pause, deadline - time.monotonic())
        pause = min(pause * 2, ANSWER_TIME / 2)


def take(steps: Steps, deadline: float = math.inf) -> None:
    """Take the steps in a thread that may block, until they are done or the deadline has come."""
    for channel, patience in steps:
        left = deadline - time.monotonic()
        if left <= 0:
            return
        if channel:
            channel.wait(min(patience, left))
        else:
            time.sleep(max(min(patience, left), 0))
