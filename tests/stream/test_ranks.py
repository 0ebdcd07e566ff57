"""How a stream splits its rows among ranks, epochs and batches."""

import logging
import os
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ultar_dataloader as ultar
from support import numbers_of, write_numbered


def expected_steps(order, row_count, rank, world_size, start, stop, uneven, batch_size, drop_last):
    """The manual's rules, written with lists."""
    cuts = [] if uneven == "keep" else [p for p in range(start + 1, stop) if p % row_count == 0]
    steps = []
    for first, last in zip([start, *cuts], [*cuts, stop], strict=True):
        rows = order[first:last]
        if uneven == "pad":
            rows += (rows * world_size)[: -len(rows) % world_size]
        elif uneven == "drop":
            rows = rows[: len(rows) - len(rows) % world_size]
        own = rows[rank::world_size]
        batches = [own[i : i + batch_size] for i in range(0, len(own), batch_size)]
        steps += [batch for batch in batches if len(batch) == batch_size or not drop_last]
    return steps


@settings(max_examples=300)
@given(
    row_count=st.sampled_from([1, 2, 7, 24]),
    world_size=st.integers(1, 9),
    epochs=st.integers(0, 3),
    start=st.integers(0, 30),
    limit=st.none() | st.integers(0, 60),
    uneven=st.sampled_from(["pad", "drop", "keep"]),
    batch_size=st.integers(1, 5),
    drop_last=st.booleans(),
    data=st.data(),
)
def test_each_rank_gets_the_steps_that_the_manual_describes(numbered, row_count, data, **options):
    dataset, rank = numbered(row_count), data.draw(st.integers(0, options["world_size"] - 1))
    order = numbers_of(dataset.stream(shuffle=True, epochs=options["epochs"]))
    stream = dataset.stream(shuffle=True, rank=rank, **options)
    epochs, limit = options.pop("epochs"), options.pop("limit")
    stop = min(epochs * row_count, options["start"] + (10**9 if limit is None else limit))
    expected = expected_steps(order, row_count, rank, stop=stop, **options)
    assert len(stream) == len(expected)
    assert [numbers_of(batch) for batch in stream] == expected


@pytest.mark.parametrize(("uneven", "total"), [("pad", 128), ("drop", 64), ("keep", 100)])
def test_one_shard_serves_64_ranks(tmp_path, uneven, total):
    dataset = ultar.Dataset(write_numbered(tmp_path, [100]))
    shares = [
        numbers_of(dataset.stream(shuffle=True, rank=rank, world_size=64, uneven=uneven))
        for rank in range(64)
    ]
    rows = [number for share in shares for number in share]
    assert (len(rows), len(set(rows))) == (total, min(total, 100))


def test_an_endless_stream_goes_on_with_new_orders_and_has_no_length(numbered):
    stream = numbered(24).stream(shuffle=True, epochs=None)
    epochs = [numbers_of(next(stream) for _ in range(24)) for _ in range(5)]
    assert all(sorted(epoch) == list(range(24)) for epoch in epochs)
    assert len(set(map(tuple, epochs))) == 5
    with pytest.raises(TypeError, match="no length"):
        len(stream)


def test_an_endless_stream_that_could_give_nothing_is_refused(numbered):
    with pytest.raises(ValueError, match="do not fill one step"):
        numbered(2).stream(epochs=None, uneven="drop", rank=0, world_size=3)


def test_a_stream_goes_on_after_a_break_and_starts_again_after_its_end(numbered):
    stream = numbered(24).stream()
    assert numbers_of([next(iter(stream)), next(iter(stream)), next(stream)]) == [0, 1, 2]
    stream.close()
    assert numbers_of(stream) == list(range(3, 24))
    assert numbers_of(stream) == list(range(24))


def test_set_epoch_gives_that_epoch(numbered):
    both = numbers_of(numbered(24).stream(shuffle=True, epochs=2))
    stream = numbered(24).stream(shuffle=True)
    stream.set_epoch(1)
    assert numbers_of(stream) == both[24:]


