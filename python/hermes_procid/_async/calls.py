"""`run_async` and `open_process`."""

import subprocess
from contextlib import AbstractAsyncContextManager
from typing import Any

from .._running.calls import add_pipes, completed, timeout_error
from .._running.options import takes_options
from .._running.popen import by_name
from .child import AsyncProcess


@takes_options
async def run_async(
    *popenargs: Any,
    input: Any = None,
    capture_output: bool = False,
    timeout: float | None = None,
    check: bool = False,
    **keywords: Any,
) -> "subprocess.CompletedProcess[Any]":
    """`run` for asyncio, uvloop and trio, with the same arguments, result and errors.

    It takes every argument of `subprocess.run`. A cancellation stops the command, and propagates
    once all that it started has ended and `cleanup` has run. A second `task.cancel()` kills
    everything at once. It needs anyio, from the extra `async`.

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup` and `outcome_file`.
    """
    keywords = by_name(popenargs, keywords)
    add_pipes(keywords, input, capture_output)
    async with AsyncProcess._open(keywords, timeout) as child:
        keeper, exchange = child._keeper, await child._exchange(input)
        try:
            if keeper.timed_out:
                raise timeout_error(keeper, child.args, timeout, exchange.so_far())
            return completed(keeper, child.args, exchange.results(), check)
        except Exception as error:
            # In the block, an exception would end the leftovers that are to be kept.
            failure = error
    raise failure


@takes_options
def open_process(*popenargs: Any, **keywords: Any) -> AbstractAsyncContextManager[AsyncProcess]:
    """`Popen` for asyncio, uvloop and trio: `async with open_process(args) as child`.

    It takes every argument of `subprocess.Popen`. Leaving the block closes stdin, discards the
    output that is still unread, and waits. After an exception or a cancellation, it stops the
    command and waits until everything has ended. It needs anyio, from the extra `async`.

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup` and `outcome_file`.
    """
    return AsyncProcess._open(by_name(popenargs, keywords))
