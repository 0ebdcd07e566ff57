"""Rows that cannot be read or transformed: raised, or replaced."""

import json

import pytest

import ultar_dataloader as ultar
from support import numbers_of, write_numbered, write_tar

BAD = {5, 6, 21}


@pytest.fixture
def damaged(tmp_path):
    """Thirty rows, of which those in BAD have had their first header changed since indexing."""
    dataset = ultar.Dataset(write_numbered(tmp_path, [30]))
    with open(dataset.shards[0], "r+b") as shard:
        for number in BAD:
            shard.seek(2048 * number)
            shard.write(b"X")
    return dataset


def reject_bad(sample):
    if int(sample["__key__"]) in BAD:
        raise OSError("broken data stream")
    return sample


def test_by_default_a_bad_row_raises_after_the_rows_before_it_and_is_not_skipped(damaged):
    stream, seen = damaged.stream(), []
    for _ in range(2):
        with pytest.raises(ultar.StaleIndexError, match=r"0000\.tar"):
            seen.extend(stream)
        assert numbers_of(seen) == [0, 1, 2, 3, 4]
        assert stream.state_dict()["position"] == 5


def test_a_transform_s_error_names_the_sample(numbered):
    with pytest.raises(OSError, match=r"(?s)broken data stream.*'000005'"):
        list(numbered(30).stream(transform=reject_bad))


def test_a_transform_cannot_end_the_epoch_in_silence(numbered):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(numbered(30).stream(transform=lambda sample: next(iter(()))))


@pytest.mark.parametrize("fault", ["read", "transform"])
def test_substitutes_fill_the_places_of_bad_rows_on_any_world_size(
    damaged, numbered, fault, caplog
):
    dataset, transform = (damaged, None) if fault == "read" else (numbered(30), reject_bad)
    stream = dataset.stream(on_error="replace", transform=transform)
    rows = numbers_of(stream)
    assert [n for n, row in enumerate(rows) if n != row] == sorted(BAD)
    assert len(rows) == 30
    assert BAD.isdisjoint(rows)
    assert stream.stats()["errors"] == len(caplog.records) >= 3
    assert all(f"'{number:06d}'" in caplog.text for number in BAD)

    for rank in range(3):
        options = {"rank": rank, "world_size": 3, "batch_size": 5, "transform": transform}
        batches = [numbers_of(batch) for batch in dataset.stream(on_error="replace", **options)]
        assert batches == [rows[rank:15:3], rows[15 + rank :: 3]]


def test_columns_get_the_same_substitutes(damaged):
    (batch,) = damaged.stream(on_error="replace", batch_size=30, columns=True)
    assert list(batch["txt"]) == [sample["txt"] for sample in damaged.stream(on_error="replace")]


def test_replacing_stops_at_max_errors(damaged, numbered):
    with pytest.raises(ultar.UltarError, match=r"max_errors=2.*0000\.tar"):
        list(damaged.stream(on_error="replace", max_errors=2))
    with pytest.raises(ultar.UltarError, match="max_errors=100"):
        list(numbered(1).stream(on_error="replace", transform=lambda sample: 1 / 0))


@pytest.mark.parametrize("plan", [ultar.Bins, ultar.Padded])
def test_a_bad_row_that_is_the_shortest_of_a_plan_is_left_out(tmp_path, plan):
    members = {f"{i:03d}.json": json.dumps("word " * (1 + i % 20)).encode() for i in range(200)}
    dataset = ultar.Dataset(write_tar(tmp_path / "0.tar", members | {"007.json": b""}))
    stream = dataset.stream(plan=plan(dataset.sizes("json"), 500), decode=True, on_error="replace")
    assert len({sample["__key__"] for group in stream for sample in group}) == 199
    assert [each.key for each in stream.failures] == ["007"]
