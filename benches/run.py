"""Measure the installed wheel beside its peers and floors. Linux only. See docs/performance.md."""

import argparse
import os
import pkgutil
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

import table

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "performance.md"

# Imported only after the set-up, which builds the module `floor`.
BENCHMARKS = {
    "run": "commands:whole_run",
    "script": "imports:script",
    "parallel": "commands:on_threads",
    "popen": "commands:popen",
    "pipes": "commands:pipes",
    "run-async": "loops:whole_run",
    "pipes-async": "loops:pipes",
    "at-once": "loops:at_once",
    "cancelled": "loops:left_after_cancellation",
    "max-memory": "limits:max_memory",
    "max-output": "limits:max_output",
    "start-up": "supervisors:start_up",
    "memory": "supervisors:memory",
    "ten": "supervisors:memory_of_ten",
    "delay": "supervisors:delay",
    "idle": "supervisors:idle",
    "survivors": "supervisors:survivors",
    "import": "imports:imports",
    "identity": "calls:identity",
    "process": "calls:process",
    "waits": "waits:waits",
    "descendants": "calls:descendants",
    "tree": "trees:terminate_tree",
    "tags": "records:tags",
    "pid-file": "records:pid_file",
    "cli": "commands:command_line",
    "processes": "calls:among_processes",
    "threads": "calls:with_threads",
}


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = platform.release().partition("-")[0]
    tini = subprocess.check_output(["tini", "--version"], text=True).split()[2]
    return (
        f"Measured on {model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"Linux {kernel}, CPython {platform.python_version()}, tini {tini}."
    )


def write(rows: list[table.Row]) -> None:
    for path in (PAGE, ROOT / "README.md"):
        text = table.with_figures(path.read_text(), rows)
        path.write_text(re.sub(r"(?m)^Measured on .*", hardware(), text))
    for row in table.missing_from(PAGE.read_text(), rows):
        print(f"Not in {PAGE.name}: {row.line()}", end="", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--write", action="store_true", help="put the figures in the manual")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is called {unknown[0]}: choose from {', '.join(BENCHMARKS)}")

    subprocess.run([ROOT / "benches" / "setup.sh", sys.executable], stdout=sys.stderr, check=True)
    sys.path.append(str(ROOT / "tests"))
    import method

    sys.path.append(str(method.PREPARED / "modules"))
    print(f"{hardware()}\n\n{table.HEAD}", end="", flush=True)
    progress = ""
    for name in options.names or BENCHMARKS:
        began, load = time.monotonic(), os.getloadavg()[0]
        rows = method.privately(pkgutil.resolve_name(BENCHMARKS[name]))
        print("".join(row.line() for row in rows), end="", flush=True)
        progress += f"\n{name}: {time.monotonic() - began:.0f} s, from load {load:.1f}"
        if options.write:
            write(rows)
    print(progress, file=sys.stderr)


if __name__ == "__main__":
    main()
