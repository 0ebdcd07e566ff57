"""`len`, `[i]`, slices, `take` and iteration number the rows through the shards."""

import numpy
import pytest

import ultar_dataloader as ultar
from support import numbers_of, write_numbered

pytestmark = pytest.mark.filterwarnings("ignore:.*has no rows:ultar_dataloader.UltarWarning")

COUNT = 560


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, backend):
    # An index block holds 256 rows.
    folder = write_numbered(tmp_path_factory.mktemp("rows"), [0, 256, 1, 0, 0, 303, 0])
    return ultar.Dataset(folder, io=backend)


def test_rows_are_numbered_through_the_shards(dataset):
    assert len(dataset) == COUNT
    assert numbers_of(dataset[i] for i in range(COUNT)) == list(range(COUNT))


def test_each_iteration_gives_all_rows_whatever_the_rank(dataset, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert numbers_of(dataset) == numbers_of(dataset) == list(range(COUNT))


def test_two_iterations_do_not_disturb_each_other(dataset):
    pairs = list(zip(dataset, dataset, strict=True))
    assert numbers_of(x for x, _ in pairs) == numbers_of(y for _, y in pairs) == list(range(COUNT))


@pytest.mark.parametrize("number", [-1, -COUNT, numpy.int8(-3), numpy.uint64(257), numpy.array(7)])
def test_negative_and_numpy_numbers_count_as_in_a_list(dataset, number):
    assert numbers_of([dataset[number]]) == [range(COUNT)[number]]


@pytest.mark.parametrize(
    "part", [slice(250, 260), slice(None, None, -97), slice(-3, 10**30), slice(5, 5)], ids=str
)
def test_a_slice_is_a_list_of_samples(dataset, part):
    assert numbers_of(dataset[part]) == list(range(COUNT)[part])


@pytest.mark.parametrize("container", [list, iter, numpy.array])
@pytest.mark.parametrize("numbers", [[], [9, 2, 9], [559, 0, -1, 256, 255]], ids=str)
def test_take_keeps_order_and_repeats(dataset, numbers, container):
    assert numbers_of(dataset.take(container(numbers))) == [n % COUNT for n in numbers]


def test_samples_are_the_callers_own(dataset):
    first, second = dataset.take([9, 9])
    first.clear()
    assert numbers_of([second, dataset[9]]) == [9, 9]


@pytest.mark.parametrize("number", [COUNT, -COUNT - 1, 2**64, -(2**64)])
def test_a_number_out_of_range_is_an_index_error(dataset, number):
    with pytest.raises(IndexError, match=f"{number} .* {COUNT} rows"):
        dataset[number]
    with pytest.raises(IndexError):
        dataset.take([0, number])


@pytest.mark.parametrize(
    "number", [1.0, "1", None, True, numpy.True_, numpy.array([0, 1])], ids=repr
)
def test_what_is_no_row_number_is_a_type_error(dataset, number):
    with pytest.raises(TypeError):
        dataset[number]
    with pytest.raises(TypeError):
        dataset.take([number])


def test_shards_without_rows_make_an_empty_dataset(tmp_path):
    dataset = ultar.Dataset(write_numbered(tmp_path, [0, 0]))
    assert (len(dataset), list(dataset), dataset[:]) == (0, [], [])
    with pytest.raises(IndexError):
        dataset[0]


def test_a_key_in_brackets_is_referred_to_get(dataset):
    with pytest.raises(TypeError, match=r"use get\('000001'\)"):
        dataset["000001"]
