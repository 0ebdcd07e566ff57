"""`on_error="skip"`, `failures` and `max_error_rate`."""

import itertools

import pytest

import ultar_dataloader as ultar
from support import flip_bit_in, numbers_of, text_of, write_numbered


def rejecting(numbers):
    def check(sample):
        if int(sample["__key__"]) in numbers:
            raise OSError("a broken image")
        return sample

    return check


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("batch_size", [None, 2])
def test_bad_rows_are_left_out_and_listed_once_also_across_a_resume(numbered, threads, batch_size):
    def stream():
        options = {"threads": threads, "batch_size": batch_size, "epochs": 2}
        return numbered(12).stream(transform=rejecting({2, 3, 7, 11}), on_error="skip", **options)

    whole = stream()
    steps = list(whole)
    samples = itertools.chain(*steps) if batch_size else steps
    assert numbers_of(samples) == [0, 1, 4, 5, 6, 8, 9, 10] * 2 and all(steps)
    assert [failure.row for failure in whole.failures] == [2, 3, 7, 11]
    assert whole.failures[0] == ultar.Failure(
        row=2,
        key="000002",
        shard=numbered(12).shards[0],
        field=None,
        cause="OSError: a broken image",
    )
    assert whole.stats()["errors"] == 8
    for count in range(len(steps)):
        before, after = stream(), stream()
        first = list(itertools.islice(before, count))
        after.load_state_dict(before.state_dict())
        assert first + list(after) == steps


@pytest.mark.parametrize("columns", [False, True])
def test_a_damaged_payload_is_listed_with_its_field(tmp_path, columns):
    ultar.index(write_numbered(tmp_path, [4, 4]), checksums=True)
    flip_bit_in(tmp_path / "0001.tar", text_of(5))
    stream = ultar.Dataset(tmp_path).stream(on_error="skip", batch_size=8, columns=columns)
    (batch,) = stream
    texts = batch["txt"] if columns else [x["txt"] for x in batch]
    assert list(texts) == [text_of(n) for n in range(8) if n != 5]
    (failure,) = stream.failures
    assert (failure.key, failure.shard, failure.field) == ("000005", f"{tmp_path}/0001.tar", "txt")
    assert "checksum" in failure.cause


@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"plan": ultar.Bins([1] * 12, 1)}])
def test_ranks_keep_the_same_steps_unless_they_were_allowed_not_to(numbered, options):
    def step_counts(uneven):
        own = {"transform": rejecting({0, 2}), "on_error": "skip", "uneven": uneven, **options}
        return [len(list(numbered(12).stream(rank=r, world_size=2, **own))) for r in range(2)]

    count = 3 if "batch_size" in options else 6
    with pytest.warns(ultar.UltarWarning, match="left nothing of a step"):
        assert step_counts("pad") == [count, count]
    assert sum(step_counts("keep")) == (5 if "batch_size" in options else 10)


def test_a_rate_lets_a_long_job_pass_and_stops_a_broken_one(numbered):
    dataset, options = numbered(600), {"on_error": "skip", "epochs": 5}
    some = rejecting(range(0, 600, 20))
    with pytest.raises(ultar.UltarError, match="max_errors=100"):
        list(dataset.stream(transform=some, **options))
    assert len(list(dataset.stream(transform=some, max_error_rate=0.06, **options))) == 2850
    with pytest.raises(ultar.UltarError, match=r"max_error_rate=0.06 of the rows \(37 of 37\)"):
        next(dataset.stream(transform=rejecting(range(600)), max_error_rate=0.06, **options))
    with pytest.raises(ValueError, match="needs on_error"):
        dataset.stream(max_error_rate=0.1)


@pytest.mark.parametrize("on_error", ["raise", "replace"])
def test_a_row_that_the_transform_skips_is_no_failure(numbered, on_error):
    def odd(sample):
        if int(sample["__key__"]) % 2 == 0:
            raise ultar.Skip
        return sample

    stream = numbered(300).stream(transform=odd, on_error=on_error, max_errors=1)
    assert numbers_of(stream) == [*range(1, 300, 2)]
    assert (stream.failures, stream.stats()["errors"]) == ([], 0)
