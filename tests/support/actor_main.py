"""The far side of `actors.Actor`."""

import ast
import os
import signal
import subprocess
import sys
import threading
import time

import hermes_procid as hp


def say(value, error=None):
    os.write(1, ascii((error, value)).encode() + b"\n")


def run(code, names):
    statements = ast.parse(code).body
    last = statements.pop().value if isinstance(statements[-1], ast.Expr) else None
    exec(compile(ast.Module(statements, []), "<actor>", "exec"), names)
    return last and eval(compile(ast.Expression(last), "<actor>", "eval"), names)


def serve():
    modules = (os, signal, subprocess, sys, threading, time)
    names = {module.__name__: module for module in modules} | {"hp": hp, "say": say}
    names |= {"PIPE": subprocess.PIPE, "STDOUT": subprocess.STDOUT, "DEVNULL": subprocess.DEVNULL}
    say(os.getpid())
    for line in sys.stdin.buffer:
        code, values, reply = ast.literal_eval(line.decode())
        names.update(values)
        try:
            value = run(code, names)
        except Exception as error:
            built_in = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
            say(repr(error), built_in.__name__)
        else:
            if reply:
                say(value)


if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(__file__)))
    serve()
