"""`state_dict` counts delivered rows; a resume replays the script without reading payloads."""

import itertools
import json
import pickle
from pathlib import Path

import pytest
from lua_support import WALK, loader_of, row_numbers, source_of

import ultar_dataloader as ultar
from support import numbered_members, write_tar

COUNT = 8


@pytest.fixture
def config(tmp_path):
    shard = write_tar(tmp_path / "a.tar", numbered_members(range(COUNT)))
    ultar.index(shard)
    return {"shard": shard}


def state_after(loader, step):
    assert len(list(itertools.islice(loader, step))) == step
    return json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize("budget_bytes", [1, 1 << 28])
@pytest.mark.parametrize("step", range(COUNT + 1))
def test_a_resume_gives_the_rest_and_reads_no_skipped_row(config, step, budget_bytes):
    state = state_after(loader_of(WALK, config, budget_bytes=budget_bytes), step)
    # Reading a skipped row would now raise StaleIndexError.
    write_tar(config["shard"], numbered_members([*[9] * step, *range(step, COUNT)]))
    resumed = loader_of(WALK, config)
    resumed.load_state_dict(state)
    assert resumed.state_dict() == state
    assert row_numbers(resumed) == list(range(step, COUNT))


def test_a_resumed_loader_counts_on_and_then_starts_over(config):
    loader = loader_of(WALK, config)
    loader.load_state_dict(state_after(loader, 2))
    loader.load_state_dict(state_after(loader, 3))
    assert row_numbers(loader) == [5, 6, 7]
    assert row_numbers(loader) == list(range(COUNT))


def test_a_pickle_starts_over_unless_it_was_restored(config):
    loader = loader_of(WALK, config)
    rows = iter(loader)
    next(rows)
    clone = pickle.loads(pickle.dumps(loader))
    assert clone.state_dict() == loader.state_dict()
    assert row_numbers(clone) == list(range(COUNT))
    loader.load_state_dict(loader.state_dict())
    assert (
        row_numbers(pickle.loads(pickle.dumps(loader))) == row_numbers(rows) == [*range(1, COUNT)]
    )


@pytest.mark.parametrize(
    "change", [{"src": "return 1"}, {"config": {}}, {"rank": 1}, {"world_size": 3}], ids=str
)
def test_another_loaders_state_is_refused_with_the_difference(config, change):
    arguments = {"src": source_of(WALK), "config": config, "world_size": 2}
    state = ultar.DataLoader(**arguments).state_dict()
    name = next(iter(change)).replace("src", "script")
    with pytest.raises(ultar.CheckpointError, match=f": {name} is "):
        ultar.DataLoader(**arguments | change).load_state_dict(state)


@pytest.mark.parametrize(
    "damage", [{"position": -1}, {"position": "2"}, {"version": 99}, {"format": None}], ids=str
)
def test_a_damaged_state_is_refused(config, damage):
    loader = loader_of(WALK, config)
    with pytest.raises(ultar.CheckpointError, match=next(iter(damage))):
        loader.load_state_dict(loader.state_dict() | damage)


def test_the_golden_states_go_on_after_their_two_rows():
    golden = json.loads(Path(__file__).with_name("golden_script_states.json").read_text())
    for state in golden["states"]:
        loader = ultar.DataLoader(golden["script"])
        loader.load_state_dict(state)
        assert [row["n"] for row in loader] == [b"3", b"4", b"5"]


def test_a_state_beyond_the_scripts_end_is_refused(config):
    loader = loader_of(WALK, config)
    loader.load_state_dict(state_after(loader, 5))
    ultar.index(write_tar(config["shard"], numbered_members(range(4))))
    with pytest.raises(ultar.CheckpointError, match=r"row 5.* only 4"):
        list(loader)
