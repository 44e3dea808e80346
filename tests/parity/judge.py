"""Holds the trace of one of our forms against that of `subprocess`, step by step.

A difference needs an excuse that foresees it. After one that changes what happens next, the traces
cannot be compared any more, and only the end of the run is checked.
"""

from signal import SIGCHLD, SIGINT, SIGQUIT, SIGSEGV, SIGSTOP, SIGTERM
from typing import NamedTuple

from support.target import MACOS

from . import excuses
from .callers import WRAPPERS
from .endings import Forecast, members, results
from .scenarios import MEMBERS, script

# `open_process` has nothing that does what these do to a `Popen`.
_ONLY_OF_POPEN = ("drop", "leave")


class Verdict(NamedTuple):
    # What has no excuse, as `{"step": ..., what: [under subprocess, ours]}`.
    fault: dict | None
    excuses: list
    # The excuse after which a member did not finish that does under `subprocess`.
    lost_work_by: str | None = None


def seen_in(trace):
    return [look and look["seen"] for look in trace]


def _finished(trace):
    keys = {key for seen in seen_in(trace) if seen for key in seen}
    return {name for name in MEMBERS if f"{name} exit" in keys}


def _differences(plain, ours):
    keys = sorted(plain.keys() | ours.keys())
    return {key: [plain.get(key), ours.get(key)] for key in keys if plain.get(key) != ours.get(key)}


def judge(scenario, form, plain_trace, our_trace):
    used, turning_point, was_interrupted = set(), None, False
    forecast = Forecast(scenario, form)
    for step, plain, ours in zip([*script(scenario), None], plain_trace, our_trace, strict=True):
        if (plain is None) != (ours is None):
            return Verdict({"step": step, "was taken": [bool(plain), bool(ours)]}, sorted(used))
        if plain is None:
            continue
        if step is None or (form == "open_process" and step[1] in _ONLY_OF_POPEN):
            break
        differences = _differences(plain["seen"], ours["seen"])
        if ours["has_warning"]:
            used.add(excuses.WARNINGS)
        raised = {result.get("raised") for result in results(plain)}
        was_interrupted |= bool(raised & {"KeyboardInterrupt", "Aborted"})
        _drop_what_has_no_counterpart(differences, scenario, form, step, plain, ours)
        if was_interrupted and _has_lost_status(form, plain, ours):
            differences.pop("caller done", None)
        used |= _excuse_passing(differences, scenario, form, step, plain, ours)
        before = forecast.before
        ending = forecast.ending(step, plain, ours)
        turning_point = _turning_point(differences, scenario, form, step, before, plain, ours)
        if ending and not turning_point:
            if broken := _broken_promises(ending, step, plain, ours):
                return Verdict({"step": step, "ending": ending.excuse} | broken, sorted(used))
            is_cut_short = ending.excuse in (excuses.CUT_SHORT, excuses.KILLED_KEEPER)
            has_ended_any = plain["members"].keys() != ours["members"].keys()
            # An exception has closed the block of `open_process`, and a `Popen` is still there.
            is_over = is_cut_short and (form == "open_process" or step[1].startswith("kill_"))
            if has_ended_any or is_over or (is_cut_short and differences):
                turning_point = ending.excuse
        if turning_point:
            used.add(turning_point)
            break
        if differences:
            return Verdict({"step": step} | differences, sorted(used))

    if turning_point == excuses.WRAPPERS_STATUS:
        statuses = _statuses(our_trace)
        expected = {0} if scenario["failure"] == "no shebang" else {126, 127}
        if not statuses <= expected and scenario.get("ignored") != SIGCHLD:
            return Verdict({"step": "the end", "statuses": sorted(statuses)}, sorted(used))
    if fault := _bad_end(plain_trace, our_trace):
        return Verdict({"step": "the end"} | fault, sorted(used))
    if not turning_point or _finished(plain_trace) <= _finished(our_trace):
        return Verdict(None, sorted(used))
    if turning_point == excuses.WRAPPERS_SIGNALS and "command" not in _finished(our_trace):
        # A command that STOP has missed runs on, and can meet a signal that ends it.
        turning_point = excuses.FATAL_SIGNAL
    elif turning_point not in excuses.MAY_LOSE_WORK:
        turning_point = _first_ending(scenario, form, plain_trace) or turning_point
    return Verdict(None, sorted({*used, turning_point}), turning_point)


def _first_ending(scenario, form, plain_trace):
    """The excuse of the first step that ends something which `subprocess` leaves running."""
    forecast = Forecast(scenario, form)
    for step, plain in zip(script(scenario), plain_trace, strict=False):
        ending = plain and forecast.ending(step, plain, plain)
        if ending and ending.must | ending.may:
            return ending.excuse
    return None


