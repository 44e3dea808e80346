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

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "performance.md"

# Imported only after the set-up, which builds the module `floor`.
BENCHMARKS = {
    "identity": "calls:identity",
    "descendants": "calls:descendants",
    "import": "imports:imports",
    "start-up": "supervisors:start_up",
    "run": "supervisors:whole_run",
    "run-async": "loops:whole_run",
    "at-once": "loops:at_once",
    "cancelled": "loops:left_after_cancellation",
    "memory": "supervisors:memory",
    "ten": "supervisors:memory_of_ten",
    "delay": "supervisors:delay",
    "idle": "supervisors:idle",
    "survivors": "supervisors:survivors",
    "processes": "calls:among_processes",
    "threads": "calls:with_threads",
    "tree": "calls:terminate_tree",
    "tags": "calls:tags",
}


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = platform.release().partition("-")[0]
    tini = subprocess.check_output(["tini", "--version"], text=True).split()[2]
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, Linux {kernel}, "
        f"CPython {platform.python_version()}, tini {tini}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--write", action="store_true", help="replace the table in the docs")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is called {unknown[0]}: choose from {', '.join(BENCHMARKS)}")
    if options.write and options.names:
        parser.error("--write takes a whole run")

    subprocess.run([ROOT / "benches" / "setup.sh", sys.executable], stdout=sys.stderr, check=True)
    sys.path.append(str(ROOT / "tests"))
    import method
    import table

    sys.path.append(str(method.PREPARED / "modules"))
    rows = []
    for name in options.names or BENCHMARKS:
        began, load = time.monotonic(), os.getloadavg()[0]
        rows += method.privately(pkgutil.resolve_name(BENCHMARKS[name]))
        print(f"{name}: {time.monotonic() - began:.0f} s, from load {load:.1f}", file=sys.stderr)

    report = f"{hardware()}\n\n{table.markdown(rows)}"
    print(report, end="")
    if options.write:
        before, _, after = re.split(r"<!-- /?figures -->\n", PAGE.read_text())
        PAGE.write_text(f"{before}<!-- figures -->\n{report}<!-- /figures -->\n{after}")


if __name__ == "__main__":
    main()
