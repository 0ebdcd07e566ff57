"""Batches as one buffer a field."""

import pickle

import numpy as np
import pytest

import ultar_dataloader as ultar
from support import write_tar


@pytest.fixture
def ragged(tmp_path):
    members = [("a.x", b"1"), ("b.x", b""), ("b.Y", b"22"), ("c.y", b"333")]
    (batch,) = ultar.Dataset(write_tar(tmp_path / "a.tar", members)).stream(
        batch_size=4, columns=True
    )
    return batch


@pytest.mark.parametrize("batch_size", [1, 7, 3000])
def test_columns_hold_what_the_samples_do(numbered, batch_size):
    options = {"shuffle": True, "batch_size": batch_size}
    batches = numbered(5000).stream(columns=True, **options)
    for columns, samples in zip(batches, numbered(5000).stream(**options), strict=True):
        assert {name: list(column) for name, column in columns.items()} == {
            name: [sample[name] for sample in samples] for name in samples[0]
        }


def test_an_absent_field_differs_from_an_empty_one(ragged):
    assert list(ragged["x"]) == [b"1", b"", None]
    assert list(pickle.loads(pickle.dumps(ragged))["y"]) == [None, b"22", b"333"]
    assert (ragged["y"].data, list(ragged["y"].offsets)) == (b"22333", [0, 0, 2, 5])


def test_numpy_torch_and_arrow_take_a_column_without_a_copy(ragged):
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("pyarrow")
    column = ragged["y"]
    array, arrow = np.asarray(column.data), column.to_arrow()
    torch.frombuffer(column.data, dtype=torch.uint8)[0] = ord("x")
    assert array.tobytes() == b"x2333"
    assert arrow.to_pylist() == [None, b"x2", b"333"]
    assert np.asarray(column.offsets).ctypes.data == arrow.buffers()[1].address