def _drop_what_has_no_counterpart(differences, scenario, form, step, plain, ours):
    if form == "contained" and scenario.get("program") == "argv[0]":
        differences.pop("view: cmdline", None)  # An argv alone cannot ask for this.
    is_hung_up = step[1] == "hang_up" or not plain["seen"]["caller lives"]
    if is_hung_up and scenario.get("terminal"):
        # The terminal's HUP races with whatever else the step has set off in those that it ends.
        for name in set(MEMBERS) - members(plain):
            differences.pop(f"{name} done", None)
            differences.pop(f"{name} signal", None)
    raised = [result.get("raised") for result in (*results(plain), *results(ours))]
    if form == "open_process" and raised == ["TimeoutExpired"] * 2:
        differences.pop("caller done", None)  # A cancellation carries no output.


def _has_lost_status(form, plain, ours):
    """An exception just after its `waitpid` makes `subprocess` lose the status, and say 0."""
    through_subprocess = [*results(plain), *(results(ours) if form == "contained" else [])]
    says_zero = any(result.get("status") == 0 for result in through_subprocess)
    return says_zero and _without_status(plain) == _without_status(ours)


def _has_missed_eof_of_stderr(plain, ours):
    """The outputs on the `TimeoutExpired` of `communicate` depend on which pipes have ended."""
    both = [*results(plain), *results(ours)]
    if [result.get("raised") for result in both] != ["TimeoutExpired"] * 2:
        return False
    after_all_eofs = {"raised": "TimeoutExpired"}
    return both[0] in (after_all_eofs, both[1] | {"stderr": ["bytes", 0, 0]})


def _excuse_passing(differences, scenario, form, step, plain, ours):
    """Take out the differences that change nothing afterwards, and return their excuses."""
    used = set()

    def excuse(name, *keys):
        for key in differences.keys() & set(keys):
            del differences[key]
            used.add(name)

    if form in WRAPPERS:
        excuse(excuses.WRAPPERS_PID, ".pid is the command's")
        if scenario.get("placement") == "group":
            excuse(excuses.WRAPPERS_PID, "view: leads its group")
        if scenario.get("stderr") == "PIPE" and _has_missed_eof_of_stderr(plain, ours):
            excuse(excuses.HELD_STDERR, "caller done")
    if step[1] == "signal_parent":
        excuse(excuses.PARENT, "caller signal")
    # With CHLD ignored, `subprocess` cannot learn the status, and says 0.
    has_no_status = scenario.get("ignored") == SIGCHLD and form != "contained"
    if has_no_status and results(plain) and _without_status(plain) == _without_status(ours):
        excuse(excuses.PARENT, "caller done")
    is_not_found = [each.get("raised") for each in results(ours)] == ["ProcessLookupError"]
    if is_not_found and "command" not in members(plain) and step[1] in ("probe", "killpg"):
        excuse(excuses.ZOMBIE, "caller done")
    if _may_hold_stderr(scenario, form, ours):
        excuse(excuses.HELD_STDERR, *(f"{name} is held" for name in _stderr_names(scenario)))
    if MACOS:
        marks = [key for key in differences if key.startswith("view: variable HERMES_PROCID")]
        excuse(excuses.OTHER_SYSTEMS, "view: descriptor 200", *marks)
        # The wrapper would file a second crash report if it died of these signals too.
        statuses = [result.get("status") for result in (*results(plain), *results(ours))]
        is_crash = statuses in ([-number, 128 + number] for number in (SIGQUIT, SIGSEGV))
        if form in WRAPPERS and is_crash and _without_status(plain) == _without_status(ours):
            excuse(excuses.OTHER_SYSTEMS, "caller done")
    return used


def _without_status(look):
    def plainly(result):
        is_of_status = result.get("raised") == "CalledProcessError"
        dropped = ("status", "raised") if is_of_status else ("status",)
        return {key: value for key, value in result.items() if key not in dropped}

    return [plainly(result) for result in results(look)]


def _stderr_names(scenario):
    """The names of the stream that is the command's stderr."""
    name = "stdout" if scenario.get("stderr") == "STDOUT" else "stderr"
    if name not in scenario:
        names = ("stdin", "stdout", "stderr") if scenario.get("terminal") else (name,)
        return [f"caller's {each}" for each in names]
    if scenario[name] == "pty":
        return [each for each in ("stdin", "stdout", "stderr") if scenario.get(each) == "pty"]
    return [name]


def _may_hold_stderr(scenario, form, ours):
    if form in WRAPPERS and "command" in members(ours):
        return True
    is_inherited = "stderr" not in scenario
    is_pipe = not scenario.get("terminal")
    return is_inherited and bool(members(ours)) and ("command" in members(ours) or not is_pipe)


