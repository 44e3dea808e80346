"""`Popen`: a `subprocess.Popen` whose command runs under a keeper."""

import contextlib
import math
import signal
import subprocess
import time
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import Process, is_gone
from .._outcome import Outcome
from .keeper import Keeper
from .options import Options, takes_options, time_limit
from .pipes import Exchange, Stream
from .plain import BASE, plain_popen
from .steps import take

_Base = subprocess.Popen[Any] if TYPE_CHECKING else BASE

# What `subprocess.Popen` also takes by position.
_POSITIONAL = (
    *("args", "bufsize", "executable", "stdin", "stdout", "stderr", "preexec_fn", "close_fds"),
    *("shell", "cwd", "env", "universal_newlines", "startupinfo", "creationflags"),
    *("restore_signals", "start_new_session", "pass_fds"),
)
# As in `subprocess`: the command has had the same Ctrl+C, and gets this long to exit.
QUARTER_SECOND = 0.25
# How long `poll` waits for a keeper that is about to answer.
_POLL_PATIENCE = 1.0

# The pipes of commands whose `Popen` was dropped, by the command's marker. As in `subprocess`, they
# stay open while the command runs, or it would die of SIGPIPE.
_dropped: dict[str, list[Stream]] = {}


def by_name(positional: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `subprocess.Popen`, all as keywords."""
    named = dict(zip(_POSITIONAL, positional, strict=False))
    if len(positional) > len(named):
        raise TypeError(f"Popen takes at most {len(named)} positional arguments")
    if twice := named.keys() & keywords.keys():
        raise TypeError(f"Popen got multiple values for argument {twice.pop()!r}")
    if "args" not in named and "args" not in keywords:
        raise TypeError("Popen is missing the argument 'args'")
    if "pidfile" in keywords:
        raise TypeError("pidfile is an option of contained() and the command line only")
    return named | keywords


def start(
    options: Options, keywords: dict[str, Any], *, only_waits: bool = False, **how: Any
) -> Keeper:
    """Return once the command runs. After an exception, nothing does.

    With `only_waits`, the caller will do nothing but wait for the outcome.
    """
    for marker in list(_dropped):
        if is_gone(marker):
            close_all(_dropped.pop(marker, []))
    keeper = Keeper(options, keywords, **how)
    try:
        if only_waits:
            keeper.take_when_ready()
        take(keeper.starting())
    except BaseException:
        close_all([keeper.child.stdout, keeper.child.stderr, keeper.child.stdin])
        if keeper.child.returncode is None:
            take(keeper.stopping())
        raise
    return keeper


def close_all(streams: list[Stream]) -> None:
    for stream in filter(None, streams):
        with contextlib.suppress(OSError):
            stream.close()


def is_assigned() -> bool:
    """Whoever calls us as `subprocess.Popen` may reap `pid`, which must then be our child."""
    assigned: object = subprocess.Popen
    return isinstance(assigned, type) and issubclass(assigned, Popen)


def _deadline(timeout: float | None) -> float:
    limit = time_limit(timeout)
    return math.inf if limit is None else time.monotonic() + limit


@takes_options
class Popen(_Base):  # type: ignore[valid-type, misc]
    """A `subprocess.Popen` that leaves nothing behind by accident, even if this process is killed.

    It takes every argument of `subprocess.Popen`. `pid` is the command's own. It adds `process`,
    `outcome` and `stop`.

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup` and `outcome_file`.
    """

    _keeper: Keeper | None = None
    _exchange: Exchange | None = None
    # A status that other code has assigned, as asyncio does when it has reaped the wrapper.
    _assigned: int | None = None
    _process: tuple[bool, Process] | None = None
    _interrupt_patience = QUARTER_SECOND

    def __init__(self, *popenargs: Any, **keywords: Any) -> None:
        keywords = by_name(popenargs, keywords)
        options, with_front = Options(keywords), is_assigned()
        self._keeper = keeper = start(options, keywords, with_front=with_front, spawn=self._spawn)
        self.args, child = keywords["args"], keeper.child
        self.pid = child.pid if with_front else self.process.pid
        self.stdin, self.stdout, self.stderr = child.stdin, child.stdout, child.stderr
        child.stdin = child.stdout = child.stderr = None
        self.encoding, self.errors = vars(child).get("encoding"), vars(child).get("errors")
        self.pipesize = getattr(child, "pipesize", -1)
        self.text_mode = self.universal_newlines = bool(child.universal_newlines)

    def _spawn(self, argv: list[Any], **keywords: Any) -> "subprocess.Popen[Any]":
        """Start our child. It gets a plain `Popen` of its own, as `pid` here is the command's."""
        if (plain := plain_popen()).__module__ != "subprocess":
            return plain(argv, **keywords)
        super().__init__(argv, **keywords)
        child = object.__new__(plain)
        vars(child).update(vars(self), returncode=None)
        return child

    @property
    def _started(self) -> Keeper:
        assert self._keeper, "Popen.__init__ was not called"
        return self._keeper

    @property
    def process(self) -> Process:
        """The command, pinned. It is there even if the command has ended."""
        # It is replaced once there is a status, which lets go of its descriptor.
        has_status = self.returncode is not None
        if not self._process or self._process[0] != has_status:
            self._process = (has_status, self._started.command())
        return self._process[1]

    @property
    def outcome(self) -> Outcome | None:
        """How the command ended and what it left. `None` until there is a status."""
        return self._started.outcome

    @property
    def returncode(self) -> int | None:
        if self._assigned is None and (keeper := self._keeper) and keeper.outcome:
            is_wrapper = keeper.child.pid == self.pid
            return keeper.child.returncode if is_wrapper else keeper.outcome.returncode
        return self._assigned

    @returncode.setter
    def returncode(self, status: int | None) -> None:
        self._assigned, keeper = status, self._keeper
        if status is None or not keeper or keeper.outcome or keeper.is_inherited:
            return
        if keeper.child.pid == self.pid:
            keeper.child.returncode = status
        take(keeper.polling(), time.monotonic() + _POLL_PATIENCE)
        keeper.channel.hang_up()
        keeper.leave_to_reaper()
        keeper.settle(status)
        self._process = None

    def _status(self, deadline: float) -> int | None:
        keeper = self._started
        if self.returncode is None and keeper.is_inherited:
            # `subprocess` says the same of a command that is no child of this process.
            self._assigned = 0
        if self.returncode is None and deadline > time.monotonic():
            take(keeper.finishing(), deadline)
        # However short the timeout, a command that has ended gives its status.
        if self.returncode is None:
            take(keeper.polling(), time.monotonic() + _POLL_PATIENCE)
        if self.returncode is not None and self._process and not self._process[0]:
            self._process = None
        return self.returncode

    @contextlib.contextmanager
    def _patient_after_ctrl_c(self, deadline: float) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            patience, self._interrupt_patience = self._interrupt_patience, 0
            self._status(min(deadline, time.monotonic() + patience))
            raise

    def poll(self) -> int | None:
        """Return the status, or `None` while the command, its leftovers' end or `cleanup` runs."""
        return self._status(-math.inf)

    def wait(self, timeout: float | None = None) -> int:
        """Wait for the status and return it. A timeout raises `TimeoutExpired` and ends nothing."""
        deadline = _deadline(timeout)
        with self._patient_after_ctrl_c(deadline):
            status = self._status(deadline)
        if status is None:
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        return status

    def communicate(self, input: Any = None, timeout: float | None = None) -> tuple[Any, Any]:
        """Send `input`, read stdout and stderr, and wait. A timeout ends nothing.

        Unlike that of `subprocess`, it does not hang on an idle leftover that holds a pipe.
        """
        deadline, keeper = _deadline(timeout), self._started
        if self._exchange and input:
            raise ValueError("Cannot send input after starting communication")
        if keeper.is_inherited:
            return None, None
        if not self._exchange:
            self._exchange = Exchange(keeper, self.stdin, [self.stdout, self.stderr], input)
        with self._patient_after_ctrl_c(deadline):
            is_done = self._exchange.proceed(deadline) and self._status(deadline) is not None
        if not is_done:
            raise subprocess.TimeoutExpired(self.args, timeout or 0, *self._exchange.so_far())
        self.wait()  # It returns at once. As in `subprocess`, a subclass may count on the call.
        stdout, stderr = self._exchange.results()
        return stdout, stderr

    def send_signal(self, sig: int | str) -> None:
        """Send the command `sig`, a number or a name. After TERM or KILL, what it leaves ends."""
        keeper = self._started
        if self.returncode is None and not keeper.is_inherited:
            keeper.look()
            # Polling any sooner would take the status, after which what is kept is left alone.
            if not keeper.replies.is_over or self.poll() is None:
                keeper.send_signal(sig)

    def terminate(self) -> None:
        """Send TERM to the command. What it leaves is ended when it exits."""
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        """Send KILL to the command. What it leaves gets TERM, the grace and KILL."""
        self.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))

    def stop(self, grace: float | None = None) -> int:
        """End the command and all that it has started, daemons too, and return its status.

        The command gets its stop signal, the grace and KILL. What it leaves then gets TERM, the
        grace and KILL. After the command's exit, this ends what was kept.

        grace: Seconds before each KILL, in place of those that the command was started with.
        """
        if not self._started.is_inherited:
            take(self._started.stopping(grace))
        return self.wait()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        keeper = self._started
        outputs = [stream for stream in (self.stdout, self.stderr) if stream and not stream.closed]
        is_keeping = keeper.options.leftovers == "keep" and not keeper.is_inherited
        if outputs and is_keeping and self.poll() is not None:
            keeper.discard([stream.fileno() for stream in outputs])
        for stream in outputs:
            stream.close()
        if self._exchange:
            self._exchange.reading.close()
        try:
            if self.stdin:
                self.stdin.close()
        finally:
            if kind is KeyboardInterrupt:
                self._status(time.monotonic() + self._interrupt_patience)
            else:
                self.wait()

    def __del__(self, _warn: Any = warnings.warn) -> None:
        keeper = self._keeper
        if not keeper or self.returncode is not None:
            return
        # While the interpreter exits, this module's names may be gone.
        with contextlib.suppress(Exception):
            if keeper.is_inherited:
                keeper.child.returncode = 0
                return
            if keeper.child.pid == self.pid and type(keeper.child).__module__ == "subprocess":
                keeper.child.returncode = 0  # The wrapper is left to `subprocess`, which reaps it.
                return super().__del__()  # type: ignore[no-any-return]
            keeper.channel.hang_up()
            keeper.leave_to_reaper()
            if self.stdin or self.stdout or self.stderr:
                _dropped[keeper.replies.command] = [self.stdin, self.stdout, self.stderr]
        _warn(f"subprocess {self.pid} is still running", ResourceWarning, source=self)
