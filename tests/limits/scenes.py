"""Trees that use memory in a known way. `python scenes.py NAME...` plays those scenes in turn.

One block is under the limit and two are over it.
"""

import ctypes
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time

MIB = 2**20
BLOCK = 64 * MIB
LIMIT = 110 * MIB
# Long enough for many samples. A slow machine takes fewer, which cannot fail a test.
SECONDS = 0.7
# On Windows a venv's python.exe is a launcher, which would make each scene two processes.
PYTHON = sys._base_executable if sys.platform == "win32" else sys.executable

held = []


def command(*names):
    return [PYTHON, "-IS", __file__, *names]


def touch(memory):
    memory[:: mmap.PAGESIZE] = b"x" * (len(memory) // mmap.PAGESIZE)
    return memory


def private(size=BLOCK):
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE) if os.name == "posix" else bytearray(size)


def fork(*steps):
    if child := os.fork():
        return child
    for step in steps:
        step()
    os._exit(0)


def reap(children):
    for child in children:
        assert os.waitpid(child, 0)[1] == 0


def rounds(seconds=SECONDS):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield


# Steps


def block():
    held.append(touch(private()))


def stay():
    """It keeps waking, since an idle tree is measured only once."""
    for _ in rounds():
        time.sleep(0.01)


def rest():
    """For longer than any test may take."""
    time.sleep(600)


def report():
    print(os.getpid(), flush=True)


def await_line():
    sys.stdin.readline()


def exceed():
    block()
    block()
    rest()


def ignore_term():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def await_term():
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    report()
    signal.sigwait({signal.SIGTERM})


def detach():
    os.setsid()


def orphan():
    """The scenes after this one are played by a child, whose parent exits with 7."""
    subprocess.Popen(command(*sys.argv[sys.argv.index("orphan") + 1 :]), stdin=0, stdout=1)
    os._exit(7)


def hide():
    PR_SET_DUMPABLE = 4
    assert ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0


# Trees that stay under the limit


def workers_that_share():
    block()
    reap([fork(stay) for _ in range(4)])


def workers_that_come_and_go():
    """A single reading of each member takes this tree for too large about once a second."""
    block()
    held.append(touch(private(BLOCK // 4)))
    for _ in rounds(3 * SECONDS):
        reap([fork(lambda delay=delay: time.sleep(delay / 500)) for delay in range(6)])


def workers_that_take_turns():
    def work():
        for _ in rounds():
            os.read(take, 1)
            touch(private()).close()
            os.write(give, b".")

    take, give = os.pipe()
    os.write(give, b".")
    reap([fork(work) for _ in range(4)])


def a_slow_vfork():
    """The child waits to open a FIFO before its exec."""
    with tempfile.TemporaryDirectory() as folder:
        os.mkfifo(fifo := f"{folder}/fifo")
        opener = fork(stay, lambda: os.open(fifo, os.O_WRONLY))
        block()
        opens = [(os.POSIX_SPAWN_OPEN, 0, fifo, os.O_RDONLY, 0)]
        reap([os.posix_spawnp("true", ["true"], os.environ, file_actions=opens), opener])


def pages_freed_lazily():
    for _ in range(3):
        block()
        held[-1].madvise(mmap.MADV_FREE)
    stay()


def one_shared_mapping():
    shared = mmap.mmap(-1, BLOCK)
    reap([fork(lambda: touch(shared), stay) for _ in range(4)])


def reserved_address_space():
    held.append(private(16 * BLOCK))
    stay()


def a_mapped_file():
    with tempfile.TemporaryFile(dir=".") as file:
        file.truncate(2 * BLOCK)
        held.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
    assert not any(held[-1][:: mmap.PAGESIZE])
    stay()


def a_memfd_that_is_not_mapped():
    os.posix_fallocate(os.memfd_create("unmapped"), 0, 2 * BLOCK)
    stay()


def hidden_workers_that_share():
    hide()
    workers_that_share()


def hidden_workers_with_one_shared_mapping():
    hide()
    one_shared_mapping()


def the_workers_of_a_hidden_parent():
    hide()
    block()
    reap([fork(lambda: ctypes.CDLL(None).prctl(4, 1, 0, 0, 0), stay) for _ in range(4)])


# Trees that exceed it


def programs_that_are_each_small(*first):
    for child in [subprocess.Popen(command(*first, "block", "rest")) for _ in range(2)]:
        child.wait()


def orphans_that_are_each_small():
    for _ in range(2):
        subprocess.run(command("orphan", "block", "rest"))
    rest()


def workers_that_copy_on_write():
    block()
    reap([fork(stay, lambda: touch(held[0]), rest)])


def a_large_shared_mapping():
    held.append(touch(mmap.mmap(-1, 2 * BLOCK)))
    rest()


def a_mapped_memfd():
    os.ftruncate(file := os.memfd_create("mapped"), 2 * BLOCK)
    held.append(touch(mmap.mmap(file, 0)))
    rest()


def a_thread_that_outlives_the_main_one():
    def work():
        while open("/proc/self/stat").read().rpartition(")")[2].split()[0] != "Z":  # noqa: SIM115
            time.sleep(0.01)
        exceed()

    threading.Thread(target=work).start()
    ctypes.CDLL(None).pthread_exit(None)


def a_worker_that_keeps_allocating_and_freeing():
    block()
    block()
    while True:
        touch(private(MIB)).close()


def hidden_programs_that_are_each_small():
    programs_that_are_each_small("hide")


def one_large_hidden_worker():
    reap([fork(hide, exceed)])


# A crowd


def a_thousand_workers_that_share():
    """Their resident sizes add up to far more than the limit, so each is measured."""
    held.append(touch(private(8 * MIB)))
    libc, stack = ctypes.PyDLL(None), ctypes.create_string_buffer(2**16)
    for _ in range(1000):
        # A child that ran any Python would copy too many pages.
        assert libc.clone(libc.pause, ctypes.byref(stack, len(stack)), signal.SIGCHLD, None) > 0


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
