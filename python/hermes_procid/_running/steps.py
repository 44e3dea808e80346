"""Work that takes time, as a generator of `Wait`s.

`Popen` and the async API share such work, and each takes the steps with its own way of waiting.
Dropping a generator ends nothing.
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
    if keeper and sys.platform != "win32":
        with contextlib.suppress(OSError):
            Process._reported(keeper).send_signal(signal.SIGCONT)


def stop_and_hang_up(channel: Channel, grace: float | None = None, keeper: str = "") -> Steps:
    """Have the keeper end everything, and read its replies to the end.

    `keeper` is its marker. A keeper that has just been started names itself in a reply.
    """
    with contextlib.closing(channel):
        channel.send("stop", {"grace": grace, "timeout": False})
        channel.send("await")
        while not (channel.replies.is_over or channel.is_lost):
            yield channel, CHECK_INTERVAL
            channel.receive()
            wake(keeper or channel.replies.keeper)


def take(steps: Steps, deadline: float = math.inf) -> bool:
    """Take the steps in a thread that may block. Returns False if the deadline came first."""
    with contextlib.closing(steps):
        for channel, patience in steps:
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            if channel:
                channel.wait(min(patience, left), (), ())
            else:
                time.sleep(min(patience, left))
    return True
