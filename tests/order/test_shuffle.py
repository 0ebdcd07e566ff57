"""The orders mix well, and never change."""

import collections
import itertools
import math

import numpy as np
import pytest

from support import numbers_of
from ultar_dataloader._core import SHUFFLES, Cycle, CycleSource, Permutation


def order_of(row_count, seed, epoch=0, shuffle=True, **shape):
    """The order of a stream, without writing that many rows."""
    order = Permutation(row_count, seed, SHUFFLES[shuffle], **shape)
    positions = range(epoch * row_count, (epoch + 1) * row_count)
    return np.array(Cycle([CycleSource(order)], seed).rows(positions), dtype=np.int64)


def assert_uniform(counts):
    """Chi-squared within five standard deviations of its mean."""
    counts = np.ravel(counts)
    statistic = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert statistic < len(counts) + 5 * math.sqrt(2 * len(counts))


def test_a_stream_has_the_order_that_these_tests_examine(numbered):
    stream = numbered(50).stream(shuffle=True, seed=7, epochs=2)
    assert numbers_of(stream) == [*order_of(50, 7), *order_of(50, 7, epoch=1)]


@pytest.mark.parametrize("row_count", [1, 2, 3, 32, 33, 4097, 65_537, 262_145, 1_000_003])
def test_a_shuffle_is_a_bijection(row_count):
    assert (np.sort(order_of(row_count, 3)) == np.arange(row_count)).all()


@pytest.mark.parametrize("row_count", [2, 3, 5, 32, 33, 65, 100])
def test_every_row_is_equally_likely_at_every_position(row_count):
    counts = np.zeros((row_count, row_count))
    for seed in range(4000):
        counts[np.arange(row_count), order_of(row_count, seed)] += 1
    assert_uniform(counts)


@pytest.mark.parametrize("row_count", [3, 4, 5])
def test_every_order_of_a_tiny_dataset_is_equally_likely(row_count):
    pairs = itertools.product(range(100), range(60))
    counts = collections.Counter(order_of(row_count, *pair).tobytes() for pair in pairs)
    assert len(counts) == math.factorial(row_count)
    assert_uniform(list(counts.values()))


@pytest.mark.parametrize(("row_count", "seeds"), [(7, 3000), (33, 2000), (4097, 50), (70_001, 4)])
@pytest.mark.parametrize("lag", [1, 2])
def test_a_row_says_nothing_about_the_rows_after_it(row_count, seeds, lag):
    distances = np.concatenate(
        [(x[lag:] - x[:-lag]) % row_count for x in (order_of(row_count, s) for s in range(seeds))]
    )
    assert_uniform(np.bincount(distances, minlength=row_count)[1:])


def test_positions_that_differ_in_one_bit_have_unrelated_rows():
    order = order_of(2**18, 0)
    for bit in range(18):
        low = np.flatnonzero(np.arange(2**18) >> bit & 1 == 0)
        differences = order[low] ^ order[low | 1 << bit]
        assert_uniform(np.bincount(differences & 511))
        assert_uniform(np.bincount(differences >> 9))


@pytest.mark.parametrize("row_count", [20, 1000])
def test_no_two_pairs_of_seed_and_epoch_share_an_order(row_count):
    pairs = list(itertools.product(range(50), range(50)))
    assert len({order_of(row_count, *pair).tobytes() for pair in pairs}) == len(pairs)


def test_blocks_mix_many_runs_and_keep_each_in_its_lane():
    order = order_of(64_000, 1, shuffle="blocks", run_rows=10, lane_count=64)
    assert (np.sort(order) == np.arange(64_000)).all()
    assert np.median(abs(np.diff(order))) > 10_000
    for lane in order[:640].reshape(10, 64).T:
        assert np.ptp(lane) == 9 or np.ptp(lane) == 63_999
        assert list(lane) != sorted(lane)


def test_blocks_mix_also_where_the_dataset_is_smaller_than_one_lap():
    order = order_of(5000, 1, shuffle="blocks", run_rows=32, lane_count=768)
    assert np.median(abs(np.diff(order))) > 1000


def test_a_position_among_a_trillion_rows_needs_no_table():
    rows = Cycle([CycleSource(Permutation(10**12, 0, SHUFFLES[True]))], 0).rows(
        range(10**12 - 99, 10**12)
    )
    assert len(set(rows)) == 99
    assert 10**11 < max(rows) < 10**12
