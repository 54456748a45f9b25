"""The GIL, forks, and the end of the process."""

import concurrent.futures
import contextlib
import ctypes
import sys
import threading
import time

import capsules
import numpy as np
import pytest
import tenure


@pytest.mark.parametrize(
    "wait",
    [tenure.View.tobytes, tenure.View.synchronize, tenure.View.close, memoryview],
    ids=["tobytes", "synchronize", "close", "memoryview"],
)
def test_other_threads_run_during_a_wait(cuda, wait):
    """The stream is held until another thread runs, and none can unless the call lets it."""
    storage = tenure.Source("unified:0").allocate(8)
    storage.stream = stream = cuda.stream()
    cuda.driver.stand_in_hold_stream(ctypes.c_void_p(stream))
    storage.fill(1)
    calling = []

    def release():
        while not calling:
            time.sleep(0.001)
        cuda.driver.stand_in_release_stream(ctypes.c_void_p(stream))

    thread = threading.Thread(target=release)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        thread.start()
        calling.append(True)
        wait(storage)
    finally:
        sys.setswitchinterval(interval)
        thread.join()
    assert cuda.pending(stream) == 0


def test_threads_share_a_pool_while_one_closes_buffers():
    pool = tenure.Pool()
    shared = [pool.allocate("2MiB")]

    def work(mark):
        for _ in range(30):
            own = np.from_dlpack(pool.allocate(2**20 + 1 + mark))
            own[:] = mark
            shared.append(pool.allocate("2MiB"))
            with contextlib.suppress(tenure.InvalidArgumentError):  # it is closed already
                shared[0].fill(255)
            shared.pop(0).close()
            assert (own == mark).all()

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    shared.clear()
    pool.check()
    assert pool.stats()["live_bytes"] == 0


def test_a_deleter_runs_on_a_thread_that_python_never_saw():
    owner = bytearray(8)
    managed = capsules.consume(tenure.borrow(owner))
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    assert (
        libc.pthread_create(ctypes.byref(thread), None, managed.deleter, ctypes.byref(managed)) == 0
    )
    assert libc.pthread_join(thread, None) == 0
    owner.extend(b"no export is left")


def test_python_exits_cleanly_with_everything_alive(script):
    code = """
        import functools, numpy as np, os, tenure, types
        handle = types.SimpleNamespace(close=functools.partial(os.write, 1, b"closed"))
        pool, device = tenure.Pool(), tenure.Pool("cuda:0")
        arrays = [np.from_dlpack(tenure.borrow(np.asarray(pool.allocate(8))))]
        capsule = tenure.borrow(device.allocate(8).__dlpack__()).__dlpack__()
        storage = tenure.Source("host").allocate(1)
        storage.add_registration("handle", lambda *_: handle)
    """
    assert script(code) == "closed"


def test_a_deleter_may_run_after_python_has_ended(script):
    code = """
        import ctypes, sys, tenure
        sys.path.append({folder!r})
        import capsules
        managed = capsules.consume(tenure.borrow(bytearray(8)))
        at_exit = getattr(ctypes.CDLL(None), "__cxa_atexit")
        print(at_exit(managed.deleter, ctypes.byref(managed), None))
    """
    assert script(code.format(folder=capsules.__file__.rpartition("/")[0])) == "0\n"


def test_daemon_threads_may_be_inside_a_call_at_exit(script):
    code = """
        import tenure, threading, time
        started = threading.Semaphore(0)
        def forever(step):
            started.release()
            while True:
                step()
        pool, persistent = tenure.Pool(), tenure.PersistentPool()
        marks = tenure.FailureMarks(persistent)
        for step in [
            lambda: pool.allocate("4MiB").fill(1),
            lambda: tenure.Source("host").allocate(1),
            lambda: marks.run("wait", [], [], lambda: time.sleep(0.001)),
        ]:
            threading.Thread(target=forever, args=[step], daemon=True).start()
            started.acquire()
        time.sleep(0.05)
        print("done")
    """
    assert script(code, slow_exit=True) == "done\n"


@pytest.mark.parametrize(
    "call",
    [
        "tenure.borrow(other(__dlpack__=stay, __dlpack_device__=lambda _: (1, 0)))",
        "tenure.borrow(other(__cuda_array_interface__=property(stay)))",
        "tenure.Pool().allocate(1, stream=other(__cuda_stream__=stay))",
        "tenure.Pool().empty(1, other(__str__=stay))",
        "tenure.map_file(other(__fspath__=stay))",
        "tenure.borrow(b'x').add_registration('key', stay)",
        "tenure._errors.error_for = stay; tenure.parse_size('x')",
    ],
    ids=["dlpack", "cuda array", "stream", "dtype", "path", "registration", "error"],
)
def test_a_daemon_thread_may_be_in_an_argument_s_python_code_at_exit(script, call):
    code = f"""
        import tenure._errors, threading, time
        inside = threading.Event()
        def stay(*_, sleep=time.sleep, **__):
            inside.set()
            while True:
                sleep(0.001)
        def other(**members):
            return type("Other", (), members)()
        def work():
            {call}
        threading.Thread(target=work, daemon=True).start()
        print(inside.wait())
    """
    assert script(code, slow_exit=True) == "True\n"


def test_a_forked_child_keeps_host_memory_and_is_refused_shared(script):
    code = """
        import os, tenure
        host, shared = tenure.Pool("host"), tenure.Pool("shm")
        buffer = host.allocate(4)
        buffer.fill(1)
        if os.fork() == 0:
            buffer.fill(2)
            print(host.allocate(8).size)
            try:
                shared.allocate(8)
            except tenure.AccessError:
                print("refused")
        else:
            print(os.wait()[1], list(buffer.tobytes()))
    """
    assert script(code) == "8\nrefused\n0 [1, 1, 1, 1]\n"
