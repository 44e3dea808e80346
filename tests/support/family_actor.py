"""Grow the process tree that the arguments describe.

Each argument is one member, `PATH[=TRAIT,...]`, and `a/b` is a child of `a`. The first one is this
process. A member prints `PATH ready PID` once its traits hold and its children have been started.

    ignore   ignores TERM
    polite   prints `PATH term PID` on TERM, and exits
    note     prints that on TERM, and goes on
    heir     as `note`, and then starts a child, `PATH/heir`, which ignores TERM
    nohup    ignores HUP
    setsid   has a session of its own
    setpgid  has a process group of its own
    orphan   is forked twice, so its parent has ended
    closed   closes every descriptor above stderr
    untagged as `closed`, and calls exec without its tags; it can have no children
    thread   is started by a thread of its parent
    stop     stops itself once it is ready
    breed    keeps forking, with at most BROOD children at a time
    hop      keeps forking and exiting, each time into a new session if it has `setsid`
    nobody   becomes another user, once its children have been started
    breakaway leaves its parent's job, on Windows
    listen   exits with the status that it reads from stdin, a line at a time

Windows has `breakaway`, `orphan`, `thread` and `listen` only, and `setsid` is `setpgid` there.
No member outlives LIFETIME.
"""

import os
import select
import signal
import sys
import time

LIFETIME = 300
HOPS = 20_000
PR_SET_DUMPABLE = 4
BROOD = 8
MEMBERS = {
    path: traits.split(",") for path, _, traits in (word.partition("=") for word in sys.argv[1:])
}


def say(path, event):
    os.write(1, f"{path} {event} {os.getpid()}\n".encode())


def fork(body, *args):
    pid = os.fork()
    if pid == 0:
        try:
            body(*args)
        finally:
            os._exit(70)
    return pid


def listen():
    # In short waits, for the reason that `rest` gives.
    while os.name == "posix" and not select.select([0], [], [], 0.05)[0]:
        pass
    os._exit(int(sys.stdin.readline() or 0))


def rest():
    # Short naps: Python runs a handler only between them if the signal arrives just before one.
    for _ in range(LIFETIME * 4):
        time.sleep(0.25)
    os._exit(0)


def start(path):
    if not hasattr(os, "fork"):
        import subprocess

        branch = [
            word for word in sys.argv[1:] if f"{word}/".replace("=", "/").startswith(path + "/")
        ]
        argv = [sys.executable, "-I", "-S", __file__, *branch]
        flags = subprocess.CREATE_NEW_PROCESS_GROUP * bool({"setsid", "setpgid"} & {*MEMBERS[path]})
        flags |= subprocess.CREATE_BREAKAWAY_FROM_JOB * ("breakaway" in MEMBERS[path])
        if "orphan" in MEMBERS[path]:
            leave = "import subprocess, sys; subprocess.Popen(sys.argv[1:], stdin=0, stdout=1)"
            argv = [sys.executable, "-ISc", leave, *argv]
        # On Windows, Python cannot start while another process is blocked in a read of its stdin.
        stdin = 0 if "listen" in " ".join(branch) else subprocess.DEVNULL
        child = subprocess.Popen(argv, stdin=stdin, stdout=1, creationflags=flags)
        if "orphan" in MEMBERS[path]:
            child.wait()
    elif "orphan" in MEMBERS[path]:
        os.waitpid(fork(start_and_leave, path), 0)
    else:
        fork(live, path)


def start_and_leave(path):
    fork(live, path)


def start_from_thread(path):
    import threading

    started = threading.Event()

    def body():
        start(path)
        started.set()
        rest()

    threading.Thread(target=body, daemon=True).start()
    started.wait()


def breed():
    brood = []
    deadline = time.monotonic() + LIFETIME
    while time.monotonic() < deadline:
        if len(brood) == BROOD:
            os.kill(brood[0], signal.SIGKILL)
            os.waitpid(brood.pop(0), 0)
        brood.append(fork(time.sleep, LIFETIME))
        time.sleep(0.001)
    os._exit(0)


def hop(traits):
    for _ in range(HOPS):
        if os.fork():
            break
        if "setsid" in traits:
            os.setsid()
    os._exit(0)


def become_nobody():
    import ctypes

    os.setuid(65534)
    # The change of user has hidden this process from that user too.
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)


def drop_tags(path, traits):
    env = {name: text for name, text in os.environ.items() if "PROCID_TAG" not in name}
    os.execve(sys.executable, [sys.executable, "-IS", __file__, f"{path}={','.join(traits)}"], env)


def term_handler(path, traits):
    def handle(*_):
        say(path, "term")
        if "polite" in traits:
            os._exit(0)
        if "heir" in traits:
            MEMBERS[path + "/heir"] = ["ignore"]
            # A child begins with its parent's handler, and must not answer in its name.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            start(path + "/heir")

    if {"polite", "note", "heir"} & set(traits):
        return handle
    return signal.SIG_IGN if "ignore" in traits else signal.SIG_DFL


def live(path):
    traits = MEMBERS[path]
    if "setsid" in traits and os.name == "posix":
        os.setsid()
    if "nohup" in traits and os.name == "posix":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if "setpgid" in traits and os.name == "posix":
        os.setpgid(0, 0)
    if "closed" in traits or "untagged" in traits:
        os.closerange(3, 256)
    if "untagged" in traits:
        drop_tags(path, set(traits) - {"untagged", "setsid", "setpgid"})
    signal.signal(signal.SIGTERM, term_handler(path, traits))
    for child in [child for child in MEMBERS if child.rpartition("/")[0] == path]:
        (start_from_thread if "thread" in MEMBERS[child] else start)(child)
    if "nobody" in traits:
        become_nobody()
    say(path, "ready")
    if "stop" in traits:
        os.kill(os.getpid(), signal.SIGSTOP)
    if "breed" in traits:
        breed()
    if "hop" in traits:
        hop(traits)
    if "listen" in traits:
        listen()
    rest()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    live(next(iter(MEMBERS)))
