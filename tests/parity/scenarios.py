"""The seeded generator. A scenario is JSON: how the command is started, and a list of steps.

A step is `[actor, verb, *arguments]`. The actor is a member of the command's tree (puppet.c), the
caller (callers.py) or the world outside (stage.py). A step is skipped if its actor does not exist
or is still busy, so any part of a scenario is a scenario too.
"""

import random
from signal import (
    SIGCHLD,
    SIGCONT,
    SIGHUP,
    SIGINT,
    SIGKILL,
    SIGPIPE,
    SIGQUIT,
    SIGSEGV,
    SIGSTOP,
    SIGTERM,
    SIGUSR2,
    SIGWINCH,
)

from support.target import MACOS

MEMBERS = ("command", "x", "y", "z")
# The kinds of trap and of fork, as puppet.c numbers them.
NOTE, IGNORE = -1, -2
PLAIN, DETACHED, NOHUP, DAEMON, JOB = range(5)
# The number under which the command gets a pipe besides its standard streams.
EXTRA_DESCRIPTOR = 9
FLOOD = 32 << 20

# What a scenario may set besides its steps, the chance that it does, and the values.
STREAMS = ["PIPE", "PIPE", "PIPE", "file", "os.pipe", "os.pipe", "socket", "pty", "null", "closed"]
SETTINGS = {
    "stdin": (0.7, STREAMS),
    "stdout": (0.85, STREAMS),
    "stderr": (0.75, [*STREAMS, "STDOUT", "STDOUT"]),
    "placement": (0.5, ["session", "group"]),
    "extra": (0.2, ["pass_fds", "close_fds=False"]),
    "program": (0.25, ["shell", "shell", "by PATH", "relative", "argv[0]", "odd words"]),
    "failure": (0.03, ["missing", "not executable", "no shebang", "a folder", "no cwd"]),
    "cwd": (0.4, [True]),
    "env": (0.2, [True]),
    "umask": (0.1, [0o077]),
    "text": (0.15, [True]),
    "preexec_fn": (0.25, [True]),
    "restore_signals": (0.05, [False]),
    "terminal": (0.15, [True]),
    "ignored": (0.15, [SIGHUP, SIGHUP, SIGINT, SIGTERM, SIGCHLD, SIGUSR2]),
    "blocked": (0.07, [SIGHUP, SIGINT, SIGCHLD, SIGUSR2]),
    # These concern `run` and `run_async`.
    "input": (0.6, [0, 5, 200_000]),
    "check": (0.3, [True]),
    # What is assigned to `subprocess.Popen`, and whether asyncio then uses it.
    "assigned": (0.6, ["subclass", "partial"]),
    "through_asyncio": (0.4, [True]),
    "loop": (0.4, ["trio"]),
    # So many of the command's first steps are taken as it starts, whatever the caller is doing.
    "eager": (0.3, [1, 2, 3, 5]),
}
EXIT_CODES = [0, 0, 0, 0, 1, 7, 125, 126, 127, 129, 130, 137, 143, 255]
SIZES = [5, 5, 3000, 200_000]


def generate(seed):
    rng = random.Random(seed)
    if rng.random() < 0.03:
        return _rare(rng)
    scenario = {}
    for name, (chance, values) in SETTINGS.items():
        if rng.random() < chance:
            scenario[name] = rng.choice(values)
    members, steps = ["command"], []
    if scenario.get("placement") == "group" and rng.random() < 0.5:
        steps.append(["caller", "start_neighbour"])
    for _ in range(rng.randint(0, 5)):
        steps.append(_member_step(rng, members))
    if rng.random() < 0.04:
        steps.append(
            rng.choice([["command", "raise", SIGSTOP], ["caller", "send_signal", SIGSTOP]])
        )
    for _ in range(rng.randint(1, 5)):
        steps.append(_any_step(rng, members))
    if rng.random() < 0.7:
        steps.append(_last_step(rng, "command"))
        for _ in range(rng.randint(0, 4)):
            steps.append(_any_step(rng, members))
    return scenario | {"steps": steps}


def _pick(rng, *weighted):
    weights, choices = zip(*weighted, strict=True)
    return rng.choices(choices, weights)[0]


def _any_step(rng, members):
    return _pick(rng, (4, _member_step), (4, _caller_step), (2, _outside_step))(rng, members)


