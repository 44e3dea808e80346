"""Show psutil's answer beside ours, on real processes, for a clock step and for a reused PID.

Both faults are staged in private Linux namespaces, so the machine is not touched. Where those
cannot be made, the demo says so and shows what it can without them.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

import hermes_procid
from hermes_procid.testing import sleeping_process

REUSES = 200

# A record is read back by a new interpreter, as after a restart.
READER = "import psutil, sys; print(psutil.Process(int(sys.argv[1])).create_time())"


def main() -> int:
    if sys.argv[1:] == ["--inside"] and os.getpid() == 1:
        clock_step()
        reused_pid()
        return 0
    unshare = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if sys.platform == "linux" and os.geteuid() != 0:
        unshare.append("--map-root-user")
    try:
        subprocess.run([*unshare, "true"], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"Cannot make a private namespace: {getattr(error, 'stderr', None) or error}".strip())
        print("So the clock is not stepped and no PID is reused. Here is what needs neither.")
        without_namespaces()
        return 0
    return subprocess.call([*unshare, sys.executable, __file__, "--inside"])


def clock_step() -> None:
    heading("The clock is stepped while a process runs. Is it still the same process?")
    stat = Path("/proc/stat").read_text()
    with sleeping_process() as child:
        marker = hermes_procid.process_marker(child.pid)
        created = psutil.Process(child.pid).create_time()
        for step in (0, +1, +4, -3600):
            # A step of the clock reaches psutil as a new boot time in /proc/stat.
            btime = int(psutil.boot_time()) + step
            with tempfile.NamedTemporaryFile("w") as fake:
                fake.write(re.sub(r"(?m)^btime \d+", f"btime {btime}", stat))
                fake.flush()
                subprocess.run(["mount", "--bind", fake.name, "/proc/stat"], check=True)
                now = float(subprocess.check_output([sys.executable, "-c", READER, str(child.pid)]))
                ours = verdict(child.pid, marker)
                subprocess.run(["umount", "/proc/stat"], check=True)
            row(f"step of {step:+} s", f"{now:.2f}: {'same' if now == created else 'WRONG'}", ours)


def reused_pid() -> None:
    heading(f"A process dies and a stranger gets its PID, {REUSES} times. Who is fooled?")
    fooled = {"psutil": 0, "ours": 0}
    child = subprocess.Popen(["sleep", "600"])
    pid = child.pid
    for _ in range(REUSES):
        created = psutil.Process(pid).create_time()
        marker = hermes_procid.process_marker(pid)
        child.kill()
        child.wait()
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
        child = subprocess.Popen(["sleep", "600"])
        fooled["psutil"] += psutil.Process(pid).create_time() == created
        fooled["ours"] += hermes_procid.is_same_process(pid, marker)
    row("taken for the same", *(f"{count} times" for count in fooled.values()))
    row("the last stranger", "", verdict(pid, marker))
    child.kill()
    child.wait()


def without_namespaces() -> None:
    heading("A process is killed, and its parent is slow to reap it. Is it still running?")
    with sleeping_process() as child, hermes_procid.Process(child.pid) as pinned:
        theirs = psutil.Process(child.pid)

        def show(moment: str) -> None:
            row(moment, f"is_running(): {theirs.is_running()}", verdict(child.pid, pinned.marker))

        show("running")
        child.kill()
        pinned.wait_gone()
        show("killed, not reaped")
        child.wait()
        show("reaped")


def verdict(pid: int, marker: str) -> str:
    answer = hermes_procid.check(pid, marker)
    return f"{'alive' if answer.alive else 'gone' if answer.gone else 'unknown'} ({answer.reason})"


def heading(question: str) -> None:
    print(f"\n{question}\n")
    row("", f"psutil {psutil.__version__}", "hermes_procid")


def row(case: str, theirs: str, ours: str) -> None:
    print(f"  {case:<22}{theirs:<26}{ours}")


if __name__ == "__main__":
    sys.exit(main())
