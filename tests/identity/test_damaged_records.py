"""Whatever a record on disk holds, `check` answers, and damage is never proof."""

import math
import os
import random
import string
import struct

import pytest

import hermes_procid
from hermes_procid import check, is_gone, is_same_process, process_marker, stable_start_time
from hermes_procid.testing import stale_marker
from support.kernels import contained

ALPHABET = string.ascii_letters + string.digits + "._-"


class Hostile:
    def fail(self, *_):
        raise RuntimeError

    __str__ = __repr__ = __index__ = __float__ = __bool__ = __eq__ = __len__ = fail


ODDITIES = [
    *(None, True, False, Hostile(), object(), [], {}, {"pid": 1}, [1], (1,), 1j, int),
    *(math.nan, math.inf, -0.0, 5e-324, 1e308, 10**5000, -(10**5000), 2**31, 2**63, 2**64),
    *("", "\0", "\ud800", "1\0", "1e999", "9" * 5000, "\u0661", "hpA.", "hpA", ".", "-", "é"),
    *(b"\xff", b"\0" * 64, bytearray(b"1"), memoryview(b"1")),
]


def anything(rng, marker):
    makers = [
        lambda: rng.choice(ODDITIES),
        lambda: rng.choice((1, -1)) * rng.getrandbits(rng.randrange(80)),
        lambda: struct.unpack("d", rng.randbytes(8))[0],
        lambda: rng.uniform(0, 10 ** rng.randrange(14)),
        lambda: rng.randbytes(rng.randrange(40)),
        lambda: "".join(chr(rng.randrange(0x110000)) for _ in range(rng.randrange(9))),
        lambda: "".join(rng.choices("0123456789.eE+-_x \n", k=rng.randrange(16))),
        lambda: damaged(rng, marker),
    ]
    return rng.choice(makers)()


def damaged(rng, marker):
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(marker) + 1)
        end = start + rng.choice((0, 1, 1, rng.randrange(len(marker) + 1)))
        filler = rng.choices(rng.choice((ALPHABET, marker or ".", "é\0 ")), k=rng.randrange(3))
        marker = marker[:start] + "".join(filler) + marker[end:]
    return marker


def single_faults(marker):
    for at in range(len(marker) + 1):
        head, tail = marker[:at], marker[at:]
        yield from (head, tail, head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:])
        for character in ALPHABET:
            yield from (head + character + tail, head + character + tail[1:])


@contained
@pytest.mark.parametrize("seed", range(2))
def test_no_pair_of_values_raises(seed):
    rng, marker = random.Random(seed), process_marker()
    for _ in range(10_000):
        verdict = check(anything(rng, marker), anything(rng, marker))
        assert [verdict.alive, verdict.gone, verdict.unknown].count(True) == 1
        assert str(verdict)


@pytest.mark.any_system
def test_no_marker_value_raises():
    rng, pid, marker = random.Random(2), os.getpid(), process_marker()
    for value in [*ODDITIES, *(anything(rng, marker) for _ in range(10_000))]:
        verdict = check(pid, value)
        assert (is_same_process(pid, value), is_gone(pid, value)) == (verdict.alive, verdict.gone)
        assert str(verdict)


def test_oddities_are_doubt():
    for index, value in enumerate(ODDITIES):
        assert check(value, process_marker()).unknown, index
        assert check(os.getpid(), value).unknown, index


def test_what_no_process_can_have_is_an_invalid_pid():
    pid = os.getpid()
    wrapped = [pid + 2**32, pid + 2**64, pid - 2**32, str(pid + 2**32), float(pid + 2**32)]
    malformed = [pid + 0.5, f"{pid}.5", f"{pid}x", f"{pid} {pid}", hex(pid), [pid], -pid]
    plain = [0, -1, "0", "-1", True, False, None, "", "self", math.nan, math.inf, 10**5000]
    for index, value in enumerate([*wrapped, *malformed, *plain]):
        for marker in (process_marker(), stable_start_time(pid), None):
            assert check(value, marker).reason == "invalid_pid", index


def test_white_space_and_bytes_do_not_damage_a_marker():
    marker = process_marker()
    for spelling in (f" {marker}\r\n", marker.encode(), f"\t{marker}\n".encode()):
        assert check(os.getpid(), spelling).reason == "match"


@pytest.mark.parametrize("kind", ["live", "witnessed", "reused", "rebooted"])
@pytest.mark.any_system
def test_damage_never_makes_the_live_gone_or_a_stranger_alive(kind, tmp_path):
    rng, pid, witness = random.Random(kind), os.getpid(), tmp_path / "witness"
    if kind in ("reused", "rebooted"):
        marker = stale_marker(pid, kind)
    else:
        marker = process_marker(witness=witness if kind == "witnessed" else None)
    faults = {*single_faults(marker), *(damaged(rng, marker) for _ in range(10_000))}
    for fault in faults:
        # Damage that leaves only digits has made a bare number, which no checksum guards.
        if fault.strip() != marker and fault.strip(" 0123456789.eE-"):
            assert check(pid, fault, witness=witness).reason == "bad_marker", fault


def test_no_piece_of_a_marker_reads_as_a_number():
    marker = process_marker()
    for start in range(len(marker)):
        for end in range(start + 1, len(marker) + 1):
            if end - start < len(marker):
                assert check(os.getpid(), marker[start:end]).reason == "bad_marker"


def test_a_marker_over_4_kib_is_bad_whatever_it_holds():
    pid = os.getpid()
    for padded in (process_marker().ljust(4097), str(stable_start_time(pid)).zfill(4097)):
        assert check(pid, padded).reason == "bad_marker"
        assert check(pid, padded.encode()).reason == "bad_marker"
    assert check(pid, "a" * 2**26).reason == "bad_marker"


LONG = "x" * 4000


@pytest.mark.parametrize(
    "call",
    [
        lambda: hermes_procid.Process(LONG),
        lambda: hermes_procid.Process().send_signal(LONG),
        lambda: hermes_procid.Process().on_exit(LONG),
        lambda: hermes_procid.PidFile(LONG + "\0"),
        lambda: hermes_procid.PidFile(LONG).acquire(),
        lambda: hermes_procid.find_tagged([LONG]),
        lambda: hermes_procid.getppid_watch(owner=LONG),
        lambda: hermes_procid.supervised(["true"], scope=LONG),
    ],
)
def test_a_message_shortens_the_value_that_it_echoes(call):
    with pytest.raises((ValueError, TypeError, OSError)) as raised:
        call()
    assert len(str(raised.value)) < 600
