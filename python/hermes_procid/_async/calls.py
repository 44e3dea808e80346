"""`run_async` and `open_process`."""

from contextlib import AbstractAsyncContextManager
from typing import Any

from .._running.calls import add_pipes
from .._running.options import Options, takes_options
from .._running.popen import by_name
from .._running.results import CompletedProcess, result_of_run
from .child import AsyncProcess


@takes_options
async def run_async(
    *popenargs: Any,
    input: Any = None,
    capture_output: bool = False,
    timeout: float | None = None,
    check: bool = False,
    max_output: int | str | None = None,
    **keywords: Any,
) -> CompletedProcess:
    """`run` for asyncio, uvloop and trio, with the same arguments, result and errors.

    It takes every argument of `subprocess.run`. A cancellation stops the command, and propagates
    once all that it started has ended and `cleanup` has run. It needs anyio, from the extra
    `async`.

    max_output: If the captured streams together exceed this size, end the command and raise
        `LimitExceededError`. It is a number of bytes, or text such as "1M".

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup`, `max_memory` and `outcome_file`.
    """
    keywords = by_name(popenargs, keywords)
    add_pipes(keywords, input, capture_output, max_output)
    options = Options.for_run(keywords, timeout, max_output)
    async with AsyncProcess._open(options, keywords) as child:
        exchange = await child._exchange(input)
        try:
            return result_of_run(child._client, exchange, child.args, timeout, check)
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
    `spare_detached`, `cleanup`, `max_memory` and `outcome_file`.
    """
    keywords = by_name(popenargs, keywords)
    return AsyncProcess._open(Options(keywords), keywords)
