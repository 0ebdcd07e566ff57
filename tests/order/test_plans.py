"""Plans, weights and schedules: what they give, and that each resumes anywhere."""

import collections
import itertools
import json
import pickle
import random

import numpy as np
import pytest

import ultar_dataloader as ultar
from support import REPOSITORY, flip_bit_in, text_of, write_numbered
from ultar_dataloader.order import plans
from ultar_dataloader.order.steps import Worker

ROW_COUNT = 150
LENGTHS = np.random.default_rng(0).lognormal(3, 1, ROW_COUNT).clip(1, 200).astype(int)
GOLDEN = REPOSITORY / "tests" / "golden" / "plan-states.json"

PLANS = {
    "bins": lambda x: ultar.Bins(x, 200),
    "padded": lambda x: ultar.Padded(x / 7, 200 / 7),
    "buckets": lambda x: ultar.Buckets(x % 3, {0: 2, 1: 5, 2: 9}),
}


@pytest.fixture
def small_spans(monkeypatch):
    monkeypatch.setattr(plans, "_span_rows", lambda _: 32)


def names_in(step):
    if isinstance(step, dict):
        return [f"{step.get('__source__', '')}{step['__key__']}"]
    return [name for each in step for name in names_in(each)]


def numbers_in(group):
    return [int(sample["__key__"]) for sample in group]


def assert_resumes_anywhere(make, rng):
    """At every step of some ranks, their state gives others exactly the rows that are left."""
    whole = collections.Counter(names_in(list(make(rank=0, world_size=1))))
    before = rng.randint(1, 4)
    streams = [make(rank=rank, world_size=before) for rank in range(before)]
    seen = collections.Counter()
    for steps in zip(*streams, strict=False):
        seen.update(names_in(steps))
        state, *others = [json.loads(json.dumps(stream.state_dict())) for stream in streams]
        assert all(other == state for other in others)
        rest, after = collections.Counter(), rng.randint(1, 3)
        for rank in range(after):
            resumed = make(rank=rank, world_size=after)
            resumed.load_state_dict(state)
            rest.update(names_in(list(iter(pickle.loads(pickle.dumps(resumed))))))
        assert seen + rest == whole
    assert seen


@pytest.mark.usefixtures("small_spans")
@pytest.mark.filterwarnings("ignore:.*blocks")
@pytest.mark.parametrize("seed", range(15))
def test_every_kind_of_stream_resumes_at_every_step_on_other_ranks(numbered, seed):
    rng, dataset = random.Random(seed), numbered(ROW_COUNT)
    kind = [*PLANS, None, "bins"][seed % 5]
    options = {"seed": seed, "uneven": "keep", "shuffle": rng.choice([True, False, "blocks"])}
    options["batch_size"] = rng.choice([None, 3]) if kind else 16
    if seed % 3 == 0:
        sources = {"a": dataset, "b": dataset.select(range(20))}
        options |= {"limit": 130, "schedule": {0: {"a": 1}, 45: {"a": 1, "b": 2}, 99: [3, 1]}}
        options["plan"] = kind and PLANS[kind](np.concatenate([LENGTHS, LENGTHS[:20]]))
        assert_resumes_anywhere(lambda **x: ultar.mix(sources, **options, **x), rng)
        return
    options |= {"weights": LENGTHS % 4 / 2.5, "epochs": 2} if seed % 3 == 1 else {"start": 7}
    options["plan"] = kind and PLANS[kind](LENGTHS)
    assert_resumes_anywhere(lambda **x: dataset.stream(**options, **x), rng)


@pytest.mark.usefixtures("small_spans")
@pytest.mark.parametrize("kind", PLANS)
@pytest.mark.parametrize("uneven", ["pad", "drop", "keep"])
@pytest.mark.parametrize("batch_size", [None, 4])
def test_ranks_stay_in_step_and_know_their_length(numbered, kind, uneven, batch_size):
    options = {"shuffle": True, "plan": PLANS[kind](LENGTHS), "epochs": 2, "uneven": uneven}
    groups = list(map(names_in, numbered(ROW_COUNT).stream(**options, world_size=1)))
    streams = [
        numbered(ROW_COUNT).stream(**options, batch_size=batch_size, rank=r, world_size=7)
        for r in range(7)
    ]
    steps = [list(iter(stream)) for stream in streams]
    assert list(map(len, steps)) == list(map(len, streams))
    given = [names_in(x) for own in steps for x in (itertools.chain(*own) if batch_size else own)]
    assert all(group in groups for group in given)
    if uneven == "keep":
        assert sorted(given) == sorted(groups)
        return
    assert len(set(map(len, steps))) == 1 and abs(len(given) - len(groups)) <= 2 * 6
    assert uneven == "drop" or all(group in given for group in groups)


