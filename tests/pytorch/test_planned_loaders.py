"""`StreamLoader` over a plan."""

import itertools

import numpy as np
import pytest

import ultar_dataloader as ultar
from support import write_numbered

pytest.importorskip("torch")

from ultar_dataloader.torch import StreamLoader


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("batch_size", [None, 3])
@pytest.mark.parametrize("is_mix", [False, True])
def test_groups_are_collated_and_resume_on_other_workers(tmp_path, batch_size, is_mix):
    dataset = ultar.Dataset(write_numbered(tmp_path, [60, 40]))
    options = {
        "shuffle": True,
        "plan": ultar.Bins(np.arange(100) % 9, 16),
        "batch_size": batch_size,
    }
    if is_mix:
        halves = {"a": dataset.select(range(50)), "b": dataset.select(range(50, 100))}
        stream = ultar.mix(halves, schedule={40: [1, 4]}, limit=90, **options)
    else:
        stream = dataset.stream(**options)

    def keys_of(steps, of_group):
        return [list(map(of_group, step if batch_size else [step])) for step in steps]

    first, second = (StreamLoader(stream, num_workers=count) for count in (2, 3))
    expected = keys_of(stream, lambda group: [sample["__key__"] for sample in group])
    batches = list(itertools.islice(first, 5))
    second.load_state_dict(first.state_dict())
    batches += list(second)
    assert keys_of(batches, lambda batch: batch["__key__"]) == expected
    assert len(first) == len(expected)
    assert second.stats()["rows"] == sum(len(group) for step in expected[5:] for group in step)