def _turning_point(differences, scenario, form, step, before, plain, ours):
    """The excuse, other than an ending, for a difference after which the runs part."""
    verb = step[1]
    if scenario.get("unshare_pid"):
        is_refused = not members(ours) and "OSError" in [e.get("raised") for e in results(ours)]
        if is_refused or form in WRAPPERS:
            return excuses.PID_NAMESPACE
    # The group that was asked for has the wrapper's PID, so the command is free to leave it.
    moves = [each[:2] for each in (step[2:] if verb == "start" else [step])]
    has_moved = ["command", "detach"] in moves or ["command", "lead_group"] in moves
    if has_moved and form in WRAPPERS and scenario.get("placement") == "group":
        return excuses.WRAPPERS_PID
    if not differences:
        return None
    was_stopped = before and before["seen"].get("command is") == "stopped"
    if verb == "terminate" and was_stopped:
        return excuses.STOPPED_COMMAND
    if was_stopped and not ours["seen"]["caller lives"] and "command" not in members(ours):
        # Without us, the kernel sends HUP to a stopped group that has lost its parent.
        return excuses.OWNERS_DEATH
    # The keeper has left the session, so a group that the command makes later is orphaned.
    has_own_group = ["command", "lead_group"] in scenario["steps"] and "placement" not in scenario
    if has_own_group and differences.get("command is") == ["stopped", "alive"]:
        return excuses.PARENT
    has_ended = "command" not in members(plain)
    if verb == "start_neighbour" and has_ended and "neighbour" not in ours["members"]:
        return excuses.ZOMBIE
    if form not in WRAPPERS:
        return None
    if form == "contained" and "failure" in scenario and not members(ours):
        return excuses.WRAPPERS_STATUS
    is_waiting_for_eof = ours["is_caller_busy"] and not plain["is_caller_busy"]
    if is_waiting_for_eof and not has_ended and differences.keys() == {"caller done"}:
        is_piped = [scenario.get(name) for name in _stderr_names(scenario)] == ["PIPE"]
        if is_piped and not any("status" in result for result in results(plain)):
            return excuses.HELD_STDERR
    if verb in ("send_signal", "killpg"):
        placement, is_for_group = scenario.get("placement"), step[2] in (SIGINT, SIGQUIT)
        reaches_more = verb == "send_signal" and placement and is_for_group
        is_passed_to_group = is_for_group and before and "command" in members(before)
        reaches_fewer = verb == "killpg" and placement == "session" and not is_passed_to_group
        if step[2] == SIGSTOP or reaches_more or reaches_fewer:
            return excuses.WRAPPERS_SIGNALS
    return None


def _broken_promises(ending, step, plain, ours):
    broken = {}
    ended = members(plain) - members(ours)
    has_ended_anyway = set(MEMBERS) - members(plain) - ending.may
    if survivors := (ending.must | has_ended_anyway) & members(ours):
        broken["must have ended"] = sorted(survivors)
    if victims := ended - ending.must - ending.may:
        broken["must live"] = sorted(victims)
    differences = _differences(plain["seen"], ours["seen"])
    bystanders = {"neighbour", "caller", *(members(plain) - ending.must - ending.may)}
    if MACOS and not plain["seen"]["caller lives"]:
        bystanders.remove("neighbour")  # An orphan in the command's group counts as its descendant.
    for name in bystanders:
        for key in differences.keys() & {f"{name} is", f"{name} lives", f"{name} signal"}:
            broken[key] = differences[key]
    has_grace = ending.excuse != excuses.KILLED_KEEPER and step[1:] != ["stop", 0]
    for name in ended - {"command"} if has_grace else ():
        terms = [look["seen"].get(f"{name} signal", []).count(SIGTERM) for look in (plain, ours)]
        # Ours merges with a TERM of the step's own that is still pending.
        expected = (terms[0] + 1, max(terms[0], 1))
        if plain["members"][name]["hears_term"] and terms[1] not in expected:
            broken[f"TERMs to {name}"] = terms
    # What has escaped a killed keeper may hold the caller's pipes.
    has_escaped = bool(members(ours) - members(plain))
    if ours["is_caller_busy"] and not plain["is_caller_busy"] and not has_escaped:
        broken["the caller is still waiting"] = [False, True]
    return broken


def _bad_end(plain_trace, our_trace):
    """The stage has killed the tree by now."""
    plain, ours = plain_trace[-1], our_trace[-1]
    fault = {}
    for seen in filter(None, seen_in(our_trace)):
        if "caller crashed" in seen:
            fault["caller crashed"] = seen["caller crashed"]
    if ours["is_caller_busy"] and not plain["is_caller_busy"]:
        fault["the caller hangs"] = [False, True]
    # Until the caller takes the status, the keeper holds it.
    is_over = _statuses(our_trace) or not ours["seen"]["caller lives"]
    left = [name for name, state in ours["others"] if state != "Z"]
    if is_over and left:
        fault["processes of ours are left"] = left
    return fault


def _statuses(trace):
    found = {result.get("status") for look in trace if look for result in results(look)}
    return found - {None}
