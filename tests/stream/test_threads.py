"""`threads=`: a pool that keeps the order and the budget, and ends when it is told to."""

import gc
import os
import signal
import threading
import time
import types

import numpy as np
import pytest

import ultar_dataloader as ultar
from support import numbers_of


def pool_threads():
    return [x for x in threading.enumerate() if x.name == "ultar-decode"]


def settled(measure):
    """Its value once that has stopped changing."""
    before = None
    while before != (before := measure()):
        time.sleep(0.2)
    return before


@pytest.mark.parametrize("batch_size", [None, 7])
def test_rows_come_in_order_though_they_end_in_another(numbered, batch_size):
    names = set()

    def slow(sample):
        names.add(threading.current_thread())
        time.sleep(ultar.rng().random() / 500)
        return sample

    options = {"shuffle": True, "epochs": 2, "batch_size": batch_size}
    stream = numbered(60).stream(transform=slow, threads=4, **options)
    assert list(stream) == list(numbered(60).stream(**options))
    assert len(names) == 4 and threading.current_thread() not in names
    assert not any(thread.is_alive() for thread in names)
    stats = stream.stats()
    assert stats["transform_seconds"] > stats["wait_seconds"] > 0 == stats["decode_seconds"]
    assert stats["read_seconds"] > 0


@pytest.mark.parametrize("error", [OSError, SystemExit])
def test_an_error_comes_at_its_row_and_the_stream_can_go_on(numbered, error):
    failing = {"000013"}

    def check(sample):
        if sample["__key__"] in failing:
            raise error
        return sample

    stream, seen = numbered(60).stream(transform=check, threads=3, batch_size=5), []
    with pytest.raises(error):
        for batch in stream:
            seen += batch
    assert len(seen) == 10
    failing.clear()
    assert numbers_of(seen + [x for batch in stream for x in batch]) == list(range(60))


MEBIBYTES = {
    "an array": lambda: {"pixels": np.empty(2**20, np.uint8)},
    "an object": lambda: types.SimpleNamespace(pixels=np.empty(2**20, np.uint8)),
    "nested lists": lambda: {"views": {"large": [np.empty(2**20, np.uint8)]}},
    "a picture": lambda: pytest.importorskip("PIL.Image").new("RGB", (512, 512)),
}


@pytest.mark.parametrize("kind", MEBIBYTES)
def test_results_are_held_within_the_budget(numbered, kind):
    made = []

    def large(sample):
        made.append(sample)
        return MEBIBYTES[kind]()

    with numbered(60).stream(transform=large, threads=3, budget_bytes=2**23) as stream:
        next(stream)
        assert 4 < settled(lambda: len(made)) <= 1 + 4 + 3
        assert len(list(stream)) == 59


def test_a_dropped_stream_ends_its_threads(numbered):
    before = set(pool_threads())
    stream = numbered(600).stream(transform=dict, threads=3)
    next(stream)
    own = set(pool_threads()) - before
    del stream
    gc.collect()
    for thread in own:
        thread.join(60)
    assert len(own) == 3 and not any(thread.is_alive() for thread in own)


@pytest.mark.parametrize("how", ["interrupt", "close"])
def test_a_transform_that_hangs_does_not_hold_up_the_end(numbered, how):
    released, main = threading.Event(), threading.get_ident()

    def hang(sample):
        if sample["__key__"] == "000000" and not released.is_set():
            time.sleep(0.1)
            signal.pthread_kill(main, signal.SIGINT) if how == "interrupt" else stream.close()
        released.wait()
        return sample

    stream = numbered(60).stream(transform=hang, threads=2)
    with pytest.raises(KeyboardInterrupt if how == "interrupt" else ValueError):
        next(stream)
    released.set()
    assert numbers_of(stream) == list(range(60))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_goes_on_with_threads_of_its_own(numbered):
    stream = numbered(600).stream(transform=dict, threads=2)
    next(stream)
    if not (child := os.fork()):
        try:
            os._exit(numbers_of(stream) != list(range(1, 600)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert numbers_of(stream) == list(range(1, 600))