def test_the_order_does_not_depend_on_the_budget_or_the_back_end(numbered, backend):
    dataset = ultar.Dataset(numbered(5000).shards, io=backend)
    for shuffle in (False, True, "blocks"):
        usual = numbers_of(numbered(5000).stream(shuffle=shuffle))
        assert sorted(usual) == list(range(5000))
        if shuffle != "blocks":
            assert numbers_of(dataset.stream(shuffle=shuffle, budget_bytes=20_000)) == usual


def test_read_ahead_stays_within_the_budget(numbered):
    stream = numbered(400, padding=50_000).stream(budget_bytes=2_000_000)
    for count in range(1, 400):
        next(stream)
        assert stream.stats()["bytes_fetched"] <= count * 52_000 + 2_000_000


def test_ranks_come_from_the_environment_and_are_logged(numbered, monkeypatch, caplog):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    with caplog.at_level(logging.INFO, "ultar_dataloader"):
        assert numbers_of(numbered(24).stream()) == list(range(2, 24, 3))
    assert "rank 2 of 3" in caplog.text
    assert len(list(numbered(24))) == 24


def test_a_world_size_without_a_rank_is_refused_only_when_a_loop_begins(numbered, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    stream = numbered(24).stream()
    with pytest.raises(ultar.RankError, match="no RANK and no process group"):
        next(stream)
    with pytest.raises(ultar.RankError, match="give rank and world_size"):
        numbered(24).stream(rank=0)
    monkeypatch.setenv("RANK", "1")
    assert numbers_of(stream) == list(range(1, 24, 3))


def test_a_rank_without_a_world_size_is_refused(numbered, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(ValueError, match="WORLD_SIZE is ''"):
        numbered(24).stream()


@pytest.mark.parametrize(
    ("rank", "size"),
    [("SLURM_PROCID", "SLURM_NTASKS"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")],
)
def test_a_task_of_srun_or_mpirun_must_be_told_its_rank(numbered, monkeypatch, rank, size):
    for name, value in {rank: "1", size: "2", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ultar.RankError, match=f"{size} is 2.*rank=.*{rank}"):
        next(numbered(24).stream())
    assert numbers_of(numbered(24).stream(rank=1, world_size=2)) == list(range(1, 24, 2))
    assert numbers_of(numbered(24).stream(world_size=1)) == list(range(24))


def test_a_batch_script_of_slurm_is_no_task(numbered, monkeypatch):
    for name, value in {"SLURM_PROCID": "0", "SLURM_NTASKS": "2", "SLURM_JOB_ID": "7"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("SLURM_STEP_ID", raising=False)
    assert numbers_of(numbered(24).stream()) == list(range(24))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rank": 2, "world_size": 2}, "rank must be from 0 to 1"),
        ({"world_size": 2}, "give rank"),
        ({"shuffle": 1000}, "shuffle must be one of"),
        ({"uneven": "wrap"}, "uneven must be one of"),
        ({"batch_size": 0}, "batch_size must be from 1"),
        ({"seed": 2**64}, "seed must be from"),
        ({"seed": 1.5}, "seed must be an integer"),
        ({"epochs": 2**62}, "epochs=None"),
        ({"columns": True}, "needs batch_size"),
        ({"lanes": 8}, "blocks"),
        ({"shufle": True}, "no argument 'shufle'"),
    ],
)
def test_wrong_arguments_are_refused_by_name(numbered, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        numbered(24).stream(**arguments)


def test_a_pickled_or_forked_stream_goes_on_from_the_same_row(numbered):
    stream = numbered(5000).stream(shuffle=True)
    for _ in range(10):
        next(stream)
    rest = numbers_of(pickle.loads(pickle.dumps(stream)))
    if (child := os.fork()) == 0:
        os._exit(numbers_of(stream) != rest)
    assert os.waitpid(child, 0)[1] == 0
    assert numbers_of(stream) == rest
    assert len(rest) == 4990


def test_dropping_a_stream_frees_its_threads_and_files(numbered):
    dataset = numbered(5000)
    before = len(os.listdir("/proc/self/fd"))
    for _ in dataset.stream(shuffle=True, budget_bytes=100_000):
        assert len(os.listdir("/proc/self/fd")) > before
        break
    assert len(os.listdir("/proc/self/fd")) <= before