def _member_step(rng, members):
    actor = rng.choice(["command", *members])
    if len(members) < len(MEMBERS) and rng.random() < 0.35:
        members.append(MEMBERS[len(members)])
        return [actor, "fork", members[-1], rng.choice([PLAIN, PLAIN, *range(5), DAEMON])]
    if actor != "command" and rng.random() < 0.1:
        return _last_step(rng, actor)
    trapped = rng.choice([SIGTERM, SIGTERM, SIGTERM, SIGINT, SIGHUP, SIGUSR2, SIGWINCH])
    order = _pick(
        rng,
        (6, ["write", rng.choice([1, 1, 2]), rng.choice(SIZES)]),
        (2, ["read", rng.choice([5, 1 << 30])]),
        (3, ["close", rng.choice([0, 1, 2, 2, EXTRA_DESCRIPTOR])]),
        (2, ["redirect", rng.choice([0, 1, 2])]),
        (6, ["trap", trapped, rng.choice([NOTE, NOTE, IGNORE, rng.choice(EXIT_CODES)])]),
        (1.5, ["chdir"]),
        (1, ["detach"]),
        (0.7, ["lead_group"]),
        (0.7, ["signal_group", rng.choice([SIGTERM, SIGUSR2, SIGWINCH])]),
        (0.3 * (actor == "command"), ["signal_parent", SIGUSR2]),
    )
    return [actor, *order]


def _last_step(rng, actor):
    if rng.random() < 0.75:
        return [actor, "exit", rng.choice(EXIT_CODES)]
    return [actor, "raise", rng.choice([SIGKILL, SIGTERM, SIGINT, SIGSEGV, SIGPIPE, SIGPIPE])]


def _caller_step(rng, members):
    sent = rng.choice([SIGINT, SIGHUP, SIGQUIT, SIGUSR2, SIGWINCH, SIGSTOP, SIGCONT])
    order = _pick(
        rng,
        (3, ["poll"]),
        (2, ["wait", rng.choice([None, 0.05])]),
        (3, ["communicate", rng.choice([None, None, 0.05]), rng.choice([0, *SIZES])]),
        (1, ["write", rng.choice(SIZES)]),
        (1.5, ["read", rng.choice(["stdout", "stderr"])]),
        (1.5, ["close", rng.choice(["stdin", "stdout", "stderr"])]),
        (2, ["terminate"]),
        (1, ["kill"]),
        (2, ["stop", rng.choice([None, 0])]),
        (2, ["send_signal", sent]),
        (1, ["killpg", rng.choice([SIGTERM, SIGINT, SIGKILL, SIGWINCH])]),
        (1, ["probe"]),
        (0.7, ["fork"]),
        (2, ["start_neighbour"]),
        (0.7, ["chdir"]),
        (0.7, ["close_own_streams"]),
        (0.5, ["leave"]),
        (0.5, ["drop"]),
        (0.7, ["exit"]),
    )
    return ["caller", *order]


def _outside_step(rng, members):
    order = _pick(
        rng,
        (2, ["feed", 5]),
        (1, ["hang_up", rng.choice(["stdin", "stdout", "stderr"])]),
        (1, ["pause"]),
        (3, ["time_out"]),
        (2, ["abort"]),
        (2, ["interrupt"]),
        (1, ["signal_callers_group", rng.choice([SIGTERM, SIGHUP, SIGKILL, SIGWINCH])]),
        (1, ["kill_caller"]),
        (1.5, ["kill_caller_and_exit", rng.choice([0, 0, 1])]),
        (1.5, ["kill_keeper"]),
        (1, ["kill_with_children"]),
    )
    return ["outside", *order]


def _rare(rng):
    """Situations that need several settings at once, or a race."""
    shared = {"preexec_fn": True} if rng.random() < 0.3 else {}
    flood = [["caller", "communicate", None, 0], ["command", "write", 1, FLOOD]]
    return shared | rng.choice(
        [
            {"stdout": "PIPE", "memory_limit": FLOOD * 7 // 4, "steps": flood},
            {"unshare_pid": not MACOS, "steps": []},
            {"interrupted_starts": 8, "steps": []},
        ]
    )


def script(scenario):
    """All the steps of a run: the start, the scenario's own, and those that let all work finish."""
    steps, eager = list(scenario["steps"]), []
    while steps and steps[0][0] == "command" and len(eager) < scenario.get("eager", 0):
        if steps[0][1].startswith("signal_"):
            break  # It would race with the caller's return from the start.
        eager.append(steps.pop(0))
    return [
        ["outside", "start", *eager],
        *steps,
        ["outside", "hang_up", "stdin"],
        ["caller", "communicate", None, 0],
        *([member, "exit", 0] for member in MEMBERS),
        ["caller", "wait", None],
    ]
