"""Each row reaches one of two gloo ranks once, or all ranks hear why it would not."""

import multiprocessing
import os
import time
import warnings

import pytest

import ultar_dataloader as ultar
from support import numbers_of, write_numbered

torch = pytest.importorskip("torch")

from torch import distributed  # noqa: E402

from ultar_dataloader.stream import agreement  # noqa: E402
from ultar_dataloader.torch import IterableStream, StreamLoader  # noqa: E402

ROWS = list(range(48))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = write_numbered(tmp_path_factory.mktemp("data"), [12] * 4)
    ultar.index(folder)
    return folder


@pytest.fixture
def on_two_ranks(tmp_path):
    """Calls `job(rank, join)` in two processes, and returns the result or the error of each."""

    def run(job, rank, pipe):
        def join():
            meeting = (tmp_path / "meeting").as_uri()
            distributed.init_process_group("gloo", meeting, world_size=2, rank=rank)

        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        try:
            pipe.send(job(rank, join))
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {error}")
        time.sleep(60)

    def start(job):
        fork = multiprocessing.get_context("fork")
        pipes = [fork.Pipe() for _ in range(2)]
        ranks = [fork.Process(target=run, args=(job, i, x)) for i, (x, _) in enumerate(pipes)]
        for rank in ranks:
            rank.start()
        try:
            return [pipe.recv() if pipe.poll(120) else "it hangs" for _, pipe in pipes]
        finally:
            for rank in ranks:
                rank.kill()
                rank.join()

    return start


def number(sample):
    return int(sample["__key__"])


READERS = {
    "stream": lambda stream: map(number, stream),
    "loader": lambda stream: StreamLoader(stream, None, transform=number, num_workers=1),
    "adapter": lambda stream: torch.utils.data.DataLoader(
        IterableStream(stream, transform=number), None, num_workers=1
    ),
}


@pytest.mark.parametrize("kind", ["stream", "mix", "loader", "adapter"])
def test_the_rank_is_decided_when_iteration_starts(on_two_ranks, data, kind):
    def job(rank, join):
        dataset = ultar.Dataset(data)
        rows = ultar.mix([dataset], limit=48).stream() if kind == "mix" else dataset.stream()
        rows = READERS[kind](rows) if kind in ("loader", "adapter") else rows
        join()
        return len(rows), [x if isinstance(x, int) else number(x) for x in rows]

    (length, first), (_, second) = on_two_ranks(job)
    assert (length, sorted(first + second)) == (24, ROWS)


@pytest.mark.parametrize(
    ("kind", "shards", "seed", "said"),
    [
        ("stream", [0, 1, 2], 0, "the number of shards is"),
        ("loader", [3, 2, 1, 0], 0, "dataset is"),
        ("adapter", [0, 1, 2, 3], 1, "seed is"),
    ],
)
def test_ranks_that_disagree_all_raise(on_two_ranks, data, kind, shards, seed, said):
    def job(rank, join):
        join()
        dataset = ultar.Dataset([data / f"{n:04d}.tar" for n in shards] if rank else data)
        return list(READERS[kind](dataset.stream(seed=seed * rank)))

    for error in on_two_ranks(job):
        assert error.startswith("RankError") and said in error


def test_a_rank_that_has_gone_on_hears_of_one_that_comes_late(on_two_ranks, data, monkeypatch):
    monkeypatch.setattr(agreement, "_WAIT_SECONDS", 0)

    def job(rank, join):
        join()
        stream = ultar.Dataset(data).stream(seed=rank, epochs=None)
        if rank == 0:
            next(stream)
        distributed.barrier()
        for _ in stream:
            pass

    assert all("seed is 0 on rank 0 and 1 on rank 1" in error for error in on_two_ranks(job))


def test_one_rank_may_iterate_alone_between_passes_of_all(on_two_ranks, data, monkeypatch):
    monkeypatch.setattr(agreement, "_WAIT_SECONDS", 0.2)

    def job(rank, join):
        join()
        dataset = ultar.Dataset(data)
        if rank == 0:
            assert len(list(dataset.select([1, 2, 3, 4]).stream())) == 2
        return numbers_of(dataset.stream(shuffle=True))

    first, second = on_two_ranks(job)
    assert sorted(first + second) == ROWS


@pytest.mark.parametrize("world_size", [2, 3])
def test_uneven_states_resume_only_on_their_own_world_size(on_two_ranks, data, world_size):
    states = []
    for rank in range(2):
        stream = ultar.Dataset(data).stream(rank=rank, world_size=world_size)
        [next(stream) for _ in range(1 + rank)]
        states.append(stream.state_dict())

    def job(rank, join):
        join()
        stream = ultar.Dataset(data).stream()
        stream.load_state_dict(states[rank])
        return number(next(stream))

    results = on_two_ranks(job)
    if world_size == 2:
        assert results == [2, 5]
    else:
        assert all("the position from another world size" in error for error in results)


def accelerator_of(rank, join):
    from accelerate import Accelerator

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
    join()
    return Accelerator(cpu=True, gradient_accumulation_steps=4)


def test_a_prepared_loader_gives_each_row_once_and_a_new_epoch_each_loop(on_two_ranks, data):
    pytest.importorskip("accelerate")

    def job(rank, join):
        accelerator = accelerator_of(rank, join)
        loader = StreamLoader(ultar.Dataset(data).stream(shuffle=True), 4, transform=number)
        list(loader)
        loader, epochs, syncs = accelerator.prepare(loader), [[], []], []
        for rows in epochs:
            for batch in loader:
                with accelerator.accumulate():
                    rows += accelerator.gather_for_metrics(batch).tolist()
                    syncs.append(accelerator.sync_gradients)
        return epochs, syncs

    ((first, second), syncs), _ = on_two_ranks(job)
    assert sorted(first) == sorted(second) == ROWS and first != second
    assert syncs == [False, False, False, True, False, True] * 2


def test_accelerate_is_refused_wherever_it_would_miscount(on_two_ranks, data):
    pytest.importorskip("accelerate")

    def job(rank, join):
        accelerator, dataset, said = accelerator_of(rank, join), ultar.Dataset(data), []

        def plain(stream):
            return torch.utils.data.DataLoader(IterableStream(stream, transform=number), 4)

        for use in (
            lambda: list(accelerator.prepare(plain(dataset.stream()))),
            lambda: accelerator.prepare(StreamLoader(dataset.stream(world_size=1))),
            lambda: list(accelerator.skip_first_batches(StreamLoader(dataset.stream()), 1)),
        ):
            with pytest.raises(ultar.RankError) as caught:
                use()
            said.append(str(caught.value))
        with warnings.catch_warnings(record=True, action="always") as caught:
            padded = StreamLoader(dataset.stream(limit=5), 4, transform=number)
            [accelerator.gather_for_metrics(batch) for batch in accelerator.prepare(padded)]
        said.append(str(caught[-1].message))
        return said, torch.cat(
            list(accelerator.prepare(plain(dataset.stream(world_size=1))))
        ).tolist()

    (said, first), (_, second) = on_two_ranks(job)
    causes = ["a second time", "2 data-parallel", "skip_batches", "twice"]
    assert all(cause in message for cause, message in zip(causes, said, strict=True))
    assert sorted(first + second) == ROWS
