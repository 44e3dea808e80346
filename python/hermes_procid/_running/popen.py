"""`Popen`: a `subprocess.Popen` whose command runs under a keeper."""

import contextlib
import math
import signal
import subprocess
import time
import warnings

from .. import Process, is_gone
from .._hints import TYPE_CHECKING, Any
from .._outcome import Outcome
from . import signals, start
from .client import KeeperClient
from .members import listing
from .options import Options, takes_options, time_limit
from .pipes import Exchange, Stream, close_all, open_descriptors
from .plain import BASE, Spawner, assigned_class
from .results import timeout_error
from .steps import take
from .stop import QUARTER_SECOND, stopping

_Base = subprocess.Popen[Any] if TYPE_CHECKING else BASE

# What `subprocess.Popen` also takes by position.
_POSITIONAL = (
    *("args", "bufsize", "executable", "stdin", "stdout", "stderr", "preexec_fn", "close_fds"),
    *("shell", "cwd", "env", "universal_newlines", "startupinfo", "creationflags"),
    *("restore_signals", "start_new_session", "pass_fds"),
)
# How long `poll` waits for a keeper that is about to answer.
_POLL_PATIENCE = 1.0

# The pipes of commands whose `Popen` was dropped, by the command's marker. As in `subprocess`, they
# stay open while the command runs, or it would die of SIGPIPE.
_dropped: dict[str, list[Stream]] = {}


def _close_dropped_pipes() -> None:
    for marker in list(_dropped):
        if is_gone(marker):
            close_all(_dropped.pop(marker, []))


