"""A restricted token and a job with limits, as sandboxes on Windows have them."""

import ctypes
import subprocess
import sys
from ctypes import byref, c_void_p

import pytest

from support.commands import appends

pytestmark = pytest.mark.windows

EVERYONE = "S-1-1-0"
ENTERS_A_JOB_WITH_UI_LIMITS = """
    import ctypes
    kernel = ctypes.WinDLL("kernel32")
    job, no_logoff = kernel.CreateJobObjectW(None, None), ctypes.c_ulong(0x80)
    kernel.SetInformationJobObject(job, 4, ctypes.byref(no_logoff), 4)
    assert kernel.AssignProcessToJobObject(job, ctypes.c_void_p(-1))
    os.environ["IN_A_JOB_WITH_UI_LIMITS"] = "1"  # For scripts/wine/stand_ins.c.
"""


def call(name, *arguments):
    if not getattr(ctypes.WinDLL("advapi32", use_last_error=True), name)(*arguments):
        raise ctypes.WinError(ctypes.get_last_error())


def write_restricted_token():
    """It may write only where everyone may, and its default access list lets everyone in."""
    all_access, write_restricted, default_list = 0xF01FF, 0x8, 6
    own, token, everyone, descriptor, entries = (c_void_p() for _ in range(5))
    call("OpenProcessToken", c_void_p(-1), all_access, byref(own))
    call("ConvertStringSidToSidW", EVERYONE, byref(everyone))
    restricting = (c_void_p * 2)(everyone, 0)
    flags = write_restricted
    call("CreateRestrictedToken", own, flags, 0, None, 0, None, 1, restricting, byref(token))
    convert = "ConvertStringSecurityDescriptorToSecurityDescriptorW"
    call(convert, f"D:(A;;GA;;;{EVERYONE})", 1, byref(descriptor), None)
    unused = byref(ctypes.c_int())
    call("GetSecurityDescriptorDacl", descriptor, unused, byref(entries), unused)
    call("SetTokenInformation", token, default_list, byref(entries), ctypes.sizeof(entries))
    return token


def status_under(token, argv):
    import _winapi

    startup, made = (ctypes.c_uint64 * 13)(104), (c_void_p * 3)()
    line = ctypes.create_unicode_buffer(subprocess.list2cmdline(argv))
    call("CreateProcessAsUserW", token, None, line, None, None, 0, 0, None, None, startup, made)
    _winapi.WaitForSingleObject(made[0], _winapi.INFINITE)
    return _winapi.GetExitCodeProcess(made[0])


def test_a_command_runs_under_a_write_restricted_token():
    token = write_restricted_token()
    for module in ("subprocess", "hermes_procid"):
        code = f"import {module} as module; exit(module.call('exit 7', shell=True))"
        assert status_under(token, [sys.executable, "-c", code]) == 7, module


def test_in_a_job_that_cannot_be_nested_the_error_says_so_and_nothing_is_started(actor, tmp_path):
    actor(ENTERS_A_JOB_WITH_UI_LIMITS, argv=appends(ran := tmp_path / "ran"))
    try:
        assert actor("hp.call(argv)") == 0
    except OSError as error:
        assert "job object that cannot be nested" in str(error)
    else:
        pytest.skip("this release of Windows nests a job that has UI limits")
    status, message = actor(
        "(it := subprocess.run(hp.contained(argv), stderr=PIPE)).returncode, it.stderr"
    )
    assert status == 125 and b"cannot be nested" in message and not ran.exists()
