"""A state goes on over a later version of its data."""

import itertools
import json
import pickle
import shutil

import numpy as np
import pytest

import ultar_dataloader as ultar
from support import numbered_members, write_numbered, write_tar
from versions_support import numbers, overlay, run

pytestmark = pytest.mark.filterwarnings("ignore:.*read amplification")


@pytest.fixture
def data(tmp_path):
    write_numbered(tmp_path / "data", [12, 12, 12])
    run("commit", tmp_path / "data")
    return tmp_path / "data"


def delete(data, *rows):
    run("delete", data, *(f"{n:06d}" for n in rows))


def add_shard(data, name, rows):
    write_tar(data / name, numbered_members(rows))
    run("commit", data)


def stored(state):
    return json.loads(json.dumps(state))


def stopped(stream, count):
    """The rows so far, the state, and the rows that were to come."""
    seen = numbers(itertools.islice(stream, count))
    return seen, stored(stream.state_dict()), numbers(stream)


def resumed(stream, state):
    stream.load_state_dict(state, allow_changes=True)
    return stream


def shuffled(data, **arguments):
    return ultar.Dataset(data).stream(**{"shuffle": True} | arguments)


@pytest.mark.parametrize("order", [{"shuffle": False}, {}, {"shuffle": "blocks", "run_rows": 3}])
def test_the_epoch_keeps_its_order_and_new_shards_join_the_next(data, order, caplog):
    seen, state, rest = stopped(shuffled(data, epochs=2, **order), 10)
    gone = [seen[3], rest[0], rest[9]]
    delete(data, *gone)
    overlay(data, f"key,cls\n{rest[5]:06d},7\n")
    add_shard(data, "0000a.tar", range(100, 105))

    rows = list(resumed(shuffled(data, epochs=2, **order), state))
    assert numbers(rows[:24]) == [n for n in rest[:26] if n not in gone]
    assert [int(x["__key__"]) for x in rows[:24] if "cls" in x] == [rest[5]]
    fresh = shuffled(data, **order)
    fresh.set_epoch(1)
    assert rows[24:] == list(fresh) and len(fresh) == 38
    assert "3 rows deleted, 1 corrected and 5 added" in caplog.text


def test_without_the_flag_the_error_says_what_has_changed(data):
    _, state, rest = stopped(shuffled(data), 10)
    delete(data, *rest[:2])
    words = "2 rows deleted, 0 corrected and 0 added.*allow_changes=True.*version=1"
    with pytest.raises(ultar.CheckpointError, match=words):
        shuffled(data).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("rewritten", "'0001.tar' has been rewritten"),
        ("edited in place", "'0001.tar' has been rewritten"),
        ("repacked", "'0001.tar' is gone"),
        ("unrelated", "no earlier version"),
        ("bare list", "bare mask or list.*give select a function"),
        ("bare weights, and no cache", "weights= a function.*XDG_CACHE_HOME"),
        ("seed", "seed is 0 in the state"),
    ],
)
def test_a_change_that_cannot_be_followed_is_refused(data, tmp_path, change, words, monkeypatch):
    def stream(data, **arguments):
        dataset = ultar.Dataset(data)
        dataset = dataset.select(range(30)) if change == "bare list" else dataset
        weights = np.ones(len(dataset)) if "weights" in change else None
        return dataset.stream(shuffle=True, weights=weights, **arguments)

    _, state, _ = stopped(stream(data), 10)
    if change == "edited in place":
        shard = data / "0001.tar"
        shard.write_bytes(shard.read_bytes().replace(b"row 13", b"new 13"))
    elif change in ("rewritten", "repacked"):
        (data / "0001.tar").unlink()
        name = "0001.tar" if change == "rewritten" else "other.tar"
        write_tar(data / name, numbered_members(range(23, 11, -1)))
    elif change == "unrelated":
        data = write_numbered(tmp_path / "other", [12, 12, 12], prefix="1")
    run("commit", data)
    run("delete", data, ultar.Dataset(data)[0]["__key__"])
    if "no cache" in change:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another"))
    with pytest.raises(ultar.CheckpointError, match=words):
        resumed(stream(data, seed=int(change == "seed")), state)


def test_a_split_is_made_again_on_a_machine_without_the_cache(data, tmp_path, monkeypatch):
    def stream():
        part = ultar.Dataset(data).split([0.8, 0.2])[0].select(lambda ds: ds.sizes("txt") > 5)
        return part.stream(shuffle=True, weights=lambda ds: ds.sizes("json") - 7)

    _, state, rest = stopped(stream(), 10)
    delete(data, rest[0])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another"))
    assert numbers(resumed(stream(), state)) == [n for n in rest if n != rest[0]]


def test_windows_keep_their_grid_and_lose_those_that_touch_a_deleted_document(tmp_path):
    documents = np.arange(1000, dtype="u2").reshape(40, 25)
    write_tar(tmp_path / "0.tar", {f"{i}.tok": x.tobytes() for i, x in enumerate(documents)})
    run("commit", tmp_path)

    def stream():
        windows = ultar.Dataset(tmp_path).windows("tok", dtype="u2", length=10)
        return windows.stream(shuffle=True, transform=lambda x: x["tok"].tolist())

    before = stream()
    list(itertools.islice(before, 30))
    state, rest = before.state_dict(), list(before)
    run("delete", tmp_path, "7")
    after, gone = resumed(stream(), state), set(documents[7].tolist())
    assert list(after) == [x for x in rest if gone.isdisjoint(x)] != rest
    tokens = np.delete(documents, 7, axis=0).ravel().tolist()
    assert sorted(itertools.chain(*after)) == tokens[:970]


