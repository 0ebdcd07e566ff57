"""Blends of datasets."""

import collections
import itertools
import json

import pytest

import ultar_dataloader as ultar
from support import numbers_of, write_numbered


@pytest.fixture
def pair(numbered):
    return [numbered(7), numbered(23, prefix="b")]


def labelled(samples):
    return [(sample["__source__"], sample["__key__"]) for sample in samples]


def keys_by_source(pairs):
    return [[key for source, key in pairs if source == i] for i in (0, 1)]


@pytest.mark.parametrize(
    ("weights", "first_count"),
    [([3, 1], 900), ([0.1, 0.2], 400), ([0.99, 0.01], 1188), ([0, 1], 0)],
)
def test_the_proportions_are_exact(pair, weights, first_count):
    sources = [sample["__source__"] for sample in ultar.mix(pair, weights=weights, limit=1200)]
    assert sources.count(0) == first_count
    counts = itertools.accumulate(source == 0 for source in sources)
    assert all(abs(count - n * first_count / 1200) < 3 for n, count in enumerate(counts, 1))


@pytest.mark.parametrize("weights", [[1, 1], [3, 1], [0.7, 0.3], [0.5001, 0.4999], [3.14159, 1]])
@pytest.mark.parametrize("world_size", [2, 4, 10, 64])
def test_every_rank_has_the_proportions_to_within_half_a_percent(pair, weights, world_size):
    for rank in (0, 1, world_size - 1):
        stream = ultar.mix(pair, weights, rank=rank, world_size=world_size, limit=2000 * world_size)
        count = sum(sample["__source__"] == 0 for sample in stream)
        assert abs(count - 2000 * weights[0] / sum(weights)) <= 10


def test_each_source_cycles_through_its_own_epochs(pair):
    samples = list(ultar.mix(pair, [1, 1], seed=5, limit=92))
    own = numbers_of(sample for sample in samples if sample["__source__"] == 1)
    assert sorted(own[:23]) == sorted(own[23:]) == list(range(23))
    assert own[:23] != own[23:]


def test_the_order_does_not_depend_on_the_world_size(pair):
    whole = ultar.mix(pair, [2, 3], limit=60)
    ranks = [labelled(whole.stream(rank=rank, world_size=4)) for rank in range(4)]
    assert [pair for turn in zip(*ranks, strict=True) for pair in turn] == labelled(whole)


def test_new_weights_keep_each_source_s_place(pair):
    usual = keys_by_source(labelled(ultar.mix(pair, [1, 1], limit=400)))
    seen, state = [], None
    for weights, count in [([1, 1], 11), ([1, 4], 50), ([0, 1], 3), ([5, 1], 30)]:
        stream = ultar.mix(pair, weights)
        if state:
            stream.load_state_dict(state)
        leg = labelled(itertools.islice(stream, count))
        assert abs(len(keys_by_source(leg)[0]) - count * weights[0] / sum(weights)) < 1
        seen += leg
        state = stream.state_dict()
    for keys, expected, place in zip(keys_by_source(seen), usual, stream.places(), strict=True):
        assert keys == expected[:place]


def test_sources_keep_their_names_and_their_fields(pair):
    datasets = {"a": pair[0], "b": ultar.Dataset(pair[1].shards, fields=["json"])}
    stream = ultar.mix(datasets, {"b": 1, "a": 3}, limit=8)
    shapes = collections.Counter((sample["__source__"], "txt" in sample) for sample in stream)
    assert shapes == {("a", True): 6, ("b", False): 2}
    (batch,) = stream.stream(batch_size=8, columns=True)
    assert [source == "a" for source in batch["__source__"]] == list(batch["txt"].present)


def test_without_weights_every_row_is_equally_likely(pair):
    assert len(set(labelled(ultar.mix(pair, limit=30)))) == 30


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, float("nan")]])
def test_wrong_weights_are_refused(pair, weights):
    with pytest.raises(ValueError, match="weights"):
        ultar.mix(pair, weights)


def test_the_state_of_other_sources_is_refused(pair):
    with pytest.raises(ultar.CheckpointError, match=r"rows is \[7, 23\] in the state"):
        ultar.mix(pair[::-1]).load_state_dict(ultar.mix(pair).state_dict())


def test_a_state_whose_places_pass_the_limit_is_refused(tmp_path):
    dataset = ultar.Dataset(write_numbered(tmp_path, [3]))
    mixed = ultar.mix([dataset, dataset])
    state = mixed.state_dict() | {"position": 40}
    details = json.loads(state["details"])
    details["sources"][1]["place"] = 2**62
    state["details"] = json.dumps(details)
    with pytest.raises(ultar.CheckpointError):
        mixed.load_state_dict(state)
