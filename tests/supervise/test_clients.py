"""No client of a keeper can delay another's call, or use up the keeper's descriptors or memory."""

import contextlib
import os
import socket

import psutil
import pytest

from support.family import Kept, wait_until
from support.waiting import PATIENCE

pytestmark = [pytest.mark.linux("the keeper's abstract address"), pytest.mark.isolated]


def connect(keeper):
    client = socket.socket(socket.AF_UNIX)
    client.connect(f"\0hermes-procid/{os.stat('/proc/self/ns/pid').st_ino}/{keeper.pid}")
    client.settimeout(PATIENCE)
    return client


def send_until_disconnected(client, piece, most):
    with pytest.raises(ConnectionError):
        for _ in range(most // len(piece)):
            client.sendall(piece)


def test_one_that_leaves_a_reply_unread_does_not_delay_the_status():
    with Kept("a=listen") as family, connect(family.keeper()) as client:
        # More than the socket holds, and less than the limit.
        client.sendall(b'"identify"\n' * 40_000 + b'"describe"\n')
        family.tell(7)
        assert family.popen.wait(PATIENCE) == 7


def test_one_that_asks_and_never_reads_is_disconnected():
    with Kept("a") as family, connect(family.keeper()) as client:
        send_until_disconnected(client, b'"members"\n' * 1000, most=16 << 20)
        assert [member.pid for member in family.popen.members()] == family.pids()


def test_an_endless_line_is_refused():
    with Kept("a") as family, connect(family.keeper()) as client:
        send_until_disconnected(client, b"x" * 65536, most=4 << 20)
        assert family.living() == ["a"]


def test_a_request_that_is_long_but_within_the_limit_is_heard():
    with Kept("a") as family, connect(family.keeper()) as client:
        client.sendall(b" " * 1_000_000 + b'"identify"\n')
        assert client.recv(100) == b'{"wrapper":[]}\n'


@pytest.mark.parametrize("limit", [1024, 32])
def test_idle_ones_keep_neither_a_new_client_out_nor_the_keeper_from_ending_its_tree(limit):
    import resource  # Windows has none.

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 2048), hard))
    with Kept("a", "a/b=setsid", "a/b/c") as family, contextlib.ExitStack() as stack:
        keeper = family.keeper()
        keeper.rlimit(psutil.RLIMIT_NOFILE, (limit, limit))
        clients = [stack.enter_context(connect(keeper)) for _ in range(1100)]
        clients[-1].sendall(b'"identify"\n')
        assert clients[-1].recv(100) == b'{"wrapper":[]}\n'
        assert clients[0].recv(100) == b""
        family.popen.stop()
        assert family.living() == []


@pytest.mark.parametrize("line", [b"x", b'"identify"\n', b'"discard"\n'])
def test_descriptors_that_one_passes_do_not_pile_up(line):
    reader, writer = os.pipe()
    with Kept("a") as family, connect(keeper := family.keeper()) as client, open(writer, "w"):
        for _ in range(100):
            socket.send_fds(client, [line], [reader] * 4)
        client.sendall(b'\n"describe"\n')
        with client.makefile() as replies:
            assert any("description" in reply for reply in replies)
        wait_until(lambda: keeper.num_fds() < 32)
    os.close(reader)
