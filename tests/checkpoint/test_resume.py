"""A state resumes exactly: on any world size, and on each rank by itself."""

import itertools
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ultar_dataloader as ultar
from support import numbers_of

pytestmark = pytest.mark.filterwarnings("ignore:.*amplification")

BLOCKS = {"shuffle": "blocks", "lanes": 4, "run_rows": 3}
ORDERS = st.sampled_from([{}, {"shuffle": True}, BLOCKS])


def stored(stream):
    return json.loads(json.dumps(stream.state_dict()))


def keys_of(step):
    if isinstance(step, list):
        return [sample["__key__"] for sample in step]
    return step["__key__"]


@pytest.mark.parametrize("uneven", ["pad", "drop", "keep"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": True, "start": 5, "limit": 31},
        {**BLOCKS, "batch_size": 3},
        {"shuffle": True, "batch_size": 2, "drop_last": True},
        {"shuffle": True, "batch_size": 3, "columns": True},
        {"shuffle": True, "transform": dict},
        {"weights": [2, 1], "limit": 31},
    ],
    ids=str,
)
def test_each_rank_resumes_itself_at_every_step(numbered, options, uneven):
    def new_stream(rank):
        arguments = {"rank": rank, "world_size": 3, "uneven": uneven, **options}
        if "weights" in options:
            return ultar.mix([numbered(7), numbered(23, prefix="b")], **arguments)
        return numbered(23).stream(epochs=2, **arguments)

    for rank in (0, 2):
        stream = new_stream(rank)
        states, steps = [stored(stream)], []
        for step in stream:
            steps.append(keys_of(step))
            states.append(stored(stream))
        assert len(steps) == len(stream) > 0
        for count, state in enumerate([*states, stored(stream)]):
            resumed = new_stream(rank)
            resumed.load_state_dict(state)
            assert [keys_of(step) for step in resumed] == steps[count:]


@settings(max_examples=150)
@given(
    order=ORDERS,
    uneven=st.sampled_from(["pad", "keep"]),
    legs=st.lists(st.tuples(st.integers(1, 5), st.integers(1, 3), st.integers(0, 6)), max_size=3),
    last_world_size=st.integers(1, 5),
)
def test_any_rank_s_state_resumes_on_any_world_size(numbered, order, uneven, legs, last_world_size):
    dataset = numbered(23)
    expected = numbers_of(dataset.stream(epochs=2, **order))
    state, position = stored(dataset.stream(**order)), 0
    for world_size, batch_size, step_count in [*legs, (last_world_size, 1, 99)]:
        options = {"world_size": world_size, "batch_size": batch_size, "uneven": uneven, **order}
        streams = [dataset.stream(rank=rank, epochs=2, **options) for rank in range(world_size)]
        for stream in streams:
            stream.load_state_dict(state)
        for _ in range(step_count):
            batches = [numbers_of(next(stream, [])) for stream in streams]
            rows = [n for turn in itertools.zip_longest(*batches) for n in turn if n is not None]
            stop = min(46, position - position % 23 + 23) if uneven == "pad" else 46
            fresh = rows[: stop - position]
            assert fresh == expected[position : position + len(fresh)]
            assert len(rows) - len(fresh) < (world_size if uneven == "pad" else 1)
            position += len(fresh)
        state = stored(streams[-1])
        assert all(stored(stream) == state for stream in streams)
    assert position == 46


def test_a_state_counts_what_was_delivered_and_resuming_reads_no_earlier_row(numbered):
    stream = numbered(5000).stream()
    for _ in range(4900):
        next(stream)
    assert stream.state_dict()["position"] == 4900
    assert len(json.dumps(stream.state_dict())) < 400
    resumed = numbered(5000).stream()
    resumed.load_state_dict(stream.state_dict())
    assert numbers_of(resumed) == list(range(4900, 5000))
    assert resumed.stats()["bytes_fetched"] <= 100 * 2048


def test_set_epoch_does_not_undo_a_resume_in_that_epoch(numbered):
    stream, resumed = (numbered(23).stream(shuffle=True) for _ in range(2))
    stream.set_epoch(3)
    next(stream)
    resumed.load_state_dict(stored(stream))
    resumed.set_epoch(3)
    assert numbers_of(resumed) == numbers_of(stream)


def test_a_dataset_that_has_only_moved_is_the_same(numbered, tmp_path):
    stream = numbered(23).stream(shuffle=True)
    next(stream)
    for i, shard in enumerate(numbered(23).shards):
        shutil.copyfile(shard, tmp_path / f"renamed-{i}.tar")
    moved = ultar.Dataset(tmp_path).stream(shuffle=True)
    moved.load_state_dict(stored(stream))
    assert numbers_of(moved) == numbers_of(stream)


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        ({"row_count": 24}, BLOCKS, "rows is 23 in the state and 24 here"),
        ({"row_count": 23, "prefix": "b"}, BLOCKS, "dataset is '"),
        ({"row_count": 23}, BLOCKS | {"seed": 1}, "seed is 0 in the state and 1 here"),
        ({"row_count": 23}, BLOCKS | {"lanes": 2}, "lanes is 4 in the state and 2 here"),
        ({"row_count": 23}, {"shuffle": True}, "shuffle is 'blocks' in the state and True here"),
    ],
)
def test_the_state_of_another_order_is_refused_by_name(numbered, dataset, options, message):
    state = numbered(23).stream(**BLOCKS).state_dict()
    with pytest.raises(ultar.CheckpointError, match=message):
        numbered(**dataset).stream(**options).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4}, "upgrade"),
        ({"format": "other"}, "not the state of a stream"),
        ({"position": -1}, "'position'"),
        ({"position": None}, "'position'"),
        ({"epoch": 2**62}, "'epoch'"),
        ({"details": "{"}, "'details'"),
        ({"details": '{"seed": "0"}'}, r"Expected `int`, got `str` - at `\$.seed`"),
    ],
)
def test_a_damaged_state_is_refused_and_changes_nothing(numbered, change, message):
    stream = numbered(23).stream()
    next(stream)
    with pytest.raises(ultar.CheckpointError, match=message):
        stream.load_state_dict(stream.state_dict() | change)
    assert numbers_of(stream) == list(range(1, 23))


GOLDEN = json.loads((Path(__file__).parent / "golden_states.json").read_text())


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case["name"])
def test_a_stored_state_goes_on_with_the_rows_that_it_always_has(numbered, case):
    dataset = numbered(case["rows"])
    if "weights" in case["arguments"]:
        stream = ultar.mix([dataset, numbered(7, prefix="b")], **case["arguments"])
    else:
        stream = dataset.stream(**case["arguments"])
    stream.load_state_dict(case["state"])
    assert stream.state_dict()["position"] == case["state"]["position"]
    assert numbers_of(itertools.islice(stream, len(case["next"]))) == case["next"]
