"""Two ways to end a tree. Each gives the report's three lists, sorted."""

import subprocess

from hermes_procid import Process, _executable, process_marker


def by_python(pid, grace, stop_signal=None, spare=()):
    spare = (Process(each) for each in spare)
    report = Process(pid).terminate_tree(grace, stop_signal=stop_signal, spare=spare)
    return sorted(report.terminated), sorted(report.killed), sorted(report.survivors)


def by_command_line(pid, grace, stop_signal=None, spare=()):
    argv = [_executable(), "kill", process_marker(pid), "--grace", str(grace)]
    argv += ["--stop-signal", str(stop_signal)] * (stop_signal is not None)
    argv += [word for each in spare for word in ("--spare", str(each))]
    lines = dict(line.split(":") for line in subprocess.check_output(argv, text=True).splitlines())
    names = ("terminated", "killed", "survivors")
    return tuple(sorted(map(int, lines.get(name, "").split())) for name in names)
