"""Every recipe, order and plan works with every option, and resumes over every change.

A job is a few *legs*. Between two, the ranks, workers, batch size, sources or data change. The
model knows only which rows there were in each leg, and counts how often each has come.

A new recipe, order or plan joins by a line in one of these tables.
"""

import itertools
import json
import os
import random
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

import ultar_dataloader as ultar
from stories import WINDOW_TOKENS, key_of, mark_of, marks_of, others, stories
from workers import state_after, steps_in_turn

pytestmark = pytest.mark.filterwarnings("ignore:.*(amplification|another row)")

DRAW_COUNT = int(os.environ.get("MODEL_DRAWS", "1"))
"""The jobs for each recipe, order and plan."""


def windows(ds):
    return ds.windows("tok", dtype="u2", length=WINDOW_TOKENS)


def two_in_three(ds):
    return [mark // 2 % 3 > 0 for mark in marks_of(ds)]


def derived(ds, folder):
    def pads(samples):
        return [{"pad": b"." * (mark_of(x["tok"]) // 8 % 4)} for x in samples]

    return ds.derive(pads, folder.path / "side")


def attached(ds, folder, *, has_lists=False):
    keys = map(key_of, range(folder.first + 199, folder.first - 1, -1))
    rows = [{"tok": f"{key}.tok", "more": [key] * (int(key) % 3)} for key in keys]
    (path := folder.path / "names.json").write_text(json.dumps(rows))
    table = ultar.Dataset.from_table(path).attach(ds, on="tok", missing="drop")
    return table.attach(ds, on="more", field="tok") if has_lists else table


RECIPES = {
    "whole": lambda ds, at: ds,
    "function": lambda ds, at: ds.select(lambda ds: ds.sizes("tok") > 4),
    "reordered": lambda ds, at: ds.select(lambda ds: np.argsort(ds.sizes("tok"), kind="stable")),
    "having": lambda ds, at: ds.select(having="txt"),
    "keys": lambda ds, at: ds.select(keys=[key_of(at.first + n) for n in range(23, -1, -1)]),
    "split": lambda ds, at: ds.split([0.8, 0.2])[0],
    "table": lambda ds, at: ds.join(at.path / "table.csv"),
    "left join": lambda ds, at: ds.join(at.path / "labels", "left"),
    "split of a join": lambda ds, at: ds.join(at.path / "labels").split([0.8, 0.2])[0],
    "derived": derived,
    "by derived": lambda ds, at: derived(ds, at).select(lambda ds: ds.sizes("pad") > 0),
    "attached": attached,
    "by attached": lambda ds, at: attached(ds, at, has_lists=True).select(having="more"),
    "windows": lambda ds, at: windows(ds),
    "some windows of a split": lambda ds, at: windows(ds.split([9, 1])[0]).select(two_in_three),
}
QUICK_RECIPES = ["whole", "split of a join", "windows"]
ORDERS = {
    "in order": {"shuffle": False},
    "shuffled": {"shuffle": True},
    "blocks": {"shuffle": "blocks", "lanes": 4, "run_rows": 3},
}
PLANS = {
    "no plan": (lambda lengths: None, None),
    "bins": (lambda lengths: ultar.Bins(lengths, 4), lambda x: sum(x) <= 4),
    "padded": (lambda lengths: ultar.Padded(lengths, 4), lambda x: len(x) * max(x) <= 4),
    "buckets": (lambda ids: ultar.Buckets(ids, 2), lambda x: len(x) <= 2 and len(set(x)) == 1),
}
"""How it is made, and whether a group with these lengths fits."""

POSITION_COUNT = 420
LOOPS = [{"epochs": 3}, {"epochs": None, "limit": POSITION_COUNT}, {"epochs": 3, "epoch_rows": 140}]
MIXES = [{"limit": POSITION_COUNT}, LOOPS[2]]
GROUP_ROWS_MAX = 4


def length_of(mark):
    return 1 + mark // 2 % 7 % 3


def weight_of(mark):
    return [1, 2, 1, 0, 1][mark // 2 % 5]


def is_bad(mark):
    return mark // 2 % 11 == 4


def fussy(sample):
    if is_bad(mark_of(sample["tok"])):
        raise ValueError("a bad row")
    return sample


def choosy(sample):
    if is_bad(mark_of(sample["tok"])):
        raise ultar.Skip
    return sample


HANDLINGS = [
    {},
    {"transform": dict, "threads": 2},
    {"transform": fussy, "on_error": "skip", "max_errors": 10**6},
    {"transform": fussy, "on_error": "replace", "max_errors": 10**6},
    {"transform": fussy, "on_error": "replace", "max_errors": 10**6, "threads": 2},
    {"transform": choosy},
]


class Leg(NamedTuple):
    folders: dict
    """By the names of the sources. Without a mix, the one name is None."""
    world_size: int
    worker_count: int
    batch_size: int | None
    step_counts: list
    """For each rank. None is all that are left."""


class Job:
    def __init__(self, recipe, order, plan, chance, data):
        self.recipe, (self.make_plan, self.fits) = RECIPES[recipe], PLANS[plan]
        self.is_mix = chance.random() < 0.5
        self.weights = chance.choice([None, None, "function", "array"])
        self.span_rows = chance.choice([16, 40])
        self.options = ORDERS[order] | chance.choice(MIXES if self.is_mix else LOOPS)
        self.options |= {"seed": chance.randrange(100), "drop_last": chance.random() < 0.25}
        self.options |= {"uneven": chance.choice(["pad", "mask", "keep", "drop"])}
        self.handling = chance.choice(HANDLINGS) | {"columns": chance.random() < 0.4}
        if self.options["uneven"] == "keep" and self.handling.get("on_error") == "replace":
            self.options["uneven"] = "mask"
        self.legs = list(self._legs(chance, *data))

    def __repr__(self):
        own = [self.options, self.handling, self.weights, self.span_rows, *self.legs]
        return "\n".join(map(str, own))

    def _legs(self, chance, all_stories, constant):
        story, names, stage = chance.choice(all_stories), {"a", "b"}, 0
        needs_batches = self.options["drop_last"] or self.handling["columns"]
        sizes = [1, 2, 3] + [None] * 2 * bool(self.fits or not needs_batches)
        for number in range(5):
            folders = {name: constant.get(name, story[stage]) for name in sorted(names)}
            world_size = chance.randint(1, 3)
            step_counts = [chance.randint(0, 4) if number < 4 else None] * world_size
            if is_ragged := number < 4 and chance.random() < 0.2:
                step_counts = [chance.randint(0, 3) for _ in step_counts]
            folders = folders if self.is_mix else {None: story[stage]}
            yield Leg(folders, world_size, chance.randint(1, 3), chance.choice(sizes), step_counts)
            # A merged state takes a restart of its own before it follows a change.
            if not is_ragged:
                stage = min(stage + chance.choice([0, 1, 1, 2]), len(story) - 1)
                names ^= set(chance.choice(["", "", "b", "c"]))

    def marks(self, leg):
        return {name: folder.made_by(self.recipe)[1] for name, folder in leg.folders.items()}

    def weight_of(self, mark):
        return weight_of(mark) if self.weights else 1

    def stream(self, leg, rank, state, **options):
        datasets = {name: folder.made_by(self.recipe)[0] for name, folder in leg.folders.items()}
        marks = list(itertools.chain(*self.marks(leg).values()))
        options = self.options | options | {"rank": rank, "world_size": leg.world_size}
        options |= {"batch_size": leg.batch_size, "allow_changes": True}
        if plan := self.make_plan(list(map(length_of, marks))):
            plan.span_rows, options["plan"] = self.span_rows, plan
        if self.weights == "array":
            options["weights"] = list(map(weight_of, marks))
        elif self.weights:
            options["weights"] = lambda dataset: list(map(weight_of, marks_of(dataset)))
        if self.is_mix:
            shares = {name: 3 if name == "a" else 1 for name in datasets}
            stream = ultar.mix(datasets, shares).stream(**options)
        else:
            stream = datasets[None].stream(**options)
        if state:
            stream.load_state_dict(json.loads(json.dumps(state)))
        return stream

    def groups(self, leg, step):
        """A step as lists of marks, each with whether it is said to be a repeat."""
        if not (self.fits and leg.batch_size):
            step = [step if self.fits or leg.batch_size else [step]]
        groups = []
        for group in step:
            if isinstance(group, dict):
                repeats = group.get("__padding__", [False] * len(group["tok"]))
                groups.append(list(zip(map(mark_of, group["tok"]), repeats, strict=True)))
            else:
                groups.append([(mark_of(x["tok"]), x.get("__padding__", False)) for x in group])
        return groups


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    return stories(path), others(path)


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "recipe",
    [x if x in QUICK_RECIPES else pytest.param(x, marks=pytest.mark.full) for x in RECIPES],
)
def test_each_row_comes_as_often_as_it_should(data, recipe, order, plan, caplog):
    caplog.set_level("ERROR", "ultar_dataloader")
    for draw in range(DRAW_COUNT):
        job = Job(recipe, order, plan, random.Random(f"{recipe} {order} {plan} {draw}"), data)
        try:
            given, state = [], None
            for leg in job.legs:
                marks, state = run_leg(job, leg, state)
                given.append(Counter(marks))
            check_counts(job, given)
        except Exception as error:
            error.add_note(f"Draw {draw}: {job}")
            raise


def run_leg(job, leg, state):
    """Return the rows that count, and the next state.

    Each rank has a plain stream, which marks its repeats, and one with all the job's options.
    """
    alive, marks, states, lengths = set().union(*job.marks(leg).values()), [], [], set()
    uneven = job.options["uneven"].replace("pad", "mask")
    for rank, count in enumerate(leg.step_counts):
        plain = job.stream(leg, rank, state, uneven=uneven)
        full = job.stream(leg, rank, state, **job.handling)
        states.append(state_after(full, leg.worker_count, count or 0))
        steps = list(itertools.islice(steps_in_turn(full, leg.worker_count), count))
        own = plain if leg.worker_count == 1 else (x for (x,) in steps_in_turn(plain, leg[2]))
        for step, plain_step in zip(steps, itertools.islice(own, count), strict=True):
            wanted = job.groups(leg, plain_step)
            check_step(job, leg, job.groups(leg, step[0]) if step else [], wanted, alive)
            marks += [mark for mark, is_repeat in itertools.chain(*wanted) if not is_repeat]
        if leg.worker_count == 1 and count is not None:
            assert plain.state_dict() == states[-1]
        plain.close()
        lengths.add(len(steps))
    if len(set(leg.step_counts)) == 1:
        assert all(x == states[0] for x in states)
        assert len(lengths) == 1 or uneven == "keep"
    assert {*states[0]} == {
        *("format", "version", "epoch", "position", "world_size", "dataset_version", "details")
    }
    return marks, ultar.merge_states(states)


def check_step(job, leg, groups, wanted, alive):
    got, due = ([mark for mark, _ in itertools.chain(*each)] for each in (groups, wanted))
    assert alive.issuperset(got + due) and all(map(job.weight_of, got + due))
    if job.fits:
        assert all(job.fits([length_of(mark) for mark, _ in x]) for x in groups + wanted)
    if job.options["drop_last"] and leg.batch_size:
        assert len(wanted if job.fits else due) == leg.batch_size
    if job.handling.get("transform") not in (fussy, choosy):
        assert got == due
        assert groups == wanted or job.options["uneven"] == "pad"
        return
    good, rest = [mark for mark in due if not is_bad(mark)], iter(got)
    assert all(mark in rest for mark in good) and not any(map(is_bad, got))
    fills = job.options["drop_last"] and not (job.fits and leg.batch_size)
    if fills or job.handling.get("on_error") == "replace":
        assert len(got) == len(due)
    else:
        needs_a_step = leg.world_size > 1 and job.options["uneven"] != "keep"
        assert len(got) == max(len(good), needs_a_step)


def check_counts(job, given):
    """`given` has each leg's counts."""
    lost_max = most_dropped(job)
    is_counted = job.is_mix or job.options.get("limit") or job.options.get("epoch_rows")
    if is_counted:
        assert 0 <= POSITION_COUNT - sum(x.total() for x in given) <= lost_max
    for name in job.legs[-1].folders:
        # A source that has been taken out starts afresh when it comes back.
        legs = list(itertools.takewhile(lambda x: name in x.folders, reversed(job.legs)))  # noqa: B023
        counts, versions = sum(given[-len(legs) :], Counter()), [job.marks(x)[name] for x in legs]
        lasting = set(versions[0]).intersection(*versions)
        ever = {mark: job.weight_of(mark) for mark in itertools.chain(*versions)}
        # A counted loop ends within the last epoch that it has begun.
        epoch_count = job.options.get("epochs")
        if is_counted:
            epoch_count = max(-(-counts[mark] // x) for mark, x in ever.items() if x)
        assert all(counts[mark] <= x * epoch_count for mark, x in ever.items())
        whole_count = epoch_count - bool(is_counted)
        assert sum(max(0, ever[x] * whole_count - counts[x]) for x in lasting) <= lost_max


def most_dropped(job):
    """Less than a step at the end of each epoch; with buckets, also a short group of each."""
    if not (job.options["drop_last"] or job.options["uneven"] == "drop"):
        return 0
    sizes = [(x.batch_size or 1) ** job.options["drop_last"] * x.world_size for x in job.legs]
    marks = job.marks(job.legs[-1]).get(None)
    epoch_count = 3
    if marks and "limit" in job.options:
        epoch_count = 2 + POSITION_COUNT // sum(map(job.weight_of, marks))
    units = epoch_count * (max(sizes) - 1)
    if not job.fits:
        return units
    span_count = epoch_count + len(job.legs) + POSITION_COUNT // job.span_rows
    return units * GROUP_ROWS_MAX + 3 * span_count * job.options["drop_last"]