def test_groups_keep_their_limits_waste_little_and_differ_between_epochs(numbered):
    dataset = numbered(ROW_COUNT).select(np.arange(30_000) % ROW_COUNT)
    lengths = np.random.default_rng(1).lognormal(6, 1, len(dataset)).clip(1, 8192).astype(int)
    ids = np.log2(lengths).astype(int)

    def groups_of(plan, epoch=0):
        stream = dataset.stream(shuffle=True, plan=plan)
        stream.set_epoch(epoch)
        progress, groups = stream._progress, []
        for _, rows, steps in progress.steps.chunks(progress.start, Worker(), 0):
            groups += np.split(np.array(rows, "i8"), np.cumsum([x.row_counts for x in steps])[:-1])
        assert sorted(np.concatenate(groups)) == list(range(len(dataset)))
        return groups

    sums = [lengths[rows].sum() for rows in groups_of(ultar.Bins(lengths, 8192))]
    assert max(sums) <= 8192 and sum(sums) >= 0.99 * 8192 * len(sums)
    padded = groups_of(ultar.Padded(lengths, 16384))
    longest = [lengths[rows].max() for rows in padded]
    areas = np.multiply(longest, list(map(len, padded)))
    assert areas.max() <= 16384 and lengths.sum() >= 0.95 * areas.sum()
    assert abs(np.corrcoef(longest[:200], range(200))[0, 1]) < 0.3
    buckets = groups_of(ultar.Buckets(ids, 32))
    assert all(len(set(ids[rows])) == 1 and len(rows) <= 32 for rows in buckets)
    assert sum(len(rows) for rows in buckets if len(rows) < 32) <= 0.02 * len(dataset)

    dataset, lengths = dataset.select(range(1000)), lengths[:1000] + np.arange(1000) / 1e4
    for plan in (ultar.Bins(lengths, 9000), ultar.Padded(lengths, 9000)):
        first, second = (
            {frozenset(rows) for rows in groups_of(plan, x) if len(rows) > 3} for x in (0, 1)
        )
        assert len(first & second) < len(first) / 4


def test_stored_states_go_on_with_the_same_groups(numbered):
    dataset = numbered(ROW_COUNT)
    streams = {
        kind: dataset.stream(shuffle=True, plan=make(LENGTHS)) for kind, make in PLANS.items()
    }
    streams["weights"] = dataset.stream(shuffle=True, weights=LENGTHS / 30, batch_size=9)
    streams["schedule"] = ultar.mix(
        {"a": dataset, "b": dataset}, schedule={30: [1, 3]}, batch_size=9
    )
    for kind, (state, following) in json.loads(GOLDEN.read_text()).items():
        stream = streams.pop(kind)
        stream.load_state_dict(state)
        assert names_in(list(itertools.islice(stream, 3))) == following
    assert not streams


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ultar.Bins([1, 9, 12], 8), r"2 of the rows are longer .*dataset\.select\(keep\)"),
        (lambda: ultar.Padded([1, -1, np.nan], 8), "2 of the lengths are negative, NaN"),
        (lambda: ultar.Bins([1, 2], 8), "2 lengths for 3 rows"),
        (lambda: ultar.Bins([1, 2, 3], 0), "capacity"),
        (lambda: ultar.Buckets(["a", "b", "a"], {"a": 2}), "lacks the buckets 'b'"),
        (lambda: ultar.Buckets([1, None, 2], 2), "None or NaN"),
    ],
)
def test_wrong_lengths_are_refused_at_the_start(numbered, make, words):
    with pytest.raises(ValueError, match=words):
        numbered(3).stream(plan=make())


def test_a_state_resumes_no_other_plan(numbered):
    dataset = numbered(ROW_COUNT)
    state = dataset.stream(plan=ultar.Bins(LENGTHS, 200)).state_dict()
    dataset.stream(plan=ultar.Bins(LENGTHS.astype("f4"), 200.0)).load_state_dict(state)
    for plan in (
        None,
        ultar.Bins(LENGTHS, 201),
        ultar.Bins(LENGTHS[::-1], 200),
        ultar.Padded(LENGTHS, 200),
    ):
        with pytest.raises(ultar.CheckpointError):
            dataset.stream(plan=plan).load_state_dict(state)


