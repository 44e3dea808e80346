"""Compare our forms with `subprocess`: PYTHONPATH=tests python -m parity COUNT"""

import argparse
import json
import random
import signal
import sys
import time
from collections import Counter

from support import libc

from . import callers, excuses, scenarios, search


def parse():
    parser = argparse.ArgumentParser(prog="python -m parity", description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many scenarios")
    parser.add_argument("--first", type=int, default=random.getrandbits(40), help="the first seed")
    parser.add_argument("--scenario", type=json.loads, help="this JSON, in place of seeds")
    parser.add_argument("--form", action="append", choices=callers.FORMS, help="only this form")
    parser.add_argument("--side-by-side", type=int, default=16, help="scenarios at a time")
    parser.add_argument("--minutes", type=float, help="stop after this time")
    parser.add_argument("--no-shrink", action="store_true", help="report faults as they are found")
    return parser.parse_args()


def report(tally):
    print(f"{'Excuse':20}{'used':>8}{'lost work':>11}")
    for name in excuses.ALL:
        print(f"{name:20}{tally['excused', name]:8}{tally['lost work', name]:11}")
    for label, count in tally.items():
        if isinstance(label, str):
            print(f"{count:,} {label}")


def main():
    options = parse()
    # Under `nohup`, `&` or make, every caller would inherit ignored signals.
    for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_DFL)
    libc.stop_ignoring_reserved_signals()
    if refusal := search.why_no_namespaces():
        sys.exit(f"private namespaces are not available: {refusal}")
    if options.scenario:
        chosen = [("the scenario", options.scenario)]
    else:
        seeds = range(options.first, options.first + options.count)
        print(f"seeds from {options.first}", flush=True)
        chosen = ((f"seed {seed}", scenarios.generate(seed)) for seed in seeds)
    tally, began = Counter(), time.monotonic()
    for result in search.search(
        chosen,
        side_by_side=min(options.side_by_side, options.count),
        forms=options.form or callers.FORMS,
        shrinks=not options.no_shrink,
    ):
        tally += result.tally
        for form, (scenario, fault) in result.faults.items():
            tally["differences without an excuse"] += 1
            print(f"{result.label}, {form}: {json.dumps(scenario)}\n    {json.dumps(fault)}")
        for name in set(excuses.ALL) - set(excuses.MAY_LOSE_WORK):
            if result.tally["lost work", name]:
                tally["losses of work without an ending"] += 1
                print(f"{result.label}: work was lost after {name!r}")
        sys.stdout.flush()
        if options.minutes and time.monotonic() > began + 60 * options.minutes:
            break
    report(tally)
    return int(
        tally["differences without an excuse"] + tally["losses of work without an ending"] > 0
    )


sys.exit(main())
