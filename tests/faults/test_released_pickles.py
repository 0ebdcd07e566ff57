"""Pickles, states, indexes and versions that the release with formats 1 has written."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

import ultar_dataloader as ultar
from support import REPOSITORY

GOLDEN = REPOSITORY / "tests/golden/1/pickles"
EXPECTED = json.loads((GOLDEN / "expected.json").read_text())

VIEWS = {
    "dataset": lambda data: data,
    "subset": lambda data: data.select([3, 1]),
    "join": lambda data: data.join("side", how="left"),
    "table": lambda data: data.join("labels.csv"),
    "version": lambda data: ultar.Dataset("edited"),
}


@pytest.fixture(autouse=True)
def _beside_the_data(tmp_path, monkeypatch):
    """The pickles name their files below /proc/self/cwd."""
    monkeypatch.chdir(shutil.copytree(GOLDEN, tmp_path / "copy"))


def plain(value):
    if isinstance(value, bytes):
        return value.decode()
    if hasattr(value, "items"):
        return {name: plain(item) for name, item in value.items() if name != "__url__"}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("name", EXPECTED)
def test_a_pickle_gives_what_it_gave_then_and_can_be_pickled_again(name):
    if name.startswith("torch"):
        pytest.importorskip("torch")
    loaded = pickle.loads(Path(f"{name}.pickle").read_bytes())
    again = pickle.loads(pickle.dumps(loaded))
    assert plain(list(loaded)) == plain(list(again)) == EXPECTED[name]["gives"]


def test_a_pickled_dataset_can_do_all_that_a_new_one_can():
    dataset = pickle.loads(Path("dataset.pickle").read_bytes())
    assert dataset.get("000004")["txt"] == b"row 4"
    assert dataset.identity == ultar.Dataset("data").identity
    assert len(dataset.join("labels.csv").stream(shuffle=True)) == 3


@pytest.mark.parametrize("is_indexed_again", [False, True])
@pytest.mark.parametrize("name", VIEWS)
def test_a_state_resumes_even_after_the_shards_are_indexed_again(name, is_indexed_again):
    if is_indexed_again:
        ultar.index(["data", "side", "edited"], force=True, checksums=True)
    stream = VIEWS[name](ultar.Dataset("data")).stream(shuffle=True)
    stream.load_state_dict(EXPECTED[name]["state"])
    assert [sample["__key__"] for sample in stream] == EXPECTED[name]["then"]
