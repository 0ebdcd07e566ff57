"""A file that changes in the middle of an epoch gives the right bytes or an error that names it."""

import os
import shutil

import pytest

import ultar_dataloader as ultar
from support import numbers_of, write_numbered

ROWS = 3000

CHANGES = {
    "emptied": lambda path, other: os.truncate(path, 0),
    "halved": lambda path, other: os.truncate(path, path.stat().st_size // 2),
    "overwritten": lambda path, other: path.write_bytes(other.read_bytes()),
    "replaced": lambda path, other: shutil.copy(other, path.with_name("new")).replace(path),
    "deleted": lambda path, other: path.unlink(),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = write_numbered(tmp_path_factory.mktemp("original"), [ROWS // 2] * 2)
    ultar.index(folder)
    return folder


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", ["0001.tar", "0001.tar.utix"])
@pytest.mark.parametrize("change", CHANGES)
def test_an_epoch_is_right_as_far_as_it_goes(original, tmp_path, backend, change, name, shuffle):
    folder = shutil.copytree(original, tmp_path / "data")
    expected = numbers_of(ultar.Dataset(original).stream(shuffle=shuffle))
    dataset = ultar.Dataset(folder, io=backend, build_index=False)
    stream = dataset.stream(shuffle=shuffle, budget_bytes=50_000)
    found = numbers_of([next(stream), dataset[ROWS // 2]])[:1]

    CHANGES[change](folder / name, folder / name.replace("1", "0"))
    try:
        for sample in stream:
            found += numbers_of([sample])
    except ultar.UltarError as error:
        assert "0001.tar" in str(error)
        for path in original.glob("0001.*"):
            shutil.copy2(path, folder)
        found += numbers_of(stream)
    else:
        # An open file outlives its name, and an index may be in memory already.
        assert change in ("replaced", "deleted") or name.endswith(".utix")
    assert found == expected
