"""A state goes on over a later version of its data."""

import itertools
import json
import pickle
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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
        ("selected", "have been selected"),
        ("weighted", "their weights"),
        ("seed", "seed is 0 in the state"),
    ],
)
def test_a_change_that_cannot_be_followed_is_refused(data, tmp_path, change, words):
    weights = {"weights": np.ones(36)} if change == "weighted" else {}
    _, state, _ = stopped(shuffled(data, **weights), 10)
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
    dataset = ultar.Dataset(data)
    dataset = dataset.select(range(30)) if change == "selected" else dataset
    weights = weights and {"weights": np.ones(35)}
    with pytest.raises(ultar.CheckpointError, match=words):
        resumed(dataset.stream(shuffle=True, seed=int(change == "seed"), **weights), state)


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


def test_a_pass_from_the_start_has_todays_order(data):
    _, state, rest = stopped(shuffled(data), 10)
    delete(data, rest[0])
    stream = resumed(shuffled(data), state)
    assert numbers(pickle.loads(pickle.dumps(stream))) == numbers(stream) == rest[1:]
    assert numbers(stream) == numbers(shuffled(data))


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


def test_a_plan_needs_a_version_when_its_state_is_taken(tmp_path):
    data = write_numbered(tmp_path, [12])
    stream = shuffled(data, plan=ultar.Bins(np.ones(12), 3))
    next(stream)
    delete(data, 5)
    with pytest.raises(ultar.CheckpointError, match="had a version by then"):
        resumed(shuffled(data, plan=ultar.Bins(np.ones(11), 3)), stream.state_dict())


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


STAGES = st.lists(
    st.tuples(
        st.integers(1, 3),
        st.integers(0, 4),
        st.sets(st.integers(0, 59), max_size=5),
        st.sets(st.sampled_from(["add", "purge", "overlay"])),
    ),
    min_size=1,
    max_size=3,
)


@settings(max_examples=30)
@given(st.booleans(), st.booleans(), st.sampled_from([True, False, "blocks"]), STAGES)
def test_each_row_comes_once_an_epoch_whatever_happens(is_mix, has_plan, shuffle, stages):
    with tempfile.TemporaryDirectory() as name:
        data, other = write_numbered(Path(name, "data"), [20, 20, 20]), Path(name, "other.tar")
        write_tar(other, numbered_members(range(1000, 1007)))
        run("commit", data)

        def ranks(world_size, state):
            datasets = [ultar.Dataset(data), *[ultar.Dataset(other)] * is_mix]
            options = {"shuffle": shuffle, "world_size": world_size, "uneven": "keep"}
            options |= {"run_rows": 1} if shuffle == "blocks" else {}
            if has_plan:
                lengths = [1 + n % 3 for each in datasets for n in numbers(each)]
                options["plan"] = ultar.Bins(lengths, 4)
            for rank in range(world_size):
                if is_mix:
                    stream = ultar.mix(datasets, [3, 1], rank=rank, limit=160, **options)
                else:
                    stream = datasets[0].stream(rank=rank, epochs=2, **options)
                yield resumed(stream, state) if state else stream

        def rows(stream, count):
            steps = list(itertools.islice(stream, count))
            return numbers(itertools.chain.from_iterable(steps) if has_plan else steps)

        seen, state, gone, added = [], None, set(), set()
        for i, (world_size, step_count, deleted, others) in enumerate(stages):
            streams = list(ranks(world_size, state))
            now = [n for stream in streams for n in rows(stream, step_count)]
            assert gone.isdisjoint(now)
            seen, state = seen + now, stored(streams[0].state_dict())
            assert all(stored(x.state_dict()) == state for x in streams)
            if "overlay" in others:
                overlay(data, f"key,cls\n{min({*range(60)} - gone):06d},{i}\n")
            if deleted - gone:
                delete(data, *deleted - gone)
                gone |= deleted
            if "add" in others:
                add_shard(data, f"0001-{i}.tar", new := range(100 + 10 * i, 104 + 10 * i))
                added |= {*new}
            if "purge" in others:
                run("purge", data)
        now = [n for stream in ranks(2, state) for n in rows(stream, None)]
        assert gone.isdisjoint(now)
        counts, kept = Counter(seen + now), {*range(60)} - gone
        if not is_mix:
            assert {counts[n] for n in kept} == {2} and all(counts[n] in (1, 2) for n in added)
            return
        assert counts.total() == 160
        for source in (kept, range(1000, 1007)):
            own = [counts[n] for n in source]
            assert max(own) - min(own) <= 1
