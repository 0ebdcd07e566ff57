"""A dataset can be pickled, used by many threads, and survives a fork."""

import copy
import gc
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from reading_support import run_python

import ultar_dataloader as ultar
from support import numbers_of, write_numbered

COUNT = 600


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_numbered(tmp_path_factory.mktemp("shared"), [200] * 3, padding=8000)
    ultar.index(folder)
    return folder


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_used_dataset_can_be_cloned(folder, monkeypatch, clone):
    monkeypatch.chdir(folder)
    dataset = ultar.Dataset(".", fields="txt")
    expected = dataset[:]
    monkeypatch.chdir("/")
    assert list(clone(dataset)) == expected


def test_another_process_reads_a_pickled_dataset(folder, tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(ultar.Dataset(folder)))
    code = "import pickle; print(pickle.load(open(sys.argv[1], 'rb'))[-1]['__key__'])"
    assert run_python(code, tmp_path / "pickle") == "000599"


def test_threads_read_at_the_same_time(folder, backend):
    dataset = ultar.Dataset(folder, io=backend)

    def read(seed):
        numbers = random.Random(seed).choices(range(COUNT), k=100)
        assert numbers_of(dataset[n] for n in numbers) == numbers
        assert numbers_of(dataset.take(numbers)) == numbers
        return numbers_of(dataset)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(read, range(12))) == [list(range(COUNT))] * 12


def test_parent_and_children_read_on_after_forks_with_reads_in_flight(folder, backend):
    code = """
        import signal, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        dataset = ultar.Dataset(sys.argv[1], io=sys.argv[2])
        expected = dataset[:]
        ahead = iter(dataset.stream(budget_bytes=1 << 20))
        head = [next(ahead)]
        done, faults = threading.Event(), []

        def keep_reading():
            while not done.is_set():
                faults.append(dataset[:] != expected)

        thread = threading.Thread(target=keep_reading)
        thread.start()
        statuses = []
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                del ahead
                sys.exit(dataset[:] != expected or list(dataset) != expected)
            statuses.append(os.waitpid(child, 0)[1])
        done.set()
        thread.join()
        print(statuses, any(faults), head + list(ahead) == expected)
    """
    assert run_python(code, folder, backend) == "[0, 0, 0, 0, 0] False True"


def test_an_iterator_outlives_its_dataset(folder, backend):
    samples = iter(ultar.Dataset(folder, io=backend))
    first = next(samples)
    gc.collect()
    assert numbers_of([first, *samples]) == list(range(COUNT))


def test_a_dropped_dataset_and_a_loop_left_early_free_their_files(folder, backend):
    gc.collect()
    before = set(os.listdir("/proc/self/fd"))
    dataset = ultar.Dataset(folder, io=backend)
    assert numbers_of([dataset[5], next(iter(dataset))]) == [5, 0]
    del dataset
    assert set(os.listdir("/proc/self/fd")) <= before


def test_python_exits_cleanly_in_the_middle_of_an_iteration(folder, backend):
    code = """
        samples = iter(ultar.Dataset(sys.argv[1], io=sys.argv[2]))
        print(next(samples)["__key__"])
    """
    assert run_python(code, folder, backend) == "000000"
