"""The caller of a scenario: the same steps through `subprocess`, and through each of our forms."""

import asyncio
import contextlib
import fcntl
import functools
import gc
import json
import logging
import os
import resource
import shlex
import signal
import subprocess
import termios
import time
import warnings

import anyio

import hermes_procid as hp
from support import libc, namespaces

from . import streams
from .scenarios import EXTRA_DESCRIPTOR

FORMS = ("run", "Popen", "assigned", "contained", "run_async", "open_process")
WRAPPERS = ("assigned", "contained")
CALLS = ("run", "run_async")
# The caller's handler of this signal raises an exception in the call, or cancels it.
ABORT = signal.SIGUSR1
SKIPPED = "skipped"
_PLAIN_POPEN = subprocess.Popen


def counterpart(form, scenario):
    if form in CALLS:
        return "subprocess.run"
    if form == "assigned" and scenario.get("through_asyncio"):
        return "asyncio"
    return "subprocess.Popen"


class Aborted(Exception):
    pass


def payload(size, is_text=False):
    text = ("abcdefg" * (size // 7 + 1))[:size]
    return text if is_text else text.encode()


class Caller:
    """What all callers do alike. A public method is a step, and its value is compared."""

    def __init__(self, scenario, form, ends, folder, times):
        self.scenario, self.form, self.ends, self.folder = scenario, form, ends, folder
        self.timeout = times.timeout
        self.options = {"grace": times.grace, "linger": times.linger}
        self.child = self.neighbour = None
        self.is_text = bool(scenario.get("text"))
        # The streams that later steps leave alone, since `subprocess` fails on them or loses data.
        self.spent = set()
        self.has_communicated = self.has_forked = False

    def _say(self, what, value):
        os.write(self._log, f"caller {what} {json.dumps(value)}\n".encode())

    def _prepare(self):
        """Become the process that the scenario describes."""
        scenario = self.scenario
        self._log = fcntl.fcntl(
            os.open("log", os.O_WRONLY | os.O_APPEND), fcntl.F_DUPFD_CLOEXEC, 300
        )
        os.setsid()
        os.chdir("home")
        libc.prctl(libc.PR_SET_NAME, b"caller")
        self._take_streams()
        logging.getLogger("hermes_procid").disabled = True
        warnings.simplefilter("ignore", ResourceWarning)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for number in (signal.SIGUSR2, signal.SIGWINCH):
            signal.signal(number, lambda number, _: self._say("signal", number))
        if "ignored" in scenario:
            signal.signal(scenario["ignored"], signal.SIG_IGN)
        if "blocked" in scenario:
            signal.pthread_sigmask(signal.SIG_BLOCK, [scenario["blocked"]])
        if "memory_limit" in scenario:
            with open("/proc/self/statm") as sizes:
                limit = int(sizes.read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (limit + scenario["memory_limit"],) * 2)
        if scenario.get("unshare_pid"):
            libc.call("unshare", namespaces.NEWPID)
        if self.form == "assigned":
            subprocess.Popen = {
                None: hp.Popen,
                "subclass": type("Subclass", (hp.Popen,), {}),
                "partial": functools.partial(hp.Popen, leftovers="auto"),
            }[scenario.get("assigned")]

    def _take_streams(self):
        null = fcntl.fcntl(os.open(os.devnull, os.O_RDWR), fcntl.F_DUPFD_CLOEXEC, 300)
        os.closerange(0, 300)
        own = [self.ends.pop(f"caller's {name}", null) for name in streams.NAMES]
        for number, fd in enumerate(own):
            os.dup2(fd, number)
        for fd in {*own, null}:
            os.close(fd)
        if self.scenario.get("terminal"):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        if "extra" in self.ends:
            os.dup2(self.ends["extra"], EXTRA_DESCRIPTOR)
            os.close(self.ends["extra"])
            self.ends["extra"] = EXTRA_DESCRIPTOR

    def _close_streams_said_to_be_closed(self):
        """An event loop exists by now, so that its descriptors do not take these numbers."""
        for number, name in enumerate(streams.NAMES):
            if self.scenario.get(name) == "closed":
                os.close(number)

    def _arguments(self):
        """The argv and the keywords for the start, in this form."""
        scenario, puppet = self.scenario, f"{self.folder}/../puppet"
        argv, keywords = [puppet, self.folder, "command"], {}
        special = {"PIPE": subprocess.PIPE, "STDOUT": subprocess.STDOUT, "null": subprocess.DEVNULL}
        for name in streams.NAMES:
            keywords[name] = self.ends.get(name, special.get(scenario.get(name)))
        for name in ("umask", "restore_signals"):
            if name in scenario:
                keywords[name] = scenario[name]
        keywords |= {
            "session": {"start_new_session": True},
            "group": {"process_group": 0},
        }.get(scenario.get("placement"), {})
        keywords |= {
            "pass_fds": {"pass_fds": [EXTRA_DESCRIPTOR]},
            "close_fds=False": {"close_fds": False},
        }.get(scenario.get("extra"), {})
        if self.is_text:
            keywords["text"] = True
        if scenario.get("cwd"):
            keywords["cwd"] = "../work"
        if scenario.get("env"):
            keywords["env"] = os.environ | {"ODD": "a=b\n\udcff", "EMPTY": ""}
        if scenario.get("preexec_fn"):
            keywords["preexec_fn"] = lambda: os.nice(1)

        program = scenario.get("program")
        # These two forms are given an argv, and nothing else that names the program.
        takes_only_argv = self.form == "contained" or isinstance(self, AsyncioCaller)
        if program == "shell":
            argv = ["/bin/sh", "-c", f"exec {shlex.join(argv)}"]
            if not takes_only_argv:
                argv, keywords["shell"] = argv[2], True
        elif program == "by PATH":
            argv[0] = "puppet"
            keywords["env"] = keywords.get("env", os.environ) | {"PATH": f"/none:{self.folder}/.."}
        elif program == "relative":
            argv[0] = "../../puppet"
        elif program == "odd words":
            argv += ["", "--", "--help", "a b\n", "\udcff", ";"]
        elif program == "argv[0]" and self.form != "contained":
            argv[0], keywords["executable"] = "-other", puppet
        if failure := scenario.get("failure"):
            argv = [puppet if failure == "no cwd" else f"{self.folder}/../{failure}"]
            keywords |= {"shell": False, "executable": None}
            if failure == "no cwd":
                keywords["cwd"] = "none"

        if self.form == "contained":
            return hp.contained(argv, **self.options), keywords
        return argv, keywords | (self.options if self.form in FORMS else {})

    def _call_arguments(self):
        argv, keywords = self._arguments()
        if keywords["stdin"] == subprocess.PIPE and "input" in self.scenario:
            keywords |= {"stdin": None, "input": payload(self.scenario["input"], self.is_text)}
        return argv, keywords | {
            "timeout": self.timeout,
            "check": self.scenario.get("check", False),
        }

    def _let_go_of_streams(self):
        for fd in set(self.ends.values()):
            os.close(fd)
        self.ends = {}

    @contextlib.contextmanager
    def _rain_of_interrupts(self):
        """Meanwhile, INT is sent to the caller's group about every millisecond."""
        before = signal.signal(signal.SIGINT, lambda *_: None)
        if (sender := os.fork()) == 0:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            for _ in range(10_000):
                os.killpg(0, signal.SIGINT)
                time.sleep(0.001)
            os._exit(0)
        try:
            yield
        finally:
            os.kill(sender, signal.SIGKILL)
            os.waitpid(sender, 0)
            signal.signal(signal.SIGINT, before)

    def _brief_arguments(self):
        """For a start in the rain, whose status depends on the moment and is not compared."""
        argv = hp.contained(["true"]) if self.form == "contained" else ["true"]
        return argv, {"preexec_fn": self._arguments()[1].get("preexec_fn")}

    def _output(self, data):
        kind = type(data).__name__
        data, has_warning = streams.without_warnings(data.encode() if kind == "str" else data)
        if has_warning:
            self._say("warned", True)
        return [kind, *streams.digest(data)]

    def _outputs(self, stdout, stderr):
        outputs = {"stdout": stdout, "stderr": stderr}
        names = [name for name in outputs if outputs[name] is not None and name not in self.spent]
        return {name: self._output(outputs[name]) for name in names}

    def _completed(self, result):
        return {"status": result.returncode} | self._outputs(result.stdout, result.stderr)

    def _raised(self, error):
        if isinstance(error, subprocess.CalledProcessError):
            return {"raised": "CalledProcessError"} | self._completed(error)
        if isinstance(error, subprocess.TimeoutExpired):
            return {"raised": "TimeoutExpired"} | self._outputs(error.stdout, error.stderr)
        if isinstance(error, BrokenPipeError | anyio.BrokenResourceError):
            return {"raised": "BrokenPipeError"}
        return {"raised": type(error).__name__, "message": str(error)}

    def _stream(self, name):
        return None if name in self.spent else getattr(self.child, name)

    def _leads_group(self):
        return "placement" in self.scenario

    # The steps that are the same with and without an event loop.

    def terminate(self):
        self.child.terminate()

    def kill(self):
        self.child.kill()

    def send_signal(self, number):
        self.child.send_signal(number)

    def killpg(self, number):
        return os.killpg(self.child.pid, number) if self._leads_group() else SKIPPED

    def probe(self):
        os.kill(self.child.pid, 0)

    def start_neighbour(self):
        """A stranger in the command's process group, as the next stage of a pipeline is."""
        if self.neighbour:
            return SKIPPED
        argv = [f"{self.folder}/../puppet", self.folder, "neighbour"]
        quiet = dict.fromkeys(streams.NAMES, subprocess.DEVNULL)
        group = self.child.pid if self.scenario.get("placement") == "group" else None
        self.neighbour = _PLAIN_POPEN(argv, process_group=group, cwd="/", **quiet)
        return None

    def fork(self):
        """A copy that holds all of the caller's descriptors, as a pool's worker does."""
        if self.has_forked:
            return SKIPPED
        self.has_forked = True
        if os.fork() == 0:
            libc.prctl(libc.PR_SET_NAME, b"twin")
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            signal.pause()
        return None

    def chdir(self):
        os.chdir("/")

    def close_own_streams(self):
        with open(os.devnull, "r+b") as null:
            for number, name in enumerate(streams.NAMES):
                if self.scenario.get(name) != "closed":
                    os.dup2(null.fileno(), number)

    def exit(self):
        os._exit(0)

    def _can_take(self, verb):
        return verb in ("start", "chdir", "close_own_streams", "exit") or self.child is not None


class BlockingCaller(Caller):
    """`subprocess.run` and `subprocess.Popen`; `run`, `Popen`, the assigned class, `contained`."""

    _is_in_step = False

    def serve(self, orders):
        self._prepare()
        self._close_streams_said_to_be_closed()
        signal.signal(ABORT, self._abort)
        while True:
            try:
                verb, *arguments = json.loads(os.read(orders, 4096))
            except KeyboardInterrupt:
                self._say("signal", signal.SIGINT)
                continue
            self._say("done", self._take(verb, arguments) if self._can_take(verb) else SKIPPED)

    def _abort(self, *_):
        if self._is_in_step:
            raise Aborted

    def _take(self, verb, arguments):
        self._is_in_step = True
        try:
            return getattr(self, verb)(*arguments)
        except (Aborted, KeyboardInterrupt) as error:
            self.spent.update(streams.NAMES)
            return {"raised": type(error).__name__}
        except Exception as error:
            return self._raised(error)
        finally:
            self._is_in_step = False

    def start(self):
        run = {"subprocess.run": subprocess.run, "run": hp.run}.get(self.form)
        popen = hp.Popen if self.form == "Popen" else subprocess.Popen
        try:
            if count := self.scenario.get("interrupted_starts"):
                argv, keywords = self._brief_arguments()
                with self._rain_of_interrupts():
                    for _ in range(count):
                        if run:
                            run(argv, **keywords)
                        else:
                            popen(argv, **keywords).wait()
            if run:
                argv, keywords = self._call_arguments()
                return self._completed(run(argv, **keywords))
            argv, keywords = self._arguments()
            self.child = popen(argv, **keywords)
            self._say("pid", self.child.pid)
            return None
        finally:
            self._let_go_of_streams()

    def poll(self):
        return {"status": self.child.poll()}

    def wait(self, timeout):
        return {"status": self.child.wait(timeout)}

    def communicate(self, timeout, size):
        if self.spent >= set(streams.NAMES):
            return SKIPPED
        has_input = size and self._stream("stdin") and not self.has_communicated
        self.has_communicated = True
        try:
            output = self.child.communicate(
                payload(size, self.is_text) if has_input else None, timeout
            )
        except subprocess.TimeoutExpired:
            if has_input:
                self.spent.update(streams.NAMES)  # Whether the rest is sent depends on the version.
            raise
        result = {"status": self.child.returncode} | self._outputs(*output)
        self.spent.update(streams.NAMES)
        return result

    def write(self, size):
        if self.has_communicated or not self._stream("stdin"):
            return SKIPPED
        data = payload(size)
        while data:  # Past the buffer, which would keep what a broken pipe has refused.
            data = data[os.write(self.child.stdin.fileno(), data) :]
        return None

    def read(self, name):
        if self.has_communicated or not self._stream(name):
            return SKIPPED
        return self._output(self._stream(name).read())[1:]

    def close(self, name):
        if self.has_communicated or not self._stream(name):
            return SKIPPED
        self._stream(name).close()
        setattr(self.child, name, None)
        self.spent.add(name)
        return None

    def stop(self, grace):
        if hasattr(self.child, "stop"):
            return {"status": self.child.stop(grace)}
        self.child.kill()
        return self.wait(None)

    def leave(self):
        self.spent.update(streams.NAMES)
        with self.child:
            pass
        return {"status": self.child.returncode}

    def drop(self):
        self.child = None
        gc.collect()


class LoopCaller(Caller):
    """What the callers with an event loop do alike."""

    def serve(self, orders):
        self._orders, self._is_in_step = orders, False
        self._prepare()
        backend = "asyncio" if isinstance(self, AsyncioCaller) else self.scenario.get("loop")
        try:
            anyio.run(self._main, backend=backend or "asyncio")
        except BaseException as error:
            if not _is_interrupt(error):
                raise
        # Ctrl+C has ended the loop, as it does in any program.
        signal.signal(ABORT, signal.SIG_IGN)
        signal.signal(signal.SIGINT, lambda number, _: self._say("signal", number))
        self._report("KeyboardInterrupt", signal.SIGINT)
        while True:
            verb, *_ = json.loads(os.read(orders, 4096))
            self._say("done", getattr(self, verb)() if self._can_take(verb) else SKIPPED)

    def _report(self, exception, number=None):
        if self._is_in_step:
            self._say("done", {"raised": exception})
        elif number:
            self._say("signal", number)
        self._is_in_step, self.child = False, None

    async def _main(self):
        self._close_streams_said_to_be_closed()
        with anyio.open_signal_receiver(ABORT) as aborts:
            while True:
                self._scope = anyio.CancelScope()
                watcher = anyio.create_task_group()
                async with watcher:
                    watcher.start_soon(self._cancel_on, aborts)
                    with self._scope:
                        async with contextlib.AsyncExitStack() as self._blocks:
                            await self._take_orders()
                    watcher.cancel_scope.cancel()
                self._report("Aborted")

    async def _cancel_on(self, aborts):
        async for _ in aborts:
            if self._is_in_step:
                self._scope.cancel()

    async def _take_orders(self):
        while True:
            await anyio.wait_readable(self._orders)
            verb, *arguments = json.loads(os.read(self._orders, 4096))
            self._is_in_step = True
            try:
                result = getattr(self, verb)(*arguments) if self._can_take(verb) else SKIPPED
                if asyncio.iscoroutine(result):
                    result = await result
            except Exception as error:
                result = self._raised(error)
            self._is_in_step = False
            self._say("done", result)

    async def start(self):
        try:
            if count := self.scenario.get("interrupted_starts"):
                with self._rain_of_interrupts():
                    for _ in range(count):
                        await self._run_briefly(*self._brief_arguments())
            return await self._start()
        finally:
            self._let_go_of_streams()

    def poll(self):
        return {"status": self.child.returncode}

    async def wait(self, timeout):
        with anyio.move_on_after(timeout):
            return {"status": await self.child.wait()}
        return {"raised": "TimeoutExpired"}

    async def communicate(self, timeout, size):
        if self.spent >= set(streams.NAMES):
            return SKIPPED
        has_input = size and self._stream("stdin") and not self.has_communicated
        self.has_communicated = True
        with anyio.move_on_after(timeout):
            output = await self.child.communicate(
                payload(size, self.is_text) if has_input else None
            )
            result = {"status": self.child.returncode} | self._outputs(*output)
            self.spent.update(streams.NAMES)
            return result
        if has_input:
            self.spent.update(streams.NAMES)
        return {"raised": "TimeoutExpired"}

    def drop(self):
        return SKIPPED

    def leave(self):
        return SKIPPED


def _is_interrupt(error):
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_interrupt, error.exceptions))
    return isinstance(error, KeyboardInterrupt)


