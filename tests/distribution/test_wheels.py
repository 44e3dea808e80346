"""What the wheels hold: those in dist/, or in the folder that the variable WHEELS names."""

import email
import io
import re
import struct
import zipfile
from pathlib import Path

import pefile
import pytest
from elftools.elf.elffile import ELFFile
from macholib.MachO import MachO

from support.checkout import WHEELS

PROCESSORS = {
    "linux": {62: "x86_64", 183: "aarch64"},
    "macosx": {0x0100_0007: "x86_64", 0x0100_000C: "arm64"},
    "win": {0x8664: "amd64", 0xAA64: "arm64"},
}
# For each kind of wheel, the shared libraries that every such machine has.
SYSTEM_LIBRARIES = {
    "linux": r"lib(c|dl|m|pthread|rt|util)\.so\.\d|ld-linux-.*",
    "musllinux": r"libc\.so|libc\.musl-.*",
    "macosx": r"/usr/lib/.*",
    "win": r"(?i)(advapi32|api-ms-win-.*|bcryptprimitives|kernel32|msvcrt|ntdll|shell32|user32"
    r"|userenv|ws2_32)\.dll",
}

pytestmark = pytest.mark.slow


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


def imports(binary, scratch):
    """The shared libraries that the loader must find before `binary` can start."""
    system, _ = built_for(binary)
    if system == "linux":
        segments = ELFFile(io.BytesIO(binary)).iter_segments("PT_DYNAMIC")
        return [tag.needed for segment in segments for tag in segment.iter_tags("DT_NEEDED")]
    if system == "win":
        return [entry.dll.decode() for entry in pefile.PE(data=binary).DIRECTORY_ENTRY_IMPORT]
    (scratch / "binary").write_bytes(binary)
    (header,) = MachO(scratch / "binary").headers
    return [library for _, _, library in header.walkRelocatables()]


def executables(wheel):
    name = "hermes-procid.exe" if tags(wheel)[2].startswith("win") else "hermes-procid"
    # Some installers know the .data folder only by its exact name.
    data = re.escape("-".join(Path(wheel.filename).name.split("-")[:2]) + ".data")
    return [only(wheel, f"{folder}/{name}") for folder in ("hermes_procid/bin", f"{data}/scripts")]


def extension(wheel):
    return only(wheel, r"hermes_procid/_native.*\.(so|pyd)")


def test_a_wheel_is_abi3_or_free_threaded_and_has_no_dependency(wheel):
    metadata = email.message_from_bytes(wheel.read(only(wheel, r".*\.dist-info/METADATA")))
    python, abi, _ = tags(wheel)
    assert (python, abi) == ("cp311", "abi3") or abi == f"{python}t"
    assert metadata["Requires-Python"] == ">=3.11"
    assert [each for each in metadata.get_all("Requires-Dist") if "extra ==" not in each] == []
    assert metadata.get_all("Provides-Extra") == ["async"]
    assert metadata["License-Expression"] == "MIT"


def test_the_wheel_has_types_and_nothing_stray(wheel):
    names = set(wheel.namelist())
    assert {"hermes_procid/py.typed", "hermes_procid/_native.pyi"} <= names
    assert all(re.match(r"hermes_procid(-[^/]+|\.libs)?/", name) for name in names)
    assert not any("__pycache__" in name for name in names)


def test_the_binaries_are_for_the_wheels_platform(wheel):
    platform = tags(wheel)[2]
    if not platform.startswith("win"):
        assert all(each.external_attr >> 16 & 0o111 == 0o111 for each in executables(wheel))

    for member in (*executables(wheel), extension(wheel)):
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


def test_the_executable_imports_only_what_a_clean_machine_has(wheel, tmp_path):
    """Neither VCRUNTIME140.dll, which lies beside Python and not beside us, nor libgcc_s."""
    system = re.match(r"(?:many)?([a-z]+)", tags(wheel)[2])[1]
    for member in executables(wheel):
        libraries = imports(wheel.read(member), tmp_path)
        assert [
            name for name in libraries if not re.fullmatch(SYSTEM_LIBRARIES[system], name)
        ] == []


def test_a_released_linux_wheel_has_the_static_executable(wheel, tmp_path):
    if not tags(wheel)[2].startswith(("manylinux", "musllinux")):
        pytest.skip("the wheel is not a release's, or not for Linux")
    for member in executables(wheel):
        binary = wheel.read(member)
        assert imports(binary, tmp_path) == []
        assert b"GLIBC" not in binary


def test_the_extension_shares_the_unwinder_of_glibc(wheel, tmp_path):
    """With an unwinder of its own, it would crash when CPython ends a daemon thread inside it."""
    if not tags(wheel)[2].startswith(("linux", "manylinux")):
        pytest.skip("the wheel is not for glibc")
    assert "libgcc_s.so.1" in imports(wheel.read(extension(wheel)), tmp_path)
