"""Ctrl-C and the interpreter's exit in the middle of an epoch, with reads in flight."""

import signal
import subprocess
import threading

import pytest
from fault_support import output_of, python

from storage.remote_support import FileServer, Hang, Proxy, forget_clouds
from support import write_tar


@pytest.fixture
def proxy(data, monkeypatch):
    forget_clouds(monkeypatch)
    with FileServer(data) as server, Proxy(server.url) as proxy:
        yield proxy


@pytest.fixture(params=["auto", "threads", "remote"])
def place(request, data):
    """The arguments of a child: shards, and a back end."""
    if request.param == "remote":
        return request.getfixturevalue("proxy").url + "/{0000..0009}.tar", "auto"
    return data / "{0000..0009}.tar", request.param


def test_after_ctrl_c_at_any_moment_a_stream_goes_on_from_its_state(place):
    code = """
        import itertools, random, signal
        rows = ultar.Dataset(sys.argv[1], io=sys.argv[2])
        stream = rows.stream(shuffle=True, epochs=None, budget_bytes=200_000)
        next(stream)
        # A timer can strike anywhere in this very thread, and raises what Ctrl-C does.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        # Python drops an exception that is raised while an object is being freed.
        sys.unraisablehook = lambda _: signal.setitimer(signal.ITIMER_REAL, 0.001)
        chance = random.Random(0)
        for turn in range(20):
            try:
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(0.0001, 0.005))
                while True:
                    next(stream) if turn % 2 else rows.take([30, 2, 17])
            except KeyboardInterrupt:
                pass
            with rows.stream(shuffle=True, epochs=None, budget_bytes=200_000) as fresh:
                fresh.load_state_dict(stream.state_dict())
                assert list(itertools.islice(stream, 3)) == list(itertools.islice(fresh, 3))
            assert numbers_of(rows.take([9, 1])) == [9, 1]
        print("done")
    """
    assert output_of(python(code, *place)) == "done"


@pytest.mark.parametrize("options", ["", "batch_size=3", "transform=dict, threads=2"])
def test_a_state_after_ctrl_c_counts_exactly_what_the_loop_has_received(tmp_path, options):
    code = f"""
        import random, signal
        rows = ultar.Dataset(sys.argv[1]).windows("tok", dtype="u1", length=16)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda _: signal.setitimer(signal.ITIMER_REAL, 0.001)
        chance = random.Random(0)
        for _ in range(100):
            stream = rows.stream(epochs=None, {options})
            seen = [next(stream)]
            try:
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(0.0005, 0.003))
                seen.extend(stream)  # No Python runs between the stream and the list.
            except KeyboardInterrupt:
                pass
            count = sum(len(step) if isinstance(step, list) else 1 for step in seen)
            assert stream.state_dict()["position"] == count
            stream.close()
        print("done")
    """
    shard = write_tar(tmp_path / "0.tar", {f"{i}.tok": bytes(7) for i in range(2000)})
    assert output_of(python(code, shard)) == "done"


def test_python_exits_while_its_daemon_threads_read(place):
    code = """
        import threading
        rows = ultar.Dataset(sys.argv[1], io=sys.argv[2])
        started = threading.Semaphore(0)

        def read(step):
            step()
            started.release()
            while True:
                step()

        stream = rows.stream(shuffle=True, epochs=None, budget_bytes=200_000)
        for step in (stream.__next__, lambda: rows[::3]):
            threading.Thread(target=read, args=[step], daemon=True).start()
            started.acquire()
        print("done")
    """
    assert output_of(python(code, *place)) == "done"


@pytest.mark.parametrize("read", ["list(rows)", "rows[3]"])
def test_ctrl_c_ends_the_wait_for_a_silent_server(proxy, read):
    code = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        rows = ultar.Dataset(sys.argv[1])
        print(flush=True)
        input()
        {read}
    """
    is_waiting = threading.Event()
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(python(code, f"{proxy.url}/0000.tar"), text=True, **pipes) as child:
        try:
            child.stdout.readline()
            proxy.rule = lambda _: is_waiting.set() or Hang(600)
            print(file=child.stdin, flush=True)
            assert is_waiting.wait(60)
            child.send_signal(signal.SIGINT)
            errors = child.communicate(timeout=60)[1]
        finally:
            child.kill()
    assert (child.returncode, errors.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")
