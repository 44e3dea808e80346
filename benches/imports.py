"""What an import, and a first command, add to a new interpreter."""

import functools
import subprocess
import sys

from method import PREPARED, elapsed, interleave
from table import FLOOR, OURS, Row

MODULES = {OURS: "hermes_procid", "psutil": "psutil", FLOOR: "floor"}

# The failed import makes Python list every folder on its path, which is no module's own cost.
_MEASURE = """
import os, sys, time

def resident():
    with open("/proc/self/smaps_rollup", "rb") as file:
        return int(file.read().partition(b"Rss:")[2].split()[0]) * 1024

sys.path.append(sys.argv[2])
try:
    import no_such_module
except ImportError:
    pass
size, began = resident(), time.perf_counter()
__import__(sys.argv[1])
print(time.perf_counter() - began, resident() - size)
"""


def _import(module: str, figure: int) -> float:
    argv = [sys.executable, "-I", "-c", _MEASURE, module, PREPARED / "modules"]
    return float(subprocess.check_output(argv).split()[figure])


def imports() -> list[Row]:
    seconds, size = (
        interleave(
            {who: functools.partial(_import, name, figure) for who, name in MODULES.items()}, rounds
        )
        for figure, rounds in enumerate((60, 5))
    )
    return [
        Row("Import, time", "ms", seconds, "psutil", 1 / 15),
        Row("Import, time", "ms", seconds, FLOOR),
        Row("Import, resident memory", "KiB", size, "psutil", most=1.5 * 2**20),
    ]


def script() -> list[Row]:
    probes = {}
    for who, module in {OURS: "hermes_procid", "subprocess": "subprocess"}.items():
        code = f"import {module}; {module}.run(['true'], check=True)"
        probes[who] = elapsed(subprocess.run, [sys.executable, "-I", "-c", code], check=True)
    title = "A script that imports it and runs one command"
    return [Row(title, "ms", interleave(probes, 80), "subprocess", 1.3)]