def by_name(positional: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `subprocess.Popen`, all as keywords."""
    named = dict(zip(_POSITIONAL, positional, strict=False))
    if len(positional) > len(named):
        raise TypeError(f"Popen takes at most {len(named)} positional arguments")
    for name in named:
        if name in keywords:
            raise TypeError(f"Popen got multiple values for argument {name!r}")
    if "args" not in named and "args" not in keywords:
        raise TypeError("Popen is missing the argument 'args'")
    if "pidfile" in keywords:
        raise TypeError("pidfile is an option of contained() and the command line only")
    return named | keywords


def new_client(options: Options, *, with_front: bool = False) -> KeeperClient:
    """As in `subprocess`, each start tidies up after the objects that were dropped."""
    _close_dropped_pipes()
    return KeeperClient(options, with_front=with_front)


def is_assigned() -> bool:
    """Whoever calls us as `subprocess.Popen` may reap `pid`, which must then be our child."""
    return issubclass(assigned_class(), Popen)


def _deadline(timeout: float | None) -> float:
    limit = time_limit(timeout)
    return math.inf if limit is None else time.monotonic() + limit


@takes_options
class Popen(_Base):  # type: ignore[valid-type, misc]
    """A `subprocess.Popen` that leaves nothing behind by accident, even if this process is killed.

    It takes every argument of `subprocess.Popen`. `pid` is the command's own. It adds `process`,
    `outcome`, `members` and `stop`.

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup`, `max_memory` and `outcome_file`.
    """

    stdin: Any = None
    stdout: Any = None
    stderr: Any = None
    _client: KeeperClient
    _has_started = False
    _exchange: Exchange | None = None
    # A status that other code has assigned, as asyncio does when it has reaped the wrapper.
    _assigned_status: int | None = None
    _interrupt_patience = QUARTER_SECOND

    def __init__(self, *popenargs: Any, **keywords: Any) -> None:
        keywords = by_name(popenargs, keywords)
        self._client = client = new_client(Options(keywords), with_front=is_assigned())
        try:
            start.spawn(client, keywords, Spawner(self))
            take(start.starting(client))
            self._stand_for_command(keywords["args"])
            self._has_started = True
        except BaseException:
            if client.is_spawned:
                popen = client.child.popen
                close_all([popen.stdout, popen.stderr, popen.stdin])
                close_all([self.stdout, self.stderr, self.stdin])
            if client.may_be_running():
                take(stopping(client, "stop"))
            raise

    def _initialise_base(self, argv: list[Any], keywords: dict[str, Any]) -> None:
        super().__init__(argv, **keywords)

    def _stand_for_command(self, args: Any) -> None:
        client, popen = self._client, self._client.child.popen
        self.args = args
        self.pid = popen.pid if client.with_front else client.command().pid
        self.stdin, self.stdout, self.stderr = popen.stdin, popen.stdout, popen.stderr
        self.encoding, self.errors = vars(popen).get("encoding"), vars(popen).get("errors")
        self.pipesize = getattr(popen, "pipesize", -1)
        self.text_mode = self.universal_newlines = bool(popen.universal_newlines)
        popen.stdin = popen.stdout = popen.stderr = None

    @property
    def process(self) -> Process:
        """The command, pinned. It is there even if the command has ended."""
        return self._client.process()

    @property
    def outcome(self) -> Outcome | None:
        """How the command ended and what it left. `None` until there is a status."""
        return self._client.outcome

    @property
    def returncode(self) -> int | None:
        if self._assigned_status is not None or not self._has_started:
            return self._assigned_status
        client = self._client
        if client.outcome is None:
            return None
        # The wrapper's status is 0 also where it was lost, as it is with CHLD ignored.
        wrappers_status = client.child.status if client.with_front else None
        return wrappers_status or client.outcome.returncode

    @returncode.setter
    def returncode(self, status: int | None) -> None:
        self._assigned_status = status
        if status is None or not self._has_started:
            return
        client = self._client
        if client.outcome or client.is_inherited:
            return
        if client.with_front:
            client.child.leave(status)
        take(client.polling(), time.monotonic() + _POLL_PATIENCE)
        client.child.leave_to_reaper()
        client.settle(status)

    def _status(self, deadline: float) -> int | None:
        client = self._client
        if self.returncode is None and client.is_inherited:
            # `subprocess` says the same of a command that is no child of this process.
            self._assigned_status = 0
        if self.returncode is None and deadline > time.monotonic():
            take(client.finishing(), deadline)
        # However short the timeout, a command that has ended gives its status.
        if self.returncode is None:
            take(client.polling(), time.monotonic() + _POLL_PATIENCE)
        return self.returncode

    def _wait_after_ctrl_c(self, deadline: float) -> None:
        patience, self._interrupt_patience = self._interrupt_patience, 0
        self._status(min(deadline, time.monotonic() + patience))

    def poll(self) -> int | None:
        """Return the status, or `None` while the command, its leftovers' end or `cleanup` runs."""
        if self._client.channel.is_idle():
            return None
        return self._status(-math.inf)

    def wait(self, timeout: float | None = None) -> int:
        """Wait for the status and return it. A timeout raises `TimeoutExpired` and ends nothing."""
        deadline = _deadline(timeout)
        try:
            status = self._status(deadline)
        except KeyboardInterrupt:
            self._wait_after_ctrl_c(deadline)
            raise
        if status is None:
            raise timeout_error(self.args, timeout, None)
        return status

    def communicate(self, input: Any = None, timeout: float | None = None) -> tuple[Any, Any]:
        """Send `input`, read stdout and stderr, and wait. A timeout ends nothing.

        As in `subprocess`, it reads until EOF, so it waits for a background process that holds a
        pipe. With `leftovers="keep"` it does not.
        """
        deadline = _deadline(timeout)
        if self._exchange and input:
            raise ValueError("Cannot send input after starting communication")
        if self._client.is_inherited:
            return None, None
        exchange = self._exchange
        if not exchange:
            exchange = Exchange(self._client, [self.stdout, self.stderr])
            exchange.begin_input(self.stdin, input)
            self._exchange = exchange
        try:
            exchange.proceed(deadline)
            status = self._status(deadline) if exchange.is_done() else None
        except KeyboardInterrupt:
            self._wait_after_ctrl_c(deadline)
            raise
        if status is None:
            # As in `subprocess`, a timeout after the last EOF is that of `wait`, and has no output.
            unfinished = None if exchange.is_done() else exchange
            raise timeout_error(self.args, timeout, self.outcome, unfinished)
        self.wait()  # It returns at once. As in `subprocess`, a subclass may count on the call.
        stdout, stderr = exchange.results()
        return stdout, stderr

    def members(self) -> list[Process]:
        """The live command and all its descendants, orphans too, oldest first.

        After the command's exit, that is what was kept. It changes nothing.
        """
        members: list[Process] = []
        take(listing(self._client, members))
        return members

    def send_signal(self, sig: int | str) -> None:
        """Send the command `sig`, a number or a name. After TERM or KILL, what it leaves ends."""
        client = self._client
        if self.returncode is not None or client.is_inherited:
            return
        client.look()
        # Polling any sooner would take the status, after which what is kept is left alone.
        if client.is_over:
            self.poll()
        signals.send_signal(client, sig)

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
        if not self._client.is_inherited:
            take(stopping(self._client, "stop", grace))
        return self.wait()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        client, outputs = self._client, [self.stdout, self.stderr]
        if client.options.leftovers == "keep" and not client.is_inherited:
            unread = open_descriptors(outputs)
            status = self.poll() if unread else None
            if status is not None:
                client.discard(unread)
        close_all(outputs)
        try:
            if self.stdin:
                self.stdin.close()
        finally:
            if kind is KeyboardInterrupt:
                self._wait_after_ctrl_c(math.inf)
            else:
                self.wait()

    def __del__(self, _warn: Any = warnings.warn) -> None:
        if not self._has_started or self.returncode is not None:
            return
        client = self._client
        # While the interpreter exits, this module's names may be gone.
        with contextlib.suppress(Exception):
            if client.is_inherited:
                client.child.leave()
                return
            if client.with_front and not client.child.is_gevents:
                client.child.leave()
                super().__del__()  # `subprocess` reaps the wrapper, and warns.
                return
            client.channel.hang_up()
            client.child.leave_to_reaper()
            has_pipes = self.stdin or self.stdout or self.stderr
            if has_pipes and not is_gone(client.replies.command):
                _dropped[client.replies.command] = [self.stdin, self.stdout, self.stderr]
        _warn(f"subprocess {self.pid} is still running", ResourceWarning, source=self)
