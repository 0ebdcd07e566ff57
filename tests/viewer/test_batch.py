"""The Batch page shows the very samples that a job got, from nothing but its state."""

import contextlib
import functools
import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import ultar_dataloader as ultar
from support import write_numbered
from ultar_dataloader.cli import main
from ultar_dataloader.dataset import Dataset
from ultar_dataloader.viewer.web import batches
from ultar_dataloader.viewer.web.query import Query
from ultar_dataloader.viewer.web.shelf import Named, Shelf

ROW_COUNT = 200


@pytest.fixture
def data(tmp_path):
    return write_numbered(tmp_path / "data", [ROW_COUNT // 2] * 2)


def shelf_of(*folders):
    def named(folder):
        return Named(str(folder), functools.partial(Dataset, folder), inputs=None)

    return Shelf(list(map(named, folders)))


def shown(shelf, arrays=None, **typed):
    """Each rank's keys, or else the page's message."""
    if "state" in typed:
        typed["state"] = json.dumps(typed["state"], indent=1)
    query = Query({"show": "1"} | {name: str(x) for name, x in typed.items()})
    page = batches.page(query, shelf, arrays or batches.Arrays())
    if "problem" in page:
        return page["problem"]
    return [[tile.key.decode() for tile, _, _ in own] for own in page["ranks"].values()]


def keys(step):
    return [sample["__key__"] for sample in step]


def run(make, before, after=2, keys=keys):
    """Two ranks' state after some steps, and by its number from there, each step's keys."""
    ranks = [make(rank=x, world_size=2) for x in range(2)]
    loops = list(map(iter, ranks))
    steps = [[keys(next(x)) for x in loops] for _ in range(before)]
    state = ranks[0].state_dict()
    steps += [[keys(next(x)) for x in loops] for _ in range(after)]
    return state, dict(enumerate(steps, -before))


def assert_shows(shelf, state, steps):
    assert {step: shown(shelf, state=state, step=step) for step in steps} == steps


def table_of(ds):
    (table := Path(ds.shards[0]).parent.with_name("labels.csv")).write_text(
        "key,label\n" + "".join(f"{x['__key__']},x\n" for x in ds[::3])
    )
    return table


LENGTHS = np.arange(ROW_COUNT) % 5 + 1
JOBS = {
    "epochs": lambda ds, **x: ds.stream(shuffle=True, epochs=3, batch_size=33, **x),
    "a slice": lambda ds, **x: ds.stream(shuffle=True, start=7, limit=41, batch_size=3, **x),
    "drop_last": lambda ds, **x: ds.stream(epochs=None, batch_size=33, drop_last=True, **x),
    "a split": lambda ds, **x: ds.split([1, 3], seed=5)[1].stream(batch_size=3, **x),
    "a selection": lambda ds, **x: ds.select(range(199, 0, -3)).stream(batch_size=3, **x),
    "a join": lambda ds, **x: ds.join(table_of(ds)).stream(shuffle=True, batch_size=3, **x),
    "weights": lambda ds, **x: ds.stream(shuffle=True, weights=LENGTHS / 3, batch_size=3, **x),
    "bins": lambda ds, **x: ds.stream(shuffle=True, plan=ultar.Bins(LENGTHS, 9), **x),
    "buckets": lambda ds, **x: ds.stream(plan=ultar.Buckets(LENGTHS.astype(str), 4), **x),
    "a mix of splits": lambda ds, **x: ultar.mix(ds.split([1, 1]), [3, 1], batch_size=4, **x),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_state_is_all_that_the_page_needs(job, data):
    assert_shows(shelf_of(data), *run(lambda **ranks: JOBS[job](Dataset(data), **ranks), 5))


def test_there_is_no_step_past_the_limit(data):
    state, _ = run(lambda **ranks: JOBS["a slice"](Dataset(data), **ranks), 5)
    assert "has ended" in shown(shelf_of(data), state=state, step=2)


def test_a_split_needs_no_cache_and_a_selection_names_it(data, tmp_path, monkeypatch):
    split, selection = (
        run(lambda job=job, **ranks: JOBS[job](Dataset(data), **ranks), 1)
        for job in ("a split", "a selection")
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
    assert_shows(shelf_of(data), *split)
    assert "XDG_CACHE_HOME" in shown(shelf_of(data), state=selection[0])


@pytest.mark.full
def test_blocks_on_workers_in_the_middle_of_a_round(data):
    from ultar_dataloader.torch import StreamLoader

    def make(**ranks):
        stream = Dataset(data).stream(shuffle="blocks", lanes=8, run_rows=4, **ranks)
        return StreamLoader(stream, 3, num_workers=2, collate_fn=list)

    assert_shows(shelf_of(data), *run(make, 5, after=4))


def test_windows_and_packed_documents_show_their_documents(tmp_path):
    lines = (json.dumps({"id": f"d{n}", "text": "x" * (3 + n % 11)}) for n in range(60))
    (source := tmp_path / "a.jsonl").write_text("\n".join(lines))
    docs = ultar.tokenize(
        source, tmp_path / "tok", lambda x: [list(y.encode()) for y in x], key="id"
    )
    shelf, part = shelf_of(tmp_path / "tok"), docs.split([3, 1])[0]
    windows = part.windows("tok", length=9, stride=8)

    def documents(step):
        return [key for x in step for key in windows.documents(int(x["__key__"]))]

    state, steps = run(lambda **x: windows.stream(shuffle=True, batch_size=2, **x), 3, 2, documents)
    assert_shows(shelf, state, steps)
    plan = ultar.Bins("tok", 8, too_long="split")
    assert_shows(shelf, *run(lambda **x: part.stream(shuffle=True, plan=plan, **x), 3))


def test_an_older_version_and_the_steps_after_a_change(data):
    assert main(["commit", str(data)]) == 0

    def make(state=None, **ranks):
        stream = Dataset(data).split([1, 1])[0].stream(shuffle=True, batch_size=3, **ranks)
        if state:
            stream.load_state_dict(state, allow_changes=True)
        return stream

    state, steps = run(make, 3)
    assert main(["delete", str(data), steps[0][0][0], steps[-1][1][1]]) == 0
    assert_shows(shelf := shelf_of(data), state, steps)
    later, steps = run(lambda **ranks: make(state, **ranks), 2)
    assert_shows(shelf, later, steps)
    assert "does not tell" in shown(shelf, state=later, step=-3)


def test_steps_from_before_a_resume_on_other_ranks_are_not_guessed(data):
    first = Dataset(data).stream(shuffle=True, batch_size=6, world_size=1)
    list(itertools.islice(first, 4))

    def make(**ranks):
        stream = Dataset(data).stream(shuffle=True, batch_size=3, **ranks)
        stream.load_state_dict(first.state_dict())
        return stream

    state, steps = run(make, 2)
    assert_shows(shelf_of(data), {"trainer": {"loader": state}}, steps)
    assert "does not tell" in shown(shelf_of(data), state=state, step=-3)


def test_the_form_makes_the_stream_of_a_mix_with_a_plan(tmp_path):
    folders = [write_numbered(tmp_path / x, [ROW_COUNT // 2], prefix=x) for x in "ab"]
    datasets, plan = list(map(Dataset, folders)), ultar.Bins(LENGTHS, 9)
    _, steps = run(lambda **x: ultar.mix(datasets, [3, 1], plan=plan, seed=4, **x), 0, 5)
    form = {"weights": "3, 1", "plan": "bins", "capacity": 9, "world_size": 2, "seed": 4}
    assert shown(shelf_of(*folders), batches.Arrays(LENGTHS), step=4, **form) == steps[4]


@pytest.mark.parametrize(
    ("typed", "wanted"),
    [
        ({"seed": 8}, "another seed"),
        ({"batch_size": 4}, "another batch size"),
        ({"shuffle": "blocks"}, "another shuffle"),
        ({"weights": "3, x"}, "must be a number"),
    ],
)
def test_a_typed_value_is_never_ignored(typed, wanted, data):
    with contextlib.closing(Dataset(data).stream(shuffle=True, batch_size=3)) as stream:
        assert wanted in shown(shelf_of(data), state=stream.state_dict(), **typed)
    assert "for a mix" in shown(shelf_of(data), weights="3, 1")


def test_a_state_of_other_data_is_refused(data, tmp_path):
    other = write_numbered(tmp_path / "other", [ROW_COUNT], prefix="x")
    state = Dataset(other).stream().state_dict()
    assert "does not have the job's dataset" in shown(shelf_of(data), state=state)
