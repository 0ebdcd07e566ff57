"""How a rank's workers share its steps."""

import collections
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ultar_dataloader as ultar
from support import numbers_of
from workers import run_of, state_after, steps_in_turn


def in_turn(*arguments):
    return (numbers_of(batch) for (batch,) in steps_in_turn(*arguments))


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
    shared = list(in_turn(stream, workers, skipped))
    assert shared == list(map(numbers_of, stream))[skipped * workers :]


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
            for step in itertools.islice(in_turn(stream, workers), step_count):
                seen.update(step)
        state = state_after(stream, workers, step_count)
    assert seen == dict.fromkeys(range(100), epochs)


@pytest.mark.parametrize("world_size", [8, 24, 64])
@pytest.mark.parametrize("workers", [1, 4])
def test_each_reader_of_blocks_fetches_runs_of_its_own(numbered, world_size, workers):
    dataset = numbered(20_000, padding=1500)
    stream = dataset.stream(shuffle="blocks", rank=5, world_size=world_size, batch_size=2)
    share = run_of(stream, workers - 1, workers)
    row_count = sum(len(batch) for (batch,) in share.each_step())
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


@pytest.mark.parametrize("epochs", [40, None])
@pytest.mark.parametrize(("number", "of"), [(0, 1), (1, 3), (6, 7)])
def test_a_worker_skips_whole_epochs_at_once_and_lands_on_the_same_step(
    numbered, epochs, number, of
):
    stream = numbered(5).stream(epochs=epochs, start=2)
    # An endless loop is slow to start. These land on each of the five rows.
    for skipped in [*(range(0, 210, 7) if epochs else [0, 7, 14, 21, 203]), 2**50]:
        steps = itertools.islice(run_of(stream, number, of, skipped).each_step(), 4)
        positions = range(2 + number, 5 * epochs if epochs else 2**62, of)[skipped:][:4]
        assert numbers_of(sample for (sample,) in steps) == [x % 5 for x in positions]


@pytest.mark.filterwarnings("ignore:.*amplification")
@pytest.mark.parametrize("step_count", range(8))
def test_blocks_resume_within_a_round_with_the_very_same_batches(numbered, step_count):
    stream = numbered(100).stream(shuffle="blocks", lanes=12, run_rows=2, batch_size=4)
    whole = list(in_turn(stream, 3))
    stream.load_state_dict(state_after(stream, 3, step_count))
    assert list(in_turn(stream, 3)) == whole[step_count:]
