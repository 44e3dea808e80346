"""The bare numbers of older records, on real processes."""

import math
import os

import psutil
import pytest

from hermes_procid import check, stable_start_time
from support.namespaces import shift_btime
from support.target import LINUX, MACOS

LOWEST, BEYOND = (100, 10**9) if LINUX else (10**11, 10**12)


def reasons(pid, number):
    """The reasons for `number` in each spelling that a record may have."""
    numbers = [float(number), *([int(number)] if number == int(number) else [])]
    texts = [space + repr(each) + space for each in numbers for space in ("", " \t\r\n")]
    return {check(pid, each).reason for each in [*numbers, *texts, *map(str.encode, texts)]}


@pytest.fixture
def pid(sleeper):
    return sleeper.pid


@pytest.fixture
def created(pid):
    """What psutil would have stored."""
    return psutil.Process(pid).create_time()


def test_the_start_time_matches(pid):
    assert reasons(pid, stable_start_time(pid)) == {"start_time_match"}


def test_another_start_time_is_reuse(pid):
    start = stable_start_time(pid)
    step = 1 if LINUX else 2  # Elsewhere a tie may have been rounded either way.
    for other in {start - step, start + step, LOWEST, BEYOND - 1} - {start}:
        drift = MACOS and (other - start) % 100 == 0
        assert reasons(pid, other) == {"clock_drift" if drift else "reused"}, other


def test_a_start_time_off_by_whole_seconds_is_doubt_only_on_macos(pid):
    expected = "clock_drift" if MACOS else "reused"
    assert reasons(pid, stable_start_time(pid) + 300) == {expected}


@pytest.mark.parametrize("drift", [0, 1, -1, 4, -4, 5, -5, 0.0005, -0.0005, 2.0005])
def test_create_time_matches_within_five_seconds(pid, created, drift):
    assert reasons(pid, created + drift) == {"start_time_match"}


@pytest.mark.parametrize("drift", [6, -6, 3600, -3600, 86400 * 365])
def test_create_time_further_off_is_doubt(pid, created, drift):
    assert reasons(pid, created + drift) == {"clock_drift"}
    assert check(pid, created + drift).unknown


@pytest.mark.parametrize("seconds", [-0.01, -0.5, -3.01, -3599.99, 0.01, 0.5, 2.99, 3600.01])
def test_create_time_with_another_fraction_is_reuse_only_if_it_is_earlier(pid, created, seconds):
    other = created + seconds
    proof = seconds < 0 and abs(other - round(other)) > 1e-6
    assert reasons(pid, other) == {"reused" if proof else "clock_drift"}


def test_a_time_that_the_process_noted_itself_is_never_gone(actor):
    for _ in range(100):
        now = actor("time.sleep(0.001); time.time()")
        for noted in (now, round(now, 2), int(now * 1000) / 1000, int(now * 1000), int(now)):
            assert not check(actor.pid, noted).gone, noted


def test_epoch_milliseconds_match_or_are_doubt(pid, created):
    for same in (round(created * 1000), created * 1000 + 0.25, round(created * 1000) + 4000):
        assert reasons(pid, same) == {"start_time_match"}
    for other in (round(created * 1000) - 10, round(created * 1000) + 6000, 10**12, 10**14 - 1):
        assert reasons(pid, other) == {"clock_drift"}


@pytest.mark.linux("starts in ticks since the boot")
def test_the_start_in_seconds_since_boot_is_a_bad_marker(pid):
    seconds = stable_start_time(pid) / 100
    for number in (seconds, math.floor(seconds), round(seconds)):
        assert reasons(pid, number) == {"bad_marker"}


@pytest.mark.linux("starts in ticks since the boot")
@pytest.mark.parametrize("off", [0.005, 0.2345, -7.003])
def test_a_fraction_that_psutil_cannot_have_written_is_doubt(pid, created, off):
    assert reasons(pid, created + off) == {"clock_drift"}


def test_whole_epoch_seconds_are_never_reuse(pid, created):
    is_whole = abs(created - round(created)) <= 0.001
    for seconds in (0, 1, -3):
        expected = "start_time_match" if is_whole else "clock_drift"
        assert reasons(pid, math.floor(created) + seconds) == {expected}
    for far in (math.floor(created) - 3600, 10**9, 10**11 - 1):
        assert reasons(pid, far) == {"clock_drift"}


def test_any_other_number_is_a_bad_marker(pid):
    other_unit = 5 * 10**11 if LINUX else 5000
    for number in {-1, -1.5e9, 0.5, 1, 99, 1234.5, other_unit, 10**11 + 0.5, 10**14, 1e300}:
        assert reasons(pid, number) == {"bad_marker"}, number
    for number in (math.nan, math.inf, -math.inf, "nan", "inf", 10**400, True):
        assert check(pid, number).reason == "bad_marker", number


def test_every_number_is_exited_once_the_process_is(zombie, created):
    for number in (LOWEST, created, math.floor(created)):
        assert reasons(zombie.pid, number) == {"exited"}


@pytest.mark.isolated
@pytest.mark.linux("starts in ticks since the boot")
def test_epoch_values_are_read_against_the_present_boot_time(pid, created):
    assert reasons(pid, created) == {"start_time_match"}
    shift_btime(+4)
    assert reasons(pid, created) == {"start_time_match"}
    shift_btime(-3600)
    assert reasons(pid, created) == {"clock_drift"}
    assert reasons(pid, created - 3600) == {"start_time_match"}


def test_a_pid_is_read_in_every_spelling():
    pid = os.getpid()
    for spelling in (float(pid), f"{pid}", f" {pid}\n", f"{pid}.0", b"\t%d\r\n" % pid):
        assert check(spelling, stable_start_time(pid)).alive, spelling
