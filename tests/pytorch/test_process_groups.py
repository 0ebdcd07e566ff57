"""Each row reaches one of two gloo ranks once, or all ranks hear why it would not."""

import gc
import itertools
import os
import subprocess
import sys
import time

import pytest

import ultar_dataloader as ultar
from pytorch.forked_ranks import on_ranks, refusal_of
from storage.remote_support import free_ports
from support import numbers_of, write_numbered

torch = pytest.importorskip("torch")

from torch import distributed  # noqa: E402
from torch.distributed.device_mesh import init_device_mesh  # noqa: E402

from ultar_dataloader.stream import agreement  # noqa: E402
from ultar_dataloader.torch import IterableStream, StreamLoader  # noqa: E402

ROWS = list(range(48))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = write_numbered(tmp_path_factory.mktemp("data"), [12] * 4)
    ultar.index(folder)
    return folder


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
def test_the_rank_is_decided_when_iteration_starts(data, kind):
    def job(rank, join):
        dataset = ultar.Dataset(data)
        rows = ultar.mix([dataset], limit=48).stream() if kind == "mix" else dataset.stream()
        rows = READERS[kind](rows) if kind in ("loader", "adapter") else rows
        join()
        return len(rows), [x if isinstance(x, int) else number(x) for x in rows]

    (length, first), (_, second) = on_ranks(job)
    assert (length, sorted(first + second)) == (24, ROWS)


@pytest.mark.parametrize(
    ("kind", "shards", "seed", "said"),
    [
        ("stream", [0, 1, 2], 0, "the number of shards is"),
        ("loader", [3, 2, 1, 0], 0, "dataset is"),
        ("adapter", [0, 1, 2, 3], 1, "seed is"),
    ],
)
def test_ranks_that_disagree_all_raise(data, kind, shards, seed, said):
    def job(rank, join):
        join()
        dataset = ultar.Dataset([data / f"{n:04d}.tar" for n in shards] if rank else data)
        return list(READERS[kind](dataset.stream(seed=seed * rank)))

    for error in on_ranks(job):
        assert error.startswith("RankError") and said in error


def test_a_rank_that_has_gone_on_hears_of_one_that_comes_late(data, monkeypatch):
    monkeypatch.setattr(agreement, "_WAIT_SECONDS", 0)

    def job(rank, join):
        join()
        stream = ultar.Dataset(data).stream(seed=rank, epochs=None)
        if rank == 0:
            next(stream), next(stream)
        distributed.barrier()
        for _ in stream:
            pass

    assert all("seed is 0 on rank 0 and 1 on rank 1" in error for error in on_ranks(job))


def test_one_rank_may_iterate_alone_between_passes_of_all(data, monkeypatch):
    monkeypatch.setattr(agreement, "_WAIT_SECONDS", 0.2)

    def job(rank, join):
        join()
        dataset = ultar.Dataset(data)
        if rank == 0:
            assert len(list(dataset.select([1, 2, 3, 4]).stream())) == 2
        return numbers_of(dataset.stream(shuffle=True))

    first, second = on_ranks(job)
    assert sorted(first + second) == ROWS


@pytest.mark.parametrize("world_size", [2, 3])
def test_uneven_states_resume_only_on_their_own_world_size(data, world_size):
    states = []
    for rank in range(2):
        stream = ultar.Dataset(data).stream(rank=rank, world_size=world_size)
        [next(stream) for _ in range(1 + rank)]
        states.append(stream.state_dict())

    def job(rank, join):
        join()
        stream = ultar.Dataset(data).stream()
        stream.load_state_dict(states[rank])
        return numbers_of(stream)[0]

    results = on_ranks(job)
    if world_size == 2:
        assert results == [2, 5]
    else:
        assert all("the position of the resume" in error for error in results)


def loader_of(dataset, **options):
    return StreamLoader(dataset.stream(shuffle=True, **options), None, transform=number)


def test_a_training_and_a_validation_stream_are_not_taken_for_each_other(data):
    def job(rank, join):
        join()
        dataset = ultar.Dataset(data)
        train, validation = (loader_of(dataset.select(x)) for x in (ROWS[:40], ROWS[40:]))
        if rank == 0:
            loader_of(dataset.select(ROWS[:7]))
            next(iter(loader_of(dataset.select(ROWS[:9]), seed=5)))
            next(dataset.stream(shuffle=True, seed=6))
        rows = []
        for step, row in enumerate(train):
            time.sleep(0.1 * (step == rank))
            rows += [row, *(validation if step == 3 else ())]
        return rows

    first, second = on_ranks(job)
    assert sorted(first + second) == ROWS


@pytest.mark.parametrize("options", [{}, {"epochs": None}, {"epoch_rows": 16}], ids=str)
def test_a_peek_into_the_loader_on_one_rank_is_noticed(data, options):
    def job(rank, join):
        join()
        loader = loader_of(ultar.Dataset(data), **options)
        if rank == 0:
            next(iter(loader))
        return refusal_of(lambda: list(itertools.islice(loader, 4)))

    assert all("left early is" in said and "set_epoch" in said for said in on_ranks(job))