class AnyioCaller(LoopCaller):
    """`run_async` and `open_process`."""

    async def _run_briefly(self, argv, keywords):
        await hp.run_async(argv, **keywords)

    async def _start(self):
        if self.form == "run_async":
            argv, keywords = self._call_arguments()
            return self._completed(await hp.run_async(argv, **keywords))
        argv, keywords = self._arguments()
        self.child = await self._blocks.enter_async_context(hp.open_process(argv, **keywords))
        self._say("pid", self.child.pid)
        return None

    async def write(self, size):
        if self.has_communicated or not self._stream("stdin"):
            return SKIPPED
        return await self.child.stdin.send(payload(size))

    async def read(self, name):
        if self.has_communicated or not self._stream(name):
            return SKIPPED
        return self._output(b"".join([chunk async for chunk in self._stream(name)]))[1:]

    async def close(self, name):
        if self.has_communicated or not self._stream(name):
            return SKIPPED
        await self._stream(name).aclose()
        self.spent.add(name)
        return None

    async def stop(self, grace):
        return {"status": await self.child.stop(grace)}


class AsyncioCaller(LoopCaller):
    """`asyncio.create_subprocess_exec`, with and without our class assigned."""

    def _prepare(self):
        super()._prepare()
        self.is_text = False
        # Ctrl+C would close the loop, and what becomes of a child then is up to the collector.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, lambda number, _: self._say("signal", number))

    async def _cancel_on(self, aborts):
        pass

    async def _run_briefly(self, argv, keywords):
        await (await asyncio.create_subprocess_exec(*argv, **keywords)).wait()

    async def _start(self):
        argv, keywords = self._arguments()
        self.child = await asyncio.create_subprocess_exec(*argv, **keywords)
        self._say("pid", self.child.pid)

    async def write(self, size):
        if self.has_communicated or not self._stream("stdin"):
            return SKIPPED
        self.child.stdin.write(payload(size))
        return await self.child.stdin.drain()

    async def read(self, name):
        if self.has_communicated or not self._stream(name):
            return SKIPPED
        return self._output(await self._stream(name).read())[1:]

    def close(self, name):
        if name != "stdin" or self.has_communicated or not self._stream(name):
            return SKIPPED
        self.spent.add(name)
        return self.child.stdin.close()

    async def stop(self, grace):
        self.child.kill()
        return await self.wait(None)


def make(scenario, form, ends, folder, times):
    if form == "asyncio" or (form in FORMS and counterpart(form, scenario) == "asyncio"):
        kind = AsyncioCaller
    else:
        kind = AnyioCaller if form in ("run_async", "open_process") else BlockingCaller
    return kind(scenario, form, ends, folder, times)