def test_mapped_lengths_are_not_pickled(tmp_path):
    np.save(tmp_path / "lengths.npy", np.arange(100_000))
    mapped = np.load(tmp_path / "lengths.npy", mmap_mode="r")
    assert len(pickle.dumps(ultar.Bins(mapped, 10**5))) < 2000
    for lengths in (mapped, mapped[5:]):
        copy = pickle.loads(pickle.dumps(ultar.Bins(lengths, 10**5)))
        assert np.array_equal(copy.values.array, lengths)


def test_a_bad_row_is_replaced_by_one_that_fits(tmp_path):
    ultar.index(write_numbered(tmp_path, [ROW_COUNT]), checksums=True)
    bad = int(np.argsort(LENGTHS)[20])
    flip_bit_in(tmp_path / "0000.tar", text_of(bad))
    stream = ultar.Dataset(tmp_path).stream(plan=ultar.Bins(LENGTHS, 200), on_error="replace")
    groups = list(map(numbers_in, stream))
    assert bad not in itertools.chain(*groups) and sum(map(len, groups)) == ROW_COUNT
    assert all(LENGTHS[group].sum() <= 200 for group in groups)


def test_rows_come_as_often_as_their_weights_say(numbered):
    weights = np.array([2.5, 0, 1, 0.25, 3, 0.25] * 5)
    stream = numbered(30).stream(shuffle=True, weights=weights)
    counts = []
    for epoch in range(40):
        stream.set_epoch(epoch)
        counts.append(np.bincount(numbers_in(stream), minlength=30))
        assert len(stream) == counts[-1].sum() == 35 and (abs(counts[-1] - weights) < 1).all()
    assert np.allclose(np.mean(counts, axis=0), weights, atol=0.08)
    with pytest.raises(ValueError, match="scale them"):
        numbered(30).stream(weights=weights / weights.sum())


def test_a_schedule_changes_the_weights_also_of_a_mix_within(numbered):
    inner = ultar.mix({"web": numbered(30), "news": numbered(20)}, weights=[3, 1])
    schedule = {0: {"text": 4, "code": 1}, 100: {"code": 1}}
    mixed = ultar.mix({"text": inner, "code": numbered(10)}, schedule=schedule, limit=110)
    sources = [sample["__source__"] for sample in mixed]
    assert collections.Counter(sources[:100]) == {"text/web": 60, "text/news": 20, "code": 20}
    assert sources[100:] == ["code"] * 10
    assert mixed.stats()["sources"]["text/web"] == {"rows": 60, "epochs": 2}
    with pytest.raises(ValueError, match="give limit= to the outer"):
        ultar.mix([mixed])


def test_sources_come_and_go_by_name_and_the_others_go_on(numbered):
    datasets = {"a": numbered(30), "b": numbered(40), "c": numbered(20)}
    seen, state = collections.defaultdict(list), None
    for names in ("ab", "cb", "bca"):
        mixed = ultar.mix({name: datasets[name] for name in names}, weights=[1] * len(names))
        if state:
            mixed.load_state_dict(state)
        for sample in itertools.islice(mixed, 18):
            seen[sample["__source__"]].append(sample["__key__"])
        state = json.loads(json.dumps(mixed.state_dict()))
    alone = ultar.mix({name: datasets[name] for name in "ab"}, weights=[0, 1], limit=24)
    assert seen["b"] == [sample["__key__"] for sample in alone]
    assert len(set(seen["c"])) == len(seen["c"]) == 15
    renamed = ultar.mix(dict(zip("xyz", (datasets[x] for x in "bca"), strict=True)), [1, 1, 1])
    renamed.load_state_dict(state)
    assert renamed.places() == mixed.places()
    with pytest.raises(ultar.CheckpointError, match="dataset is"):
        ultar.mix({"b": datasets["a"]}).load_state_dict(state)


@pytest.mark.usefixtures("small_spans")
def test_new_weights_wait_for_the_end_of_a_plans_span(numbered):
    sources = {"a": numbered(ROW_COUNT), "b": numbered(ROW_COUNT)}
    plan = ultar.Bins(np.tile(LENGTHS, 2), 200)
    first, second = (ultar.mix(sources, weights=x, plan=plan, limit=64) for x in ([1, 0], [0, 1]))
    names = names_in(next(first))
    second.load_state_dict(first.state_dict())
    names += names_in(list(second))
    assert len(set(names)) == 64 and [name[0] for name in names] == ["a"] * 32 + ["b"] * 32