def test_ranks_that_loop_unevenly_through_their_epochs_do_not_disagree(data):
    def job(rank, join):
        join()
        loader, epochs = loader_of(ultar.Dataset(data)), []
        for step, row in enumerate(itertools.chain(loader, loader, loader)):
            time.sleep(0.005 * rank)
            epochs.append((step // 16, row))
        return epochs

    assert sorted(itertools.chain(*on_ranks(job, 3))) == list(itertools.product(range(3), ROWS))


def test_a_peek_after_a_resume_is_noticed_although_the_epoch_is_named(data):
    def job(rank, join):
        join()
        dataset = ultar.Dataset(data)
        before, loader = loader_of(dataset, world_size=1), loader_of(dataset)
        list(itertools.islice(before, 5))
        loader.load_state_dict(before.state_dict())
        if rank == 0:
            next(iter(loader))
        loader.set_epoch(0)
        return refusal_of(lambda: list(loader))

    assert all("left early is" in said for said in on_ranks(job))


def test_a_rank_that_has_made_some_steps_alone_is_noticed_once_all_train(data, monkeypatch):
    monkeypatch.setattr(agreement, "_WAIT_SECONDS", 0)
    monkeypatch.setattr(agreement, "_RECHECK_SECONDS", 0)

    def job(rank, join):
        join()
        loader = loader_of(ultar.Dataset(data))
        if rank == 0:
            list(itertools.islice(loader, 3))
        distributed.barrier()
        for _ in loader:
            distributed.barrier()

    (said,) = on_ranks(job, awaited_count=1)
    assert "left early is 1 on only 1 of the 2 ranks" in said


def test_a_peek_is_harmless_on_all_ranks_or_before_set_epoch_or_without_a_shuffle(data):
    def job(rank, join):
        join()
        dataset = ultar.Dataset(data)
        by_all, named = loader_of(dataset), loader_of(dataset, seed=1)
        in_order = StreamLoader(dataset.stream(), None, transform=number)
        for loader in [by_all] if rank else [by_all, named, in_order]:
            next(iter(loader))
        named.set_epoch(0)
        return list(by_all), list(named), list(in_order)

    assert [sorted(a + b) for a, b in zip(*on_ranks(job), strict=True)] == [ROWS] * 3


def test_an_adapter_that_comes_late_is_still_compared(data, monkeypatch):
    monkeypatch.setattr(agreement, "_WAIT_SECONDS", 0)

    def job(rank, join):
        join()
        stream = ultar.Dataset(data).stream(seed=rank)
        if rank == 0:
            IterableStream(stream)
        distributed.barrier()
        return rank and refusal_of(lambda: IterableStream(stream))

    assert "seed is 0 on rank 0 and 1 on rank 1" in on_ranks(job)[1]


def test_ranks_that_share_a_model_are_asked_for_their_data_parallel_group(data):
    def job(rank, join):
        join()
        dataset = ultar.Dataset(data)
        sharded = init_device_mesh("cpu", (1, 4), mesh_dim_names=("dp_replicate", "dp_shard"))
        rows = [numbers_of(dataset.stream())]
        whole = init_device_mesh("cpu", (4,), mesh_dim_names=("tp",))
        said = [refusal_of(lambda: next(dataset.stream()))]
        del whole, sharded
        group = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "pp")).get_group("dp")
        gc.collect()
        said.append(refusal_of(lambda: next(iter(loader_of(dataset)))))
        rows += [numbers_of(dataset.stream(group=x)) for x in (group, distributed.group.WORLD)]
        return said, rows

    for rank, ((first, second), rows) in enumerate(on_ranks(job, 4)):
        assert "4 ranks along 'tp'" in first and "2 ranks along 'pp'" in second
        assert "group=" in first
        assert rows == [ROWS[rank::4], ROWS[rank // 2 :: 2], ROWS[rank::4]]


def test_a_rank_finishes_its_loops_after_the_one_with_the_store_has_ended(tmp_path):
    code = """if True:
        import os, sys, torch.distributed as dist, ultar_dataloader as ultar
        from ultar_dataloader.torch import StreamLoader
        data, port, rank = sys.argv[1:]
        dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=int(rank), world_size=2)
        dist.barrier()
        if rank == "1":
            input()
            stream = ultar.Dataset(data).stream
            print(len(list(stream())), len(list(StreamLoader(stream(), 2))), flush=True)
        os._exit(0)
    """
    ultar.index(write_numbered(tmp_path, [12]))
    command = [sys.executable, "-c", code, tmp_path, str(*free_ports(1))]
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    settings = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    with subprocess.Popen([*command, "1"], env=settings, text=True, **pipes) as late:
        subprocess.run([*command, "0"], env=settings, check=True)
        assert late.communicate("\n", timeout=60)[0].split() == ["6", "3"]
