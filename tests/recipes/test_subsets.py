"""`select`, `split` and `metadata`."""

import json
import pickle

import numpy as np
import pytest

import ultar_dataloader as ultar
from format_reader import wyhash
from support import numbers_of, write_numbered, write_tar


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = write_numbered(tmp_path_factory.mktemp("subsets"), [300, 0, 700])
    with pytest.warns(ultar.UltarWarning, match="no rows"):
        ultar.index(folder, keys=True, meta_rule=".json:.n")
    return ultar.Dataset(folder)


def column_of(tmp_path, values):
    """Each value is in a shard of its own, and `...` is left out of its document."""
    for i, value in enumerate(values):
        document = {} if value is ... else {"v": value}
        write_tar(tmp_path / f"{i}.tar", [(f"{i}.json", json.dumps(document).encode())])
    ultar.index(tmp_path, meta_rule=".json:.v")
    return ultar.Dataset(tmp_path).metadata(".v")


@pytest.mark.parametrize(
    ("rows", "numbers"),
    [
        ([900, 2, 900, -1], [900, 2, 900, 999]),
        (np.array([5, 4], np.uint8), [5, 4]),
        (range(998, 990, -4), [998, 994]),
        (slice(-2, None), [998, 999]),
        ({8, 3}, [3, 8]),
        (iter([1, 2]), [1, 2]),
        (np.arange(1000) % 400 == 0, [0, 400, 800]),
        ([n == 7 for n in range(1000)], [7]),
        ([], []),
    ],
)
def test_select_takes_numbers_or_a_mask(dataset, rows, numbers):
    subset = dataset.select(rows)
    assert numbers_of(subset) == numbers_of(subset[:]) == numbers
    assert subset.metadata("n").tolist() == numbers


@pytest.mark.parametrize(
    ("rows", "error"),
    [
        ([1000], IndexError),
        ([-1001], IndexError),
        ([True, False], IndexError),
        (np.array([2**64 - 1], np.uint64), IndexError),
        ([1.0], TypeError),
        (["000001"], TypeError),
        (3, TypeError),
        (None, TypeError),
    ],
)
def test_select_refuses_what_names_no_rows(dataset, rows, error):
    with pytest.raises(error):
        dataset.select(rows)


def test_select_takes_keys_and_subsets_nest(dataset):
    subset = dataset.select(keys=["000900", "000002", "000500"])
    assert numbers_of(subset) == [900, 2, 500]
    assert numbers_of(subset.select([2, 0])) == [500, 900]
    assert numbers_of(subset.select(keys={"000500", "000002"})) == [2, 500]
    with pytest.raises(KeyError, match="000003"):
        subset.select(keys=["000003"])


def test_a_subset_does_not_follow_the_array_that_made_it(dataset):
    rows = np.array([1, 2], np.int32)
    subset = dataset.select(rows)
    rows[:] = 0
    assert numbers_of(subset) == [1, 2]


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_subset_shuffles_and_resumes_and_no_other_takes_its_state(dataset, shuffle):
    subset = dataset.select(dataset.metadata(".n") % 3 == 0)
    whole = numbers_of(subset.stream(shuffle=shuffle))
    assert sorted(whole) == list(range(0, 1000, 3)) != whole
    stream = subset.stream(shuffle=shuffle)
    head = numbers_of(next(stream) for _ in range(10))
    resumed = pickle.loads(pickle.dumps(subset)).stream(shuffle=shuffle)
    resumed.load_state_dict(stream.state_dict())
    assert head + numbers_of(resumed) == whole
    with pytest.raises(ultar.CheckpointError):
        dataset.select(range(334)).stream(shuffle=shuffle).load_state_dict(stream.state_dict())


def test_the_identity_of_a_subset_is_pinned(dataset):
    details = dataset.select([3, 1]).stream().state_dict()["details"]
    assert '"identity":"089e1e39798e1d9dc357028e2e441400"' in details


@pytest.mark.parametrize("seed", [0, 1, -5])
def test_a_split_follows_the_hash_that_the_manual_gives(dataset, seed):
    tenths = [10 * wyhash(b"%06d" % n, seed % 2**64) >> 64 for n in range(1000)]
    wanted = [[n for n in range(1000) if tenths[n] in part] for part in (range(8), [8], [], [9])]
    for fractions in ([0.8, 0.1, 0, 0.1], [8, 1, 0, 1]):
        assert list(map(numbers_of, dataset.split(fractions, seed=seed))) == wanted
    assert 60 < len(wanted[1]) < 140


def test_a_validation_set_stays_one_as_data_is_added(dataset):
    _, later = dataset.split([0.9, 0.1])
    _, earlier = ultar.Dataset(dataset.shards[2]).split([0.9, 0.1])
    assert numbers_of(earlier) == [n for n in numbers_of(later) if n >= 300]
    _, of_subset = dataset.select(range(999, 299, -1)).split([0.9, 0.1])
    assert numbers_of(of_subset) == numbers_of(earlier)[::-1]


@pytest.mark.parametrize("fractions", [[], [0, 0], [0.8, 0.1], [1.5, -0.5], [float("nan")]])
def test_unclear_fractions_are_refused(dataset, fractions):
    with pytest.raises(ValueError, match="fractions"):
        dataset.split(fractions)


@pytest.mark.parametrize(
    ("values", "kind", "wanted"),
    [
        ([1, -(2**63)], "int64", None),
        ([True, False], "bool", None),
        ([1, 2.5], "float64", None),
        ([1, ..., None], "float64", [1, np.nan, np.nan]),
        ([2**53 + 1, ...], "object", [2**53 + 1, None]),
        ([2**63, 1], "object", None),
        ([True, 2], "object", None),
        (["007", "é", ...], "object", ["007", "é", None]),
        ([[1, 2], [3, 4]], "object", None),
        ([{"a": [1]}, 1.5], "object", None),
    ],
)
def test_metadata_has_the_type_that_loses_nothing(tmp_path, values, kind, wanted):
    column = column_of(tmp_path, values)
    assert (column.dtype, column.shape) == (kind, (len(values),))
    np.testing.assert_equal(column.tolist(), wanted or values)


def test_metadata_reads_no_shard(tmp_path):
    ultar.index(write_numbered(tmp_path, [300, 2]), meta_rule=".json:.n")
    dataset = ultar.Dataset(tmp_path)
    for shard in tmp_path.glob("*.tar"):
        shard.unlink()
    assert dataset.metadata(".n").tolist() == list(range(302))


def test_a_shard_without_the_query_is_named(tmp_path):
    ultar.index(write_numbered(tmp_path, [2, 2]) / "0000.tar", meta_rule=".json:.n")
    with pytest.raises(ultar.MissingMetadataError, match=r"0001\.tar.*--meta-rule '\.json:\.n'"):
        ultar.Dataset(tmp_path).metadata(".n")


def test_a_part_is_split_again_in_the_given_fractions(dataset):
    for part in dataset.split([1, 1]):
        for rows in (part, part.select(having="txt").split([1, 0], seed=1)[0].split([1])[0]):
            most, few = (set(numbers_of(x)) for x in rows.split([8, 2]))
            assert most | few == set(numbers_of(part)) and not most & few
            assert 0.13 < len(few) / len(part) < 0.27
