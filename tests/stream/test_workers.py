"""A rank's steps, shared among workers as torch would take them, without torch's processes."""

import collections
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ultar_dataloader as ultar
from support import numbers_of
from ultar_dataloader.stream.sharing import SharedStream


def worker_of(stream, number, of, **options):
    return SharedStream(stream).read_as(number=number, of=of, **options)


def in_turn(iterables):
    steps = itertools.chain.from_iterable(itertools.zip_longest(*iterables))
    return (numbers_of(step) for step in steps if step is not None)


@settings(max_examples=100)
@given(
    world_size=st.integers(1, 3),
    workers=st.integers(2, 4),
    batch_size=st.integers(1, 4),
    uneven=st.sampled_from(["pad", "drop", "keep"]),
    drop_last=st.booleans(),
    skipped=st.integers(0, 9),
)
def test_workers_in_turn_give_the_rank_s_own_steps(numbered, workers, skipped, **options):
    stream = numbered(23).stream(shuffle=True, epochs=3, rank=options["world_size"] - 1, **options)
    shares = [worker_of(stream, i, workers, past_steps=skipped) for i in range(workers)]
    assert list(in_turn(shares)) == list(in_turn([stream]))[skipped * workers :]


@pytest.mark.filterwarnings("ignore:.*amplification")
@settings(max_examples=50)
@given(
    legs=st.lists(
        st.tuples(st.integers(1, 3), st.integers(1, 4), st.integers(1, 4), st.integers(0, 5)),
        max_size=5,
    ),
    epochs=st.integers(1, 2),
)
def test_blocks_resume_within_a_round_on_any_number_of_ranks_and_workers(numbered, legs, epochs):
    order = {"shuffle": "blocks", "lanes": 12, "run_rows": 2, "uneven": "keep", "epochs": epochs}
    state, seen = numbered(100).stream(**order).state_dict(), collections.Counter()
    for world_size, workers, batch_size, step_count in [*legs, (2, 3, 2, 99)]:
        for rank in range(world_size):
            options = {"rank": rank, "world_size": world_size, "batch_size": batch_size}
            stream = numbered(100).stream(**order, **options)
            stream.load_state_dict(state)
            shares = [worker_of(stream, i, workers) for i in range(workers)]
            for step in itertools.islice(in_turn(shares), step_count):
                seen.update(step)
        state = worker_of(stream, 0, workers, past_steps=step_count).state_dict()
    assert seen == dict.fromkeys(range(100), epochs)


@pytest.mark.parametrize("world_size", [8, 24, 64])
@pytest.mark.parametrize("workers", [1, 4])
def test_each_reader_of_blocks_fetches_runs_of_its_own(numbered, world_size, workers):
    dataset = numbered(20_000, padding=1500)
    stream = dataset.stream(shuffle="blocks", rank=5, world_size=world_size, batch_size=2)
    share = worker_of(stream, workers - 1, workers)
    row_count = sum(map(len, share))
    stats = share.stats()
    assert row_count >= 20_000 // (world_size * workers) - 2
    # Storage delivers whole pages, which adds one page to the average request.
    assert stats["bytes_fetched"] + 4096 * stats["requests"] < 1.5 * stats["bytes_used"]
    assert row_count / stats["requests"] > 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"world_size": 7}, "do not divide 768 lanes.*lanes=763"),
        ({"world_size": 8, "run_rows": 1}, "share pages"),
        ({"world_size": 1, "budget_bytes": 2**20}, "budget_bytes="),
    ],
)
def test_blocks_warn_where_readers_would_fetch_the_same_bytes(numbered, options, message):
    with pytest.warns(ultar.UltarWarning, match=message):
        numbered(20_000, padding=1500).stream(shuffle="blocks", rank=0, **options)
