"""Whom the manual says that a step ends, worked out from the trace of plain `subprocess`."""

from signal import SIGHUP, SIGINT, SIGPIPE, SIGTERM
from typing import NamedTuple

from support.target import MACOS

from . import excuses
from .callers import CALLS, WRAPPERS
from .scenarios import MEMBERS

LAUNCHERS_TIME = 2


class Ending(NamedTuple):
    excuse: str
    # The members that must end, and those that may. Every other must live on undisturbed.
    must: set
    may: set


def members(look):
    return {name for name in look["members"] if name in MEMBERS} if look else set()


def results(look):
    return [each for each in look["seen"].get("caller done", []) if isinstance(each, dict)]


class Forecast:
    """Follows a plain trace step by step."""

    def __init__(self, scenario, form):
        self.scenario, self.form = scenario, form
        self.before = None
        self.session, self.has_moved = None, False
        # The command's exit code, or None after a death by a signal.
        self.code = None
        self.has_status = self.has_child = False
        # Whether TERM or KILL was sent through us, and which signals may have reached a wrapper.
        self.was_terminated, self.wrapper_got = False, set()

    def ending(self, step, plain, ours):
        """What must have ended after `step`, beyond what has under `subprocess`."""
        self._note_request(step, plain)
        ending = self._ending(step, plain, ours)
        statuses = [result.get("status") for result in results(plain)]
        self.has_status |= any(status is not None for status in statuses)
        self.has_child = (self.has_child or plain["child"]) and not self._cuts_short(step, plain)
        self.before = plain
        return ending

    def _was_done(self, plain):
        return plain["seen"].get("caller done") != ["skipped"]

    def _note_request(self, step, plain):
        _, verb, *arguments = step
        if verb in ("terminate", "kill", "stop") and self._was_done(plain):
            self.was_terminated = True
        if verb in ("send_signal", "killpg", "signal_group", "signal_callers_group"):
            self.wrapper_got.add(arguments[0])
        if verb == "hang_up" and self.scenario.get("terminal"):
            self.wrapper_got.add(SIGHUP)
        if command := plain["members"].get("command"):
            self.has_moved |= self.session not in (None, command["session"])
            self.session = command["session"]
        if codes := plain["seen"].get("command exit"):
            self.code = codes[0]

    def _cuts_short(self, step, plain):
        if step[1] == "stop":
            has_stop = self.form != "contained" and not self._is_through_asyncio()
            return has_stop and self._was_done(plain)
        raised = {result.get("raised") for result in results(plain)}
        if self.form in CALLS:
            return bool(raised & {"TimeoutExpired", "Aborted", "KeyboardInterrupt"})
        if self.form == "open_process" and self.has_child:
            is_interrupted = SIGINT in plain["seen"].get("caller signal", [])
            return is_interrupted or bool(raised & {"Aborted", "KeyboardInterrupt"})
        return False

    def _is_through_asyncio(self):
        return self.form == "assigned" and self.scenario.get("through_asyncio")

    def _daemons(self, plain):
        """Those that are daemons for sure, and those that may be."""
        facts = plain["members"]
        has_own_session = self.scenario.get("placement") == "session"
        session = self.session or (None if has_own_session else plain["caller"])
        caller_ignores_hup = self.scenario.get("ignored") == SIGHUP

        def is_daemon(name):
            if name not in facts:
                return False
            member = facts[name]
            # The command's session may be one that was never seen, but a member leads no other.
            leaders = {each["pid"] for other, each in facts.items() if other != "command"}
            has_left = member["session"] != session if session else member["session"] in leaders
            is_nohup = member["ignores_hup"] and not caller_ignores_hup
            return has_left or is_nohup or is_daemon(member["parent"])

        if self.has_moved or (self.session is None and "eager" in self.scenario):
            return set(), members(plain)
        return set(filter(is_daemon, members(plain))), set()

    def _sparing_daemons(self, excuse, plain):
        daemons, doubtful = self._daemons(plain)
        return Ending(excuse, members(plain) - daemons - doubtful, doubtful)

    def _ending(self, step, plain, ours):
        verb, seen, left = step[1], plain["seen"], members(plain)
        is_starting = self.before is None
        was_running = is_starting or "command" in members(self.before)
        has_just_ended = was_running and "command" not in left
        has_just_exited = has_just_ended and "command exit" in seen
        has_lost_owner = not seen["caller lives"] and self.before["seen"]["caller lives"]
        is_wrapper = self.form in WRAPPERS

        if verb == "kill_keeper" or (verb == "kill_with_children" and is_wrapper):
            if is_wrapper and verb == "kill_keeper" and seen.get("command is") != "stopped":
                return Ending(excuses.KILLED_KEEPER, left, set())
            # On macOS the command runs on until its `Popen` next looks.
            return Ending(excuses.KILLED_KEEPER, set() if MACOS else {"command"}, set(MEMBERS))
        if self._cuts_short(step, plain):
            if verb == "stop" or (was_running and not has_just_exited):
                return Ending(excuses.CUT_SHORT, left, set())
            ending = self._sparing_daemons(excuses.CUT_SHORT, plain)
            if has_just_exited:
                # The command exited on the same Ctrl+C, before or after the caller had acted on it.
                return ending._replace(may=left)
            return ending
        if (
            has_just_ended
            and not has_just_exited
            and SIGPIPE not in seen.get("command dies_of", [])
        ):
            return Ending(
                excuses.TERMINATED if self.was_terminated else excuses.FATAL_SIGNAL, left, set()
            )
        if has_lost_owner:
            if "command" in left:
                return Ending(excuses.OWNERS_DEATH, left, set())
            if not has_just_ended:
                return self._sparing_daemons(excuses.OWNERS_DEATH, plain)
            ending = self._after_exit_with_owner(plain, ours)
            is_waited_for = self.form in (*CALLS, *WRAPPERS) or self.before["is_caller_busy"]
            if is_waited_for and "command signal" in seen:
                # One signal has reached both, and the status may be sent before the owner dies.
                return self._sparing_daemons(excuses.OWNERS_DEATH, plain)._replace(may=left)
            return ending
        if has_just_ended and self.was_terminated:
            return Ending(excuses.TERMINATED, left, set())
        if has_just_ended and is_wrapper:
            if self.code == 130:
                return Ending(excuses.TERMINATED, left, set())
            if SIGTERM in self.wrapper_got or (self.code == 129 and SIGHUP in self.wrapper_got):
                return Ending(excuses.TERMINATED, set(), left)
        is_late_request = verb in ("terminate", "kill")
        if is_late_request and not was_running and self._was_done(plain) and not self.has_status:
            # A wrapper has exited by now, and a loop may have taken the status by itself.
            is_sure = self.form == "Popen"
            return Ending(excuses.TERMINATED, left if is_sure else set(), left)
        return None

    def _after_exit_with_owner(self, plain, ours):
        everything = Ending(excuses.OWNERS_DEATH, members(plain), set())
        stdin = self.scenario.get("stdin")
        if self.form in WRAPPERS:
            # The assigned class knows that `stdin=` was `None`, and `contained` cannot.
            is_inherited = stdin is None and self.form == "contained"
            is_inherited_pipe = is_inherited and not self.scenario.get("terminal")
            could_be_server = is_inherited_pipe or stdin in ("PIPE", "os.pipe", "socket")
        else:
            could_be_server = stdin not in (None, "closed", "null", "file")
        youngest, oldest = ours["age"]
        if self.code != 0 or could_be_server or youngest > LAUNCHERS_TIME:
            return everything
        launcher = self._sparing_daemons(excuses.OWNERS_DEATH, plain)
        is_sure = oldest < LAUNCHERS_TIME and not self.was_terminated and not self.wrapper_got
        return launcher if is_sure else launcher._replace(may=members(plain))