@pytest.mark.parametrize("change", ["removed shard", "renamed shard", "revert", "purge"])
def test_other_changes_are_followed(data, change):
    delete(data, 5)
    _, state, rest = stopped(shuffled(data), 10)
    if change == "removed shard":
        (data / "0001.tar").unlink()
        rest = [n for n in rest if n not in range(12, 24)]
    elif change == "renamed shard":
        (data / "0000.tar").rename(data / "last.tar")
    run(*{"revert": ("revert", data, 1), "purge": ("purge", data)}.get(change, ("commit", data)))
    assert numbers(resumed(shuffled(data), state)) == rest


@pytest.mark.parametrize("way", ["pattern", "link", "store", "join", "version", "no history"])
def test_it_holds_however_the_dataset_is_opened(data, tmp_path, way):
    (tmp_path / "t.csv").write_text("key,n\n" + "".join(f"{n:06d},1\n" for n in range(36)))
    (tmp_path / "link").mkdir()
    (tmp_path / "link/a.tar").symlink_to(data / "0001.tar")
    if way == "no history":
        shutil.rmtree(data / ".ultar")

    def stream():
        if way == "store":
            run("push", data, tmp_path / "store")
        paths = {"pattern": data / "000{1..2}.tar", "link": tmp_path / "link"}
        dataset = ultar.Dataset((paths | {"store": tmp_path / "store"}).get(way, data))
        if way == "version":
            dataset = ultar.Dataset(data, version=dataset.version)
        return (dataset.join(tmp_path / "t.csv") if way == "join" else dataset).stream(shuffle=True)

    _, state, rest = stopped(stream(), 4)
    gone = [n for n in rest if n in range(12, 24)][:3]
    delete(data, *gone)
    assert numbers(resumed(stream(), state)) == [n for n in rest if n not in gone]


def test_shards_that_are_appended_need_no_history(tmp_path):
    data = write_numbered(tmp_path, [12, 12])
    _, state, rest = stopped(shuffled(data), 10)
    write_tar(data / "more.tar", numbered_members(range(100, 105)))
    assert numbers(resumed(shuffled(data), state)) == rest


def test_the_next_loop_has_todays_order(data):
    _, state, rest = stopped(shuffled(data), 10)
    delete(data, rest[0])
    stream = resumed(shuffled(data), state)
    assert numbers(pickle.loads(pickle.dumps(stream))) == numbers(stream) == rest[1:]
    assert numbers(stream) == numbers(shuffled(data, epochs=2))[35:]


@pytest.mark.parametrize("bound", [{"limit": 90, "epochs": None}, {"epoch_rows": 30, "epochs": 3}])
def test_a_count_of_positions_is_kept(data, bound):
    _, state, rest = stopped(shuffled(data, **bound), 40)
    delete(data, *rest[:3])
    add_shard(data, "more.tar", range(100, 120))
    first, state, later = stopped(resumed(shuffled(data, **bound), state), 5)
    assert (first + later)[:29] == rest[3:32] and len(first + later) == 50
    assert numbers(resumed(shuffled(data, **bound), state)) == later


def test_the_state_does_not_grow_with_the_deletions(tmp_path):
    data = write_numbered(tmp_path, [3000])
    run("commit", data)
    stream = shuffled(data)
    for start in (0, 1000):
        list(itertools.islice(stream, 100))
        delete(data, *range(start, start + 900))
        stream = resumed(shuffled(data), stream.state_dict())
    assert len(json.dumps(stream.state_dict())) < 800


def test_a_plan_goes_on_although_the_folder_had_no_version_yet(tmp_path):
    data = write_numbered(tmp_path, [12])
    stream = shuffled(data, plan=ultar.Bins(np.ones(12), 3))
    seen = numbers(next(stream))
    delete(data, gone := min({*range(12)} - {*seen}))
    after = resumed(shuffled(data, plan=ultar.Bins(np.ones(11), 3)), stream.state_dict())
    assert sorted([gone, *seen, *numbers(itertools.chain(*after))]) == [*range(12)]


@pytest.mark.full
@pytest.mark.parametrize("order", [{}, {"shuffle": "blocks", "run_rows": 2, "lanes": 4}])
def test_a_loader_with_workers_follows_two_changes(data, order):
    from ultar_dataloader.torch import StreamLoader

    seen, state, gone = [], None, []
    for step_count in (3, 3, None):
        loader = StreamLoader(shuffled(data, **order), 3, num_workers=2, collate_fn=numbers)
        if state:
            loader.load_state_dict(state, allow_changes=True)
        seen += itertools.chain.from_iterable(itertools.islice(loader, step_count))
        state = stored(loader.state_dict())
        if step_count:
            gone += sorted({*range(36)} - {*seen, *gone})[:2]
            delete(data, *gone[-2:])
    assert sorted(seen + gone) == [*range(36)]
