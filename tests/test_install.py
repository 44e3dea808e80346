"""What the wheels hold, and that every way of installing gives a package that works.

The wheels are those in dist/, or in the folder that the variable WHEELS names.
"""

import email
import os
import re
import shutil
import struct
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

import hermes_procid

ROOT = Path(__file__).parents[1]
WHEELS = ROOT / os.environ.get("WHEELS", "dist")
PROCESSORS = {
    "linux": {62: "x86_64", 183: "aarch64"},
    "macosx": {0x0100_0007: "x86_64", 0x0100_000C: "arm64"},
    "win": {0x8664: "amd64", 0xAA64: "arm64"},
}

pytestmark = pytest.mark.slow
from_source = [pytest.mark.from_source, pytest.mark.timeout(1800)]


# With no wheel the pattern itself is opened, so these tests fail and are not skipped.
@pytest.fixture(params=sorted(WHEELS.glob("*.whl")) or [WHEELS / "*.whl"], ids=lambda it: it.name)
def wheel(request):
    with zipfile.ZipFile(request.param) as archive:
        yield archive


def tags(wheel):
    """The Python, the ABI and the platform in the wheel's name."""
    return Path(wheel.filename).stem.split("-")[2:]


def only(wheel, pattern):
    (member,) = (each for each in wheel.infolist() if re.fullmatch(pattern, each.filename))
    return member


def built_for(binary):
    """The system and the processor in the header of an ELF, Mach-O or PE file."""
    if binary.startswith(b"\x7fELF"):
        system, (processor,) = "linux", struct.unpack_from("<H", binary, 18)
    elif binary.startswith(b"\xcf\xfa\xed\xfe"):
        system, (processor,) = "macosx", struct.unpack_from("<I", binary, 4)
    else:
        (header,) = struct.unpack_from("<I", binary, 60)
        system, (signature, processor) = "win", struct.unpack_from("<4sH", binary, header)
        assert signature == b"PE\0\0"
    return system, PROCESSORS[system][processor]


def test_one_wheel_serves_every_cpython_and_needs_nothing(wheel):
    metadata = email.message_from_bytes(wheel.read(only(wheel, r".*\.dist-info/METADATA")))
    assert tags(wheel)[:2] == ["cp311", "abi3"]
    assert metadata["Requires-Python"] == ">=3.11"
    assert metadata["Requires-Dist"] is None
    assert metadata["License-Expression"] == "MIT"


def test_the_wheel_has_types_and_nothing_stray(wheel):
    names = set(wheel.namelist())
    assert {"hermes_procid/py.typed", "hermes_procid/_native.pyi"} <= names
    assert all(re.match(r"hermes_procid(-[^/]+)?/", name) for name in names)
    assert not any("__pycache__" in name for name in names)


def test_the_binaries_are_for_the_wheels_platform(wheel):
    platform = tags(wheel)[2]
    name = "hermes-procid.exe" if platform.startswith("win") else "hermes-procid"
    executables = [only(wheel, f"{at}/{name}") for at in ("hermes_procid/bin", r".*\.data/scripts")]
    if not platform.startswith("win"):
        assert all(each.external_attr >> 16 & 0o111 == 0o111 for each in executables)

    extension = only(wheel, r"hermes_procid/_native.*\.(so|pyd)")
    if platform.startswith(("linux", "manylinux")):
        # With an unwinder of its own, it would crash when CPython ends a daemon thread inside it.
        assert b"\0libgcc_s.so.1\0" in wheel.read(extension)

    for member in (*executables, extension):
        binary = wheel.read(member)
        system, processor = built_for(binary)
        assert system in platform
        assert platform.endswith(processor)
        # maturin audits the extension alone, and the executable must keep the same promise.
        glibc = max(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", binary)), default=0)
        if promised := re.search(r"manylinux_2_(\d+)", platform):
            assert glibc <= int(promised[1])
        elif "musllinux" in platform:
            assert not glibc


def run(*argv, **options):
    done = subprocess.run(argv, input="", capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def the_wheel(_):
    return ["--no-index", "--only-binary", ":all:", "--find-links", WHEELS, "hermes-procid"]


def the_last_commit(_):
    return [f"git+{ROOT.as_uri()}"]


def a_new_sdist(folder):
    run(sys.executable, "-m", "maturin", "sdist", "--out", folder, cwd=ROOT)
    return list(folder.glob("*.tar.gz"))


@pytest.mark.parametrize(
    "source",
    [the_wheel, *(pytest.param(it, marks=from_source) for it in (the_last_commit, a_new_sdist))],
)
def test_the_first_example_and_the_executable_run_in_a_new_venv(source, tmp_path):
    home = tmp_path / "a venv"
    venv.create(home, symlinks=os.name == "posix", with_pip=True)
    scripts = sysconfig.get_path("scripts", "venv", {"base": home})
    python = shutil.which("python", path=scripts)
    # Nothing of the checkout or of its build may help.
    ours = ("PYTHONPATH", "PYO3_PYTHON", "CARGO_TARGET_DIR")
    env = {name: value for name, value in os.environ.items() if name not in ours}
    outside = {"cwd": tmp_path, "env": env}
    run(python, "-m", "pip", "install", "--no-cache-dir", *source(tmp_path), **outside)

    readme = (ROOT / "README.md").read_text("utf-8")
    example = re.search(r"^```python\n(.*?)^```$", readme, re.MULTILINE | re.DOTALL)[1]
    assert "hermes_procid" in example
    run(python, "-c", example, **outside)

    on_path = shutil.which("hermes-procid", path=scripts)
    for command in ([on_path], [python, "-m", "hermes_procid"]):
        marker = run(*command, "marker", str(os.getpid()), **outside).strip()
        assert hermes_procid.is_same_process(os.getpid(), marker)

    supervise = """if True:
        import hermes_procid, subprocess, sys
        argv = hermes_procid.supervised([sys.executable, "-c", "print('served')"])
        print(argv[0], flush=True)
        subprocess.run(argv, check=True)
    """
    supervisor, said = run(python, "-c", supervise, **outside).splitlines()
    assert Path(supervisor).resolve().is_relative_to(home.resolve())
    assert said == "served"
