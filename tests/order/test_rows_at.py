"""`rows_at` names the rows that a stream really gives."""

import itertools

import numpy as np
import pytest

import ultar_dataloader as ultar
from support import numbers_of, write_numbered
from workers import steps_in_turn

pytestmark = pytest.mark.filterwarnings("ignore:.*read amplification")

OPTIONS = [
    {"shuffle": True},
    {"shuffle": True, "uneven": "drop", "drop_last": True},
    {"shuffle": "blocks", "run_rows": 3, "lanes": 6},
    {"shuffle": True, "epoch_rows": 20},
    {"shuffle": True, "weights": np.arange(47) / 20},
    {"shuffle": True, "plan": ultar.Bins(np.arange(47) % 4 + 1, 6)},
]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return ultar.Dataset(write_numbered(tmp_path_factory.mktemp("data"), [30, 17]))


def flat(batch):
    return numbers_of(itertools.chain.from_iterable(batch) if isinstance(batch[0], list) else batch)


def rows(ranks):
    return [[row for _, row in own] for own in ranks]


@pytest.mark.parametrize("options", OPTIONS)
def test_every_step_is_found_from_before_it_and_from_after(dataset, options):
    def stream(rank):
        return dataset.stream(rank=rank, world_size=3, batch_size=2, epochs=2, **options)

    steps = [list(map(flat, x)) for x in zip(*map(stream, range(3)), strict=True)]
    assert [rows(stream(1).rows_at(i)) for i in range(len(steps))] == steps
    going = stream(0)
    for count, _ in enumerate(going, 1):
        assert [rows(going.rows_at(-i)) for i in (1, count)] == [steps[count - 1], steps[0]]
    with pytest.raises(IndexError, match="has ended"):
        stream(0).rows_at(len(steps))


def test_workers_deal_out_blocks(dataset):
    def stream():
        return dataset.stream(world_size=1, batch_size=4, **OPTIONS[2])

    steps = [flat(batch) for (batch,) in steps_in_turn(stream(), 3)]
    assert [rows(stream().rows_at(i, workers=3))[0] for i in range(12)] == steps


def test_a_mix_names_its_datasets_and_reads_nothing(dataset):
    def stream(**more):
        return ultar.mix({"a": dataset, "b": dataset}, [2, 1], batch_size=5, **more)

    batch = next(stream(start=5 * 10**12))
    far = stream()
    assert far.rows_at(10**12) == [[(x["__source__"], int(x["__key__"])) for x in batch]]
    assert far.stats()["bytes_fetched"] == 0
