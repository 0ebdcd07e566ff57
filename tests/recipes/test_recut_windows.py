"""An epoch of windows through several changes. Each token is a number that occurs only once."""

import json
import pickle

import numpy as np
import pytest

import ultar_dataloader as ultar
from numbered_tokens import numbered_documents, tokens_in, write_pairs
from support import REPOSITORY
from ultar_dataloader.cli import main
from ultar_dataloader.recipes import keepsakes

GOLDEN = REPOSITORY / "tests/golden/recut.json"


class Job:
    def __init__(self, folder):
        self.folder, self.documents = folder, numbered_documents(300, [2, 9])
        write_pairs(folder, self.documents)
        assert main(["commit", str(folder)]) == 0
        self.tokens = np.concatenate(self.documents).tolist()

    def stream(self, length, state=None, tail="pad", version=None, **options):
        windows = ultar.Dataset(self.folder, version=version).windows(
            "tok", length=length, tail=tail
        )
        stream = windows.stream(shuffle=True, **options)
        if state:
            stream.load_state_dict(json.loads(json.dumps(state)), allow_changes=True)
        return stream

    def delete(self, *numbers, purges=False):
        assert main(["delete", str(self.folder), *(f"d{n}" for n in numbers)]) == 0
        assert not purges or main(["purge", str(self.folder)]) == 0
        return {x for n in numbers for x in self.documents[n].tolist()}


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path / "data")


def taken(stream, count=None):
    tokens = tokens_in(stream if count is None else [next(stream) for _ in range(count)])
    return tokens[tokens > 0].tolist()


def near(tokens, length):
    """All tokens of the first windows that have any of these."""
    return {(x - 1) // length * length + 1 + i for x in tokens for i in range(length)}


@pytest.mark.parametrize("lengths", [(30, 7, 11, 4), (8, 30, 8, 8, 13), (100, 3, 2, 100)])
def test_every_token_comes_once_through_many_lengths(job, lengths):
    state, seen = None, []
    for length in lengths:
        stream = job.stream(length, state)
        seen += taken(stream, 3)
        state = stream.state_dict()
    rest = taken(pickle.loads(pickle.dumps(job.stream(lengths[-1], state))))
    assert rest == taken(stream)
    assert sorted(seen + rest) == job.tokens


@pytest.mark.parametrize("purges", [False, True])
def test_a_takedown_after_a_new_length_loses_only_the_windows_that_touch_it(job, purges):
    seen = taken(first := job.stream(30), 5)
    seen += taken(second := job.stream(7, first.state_dict()), 5)
    state, due = second.state_dict(), taken(second)
    gone = job.delete(10, 100, 200, purges=purges)
    assert near(gone, 30).isdisjoint(due[:30])
    assert taken(job.stream(7, state)) == [x for x in due if x not in near(gone, 30)]


def test_the_rest_of_a_window_goes_with_its_deleted_document(job):
    taken(first := job.stream(30), 5)
    taken(second := job.stream(7, first.state_dict()), 1)
    state, due = second.state_dict(), taken(second)
    gone = job.delete(next(n for n, x in enumerate(job.documents) if due[0] in x))
    rest = taken(job.stream(7, state))
    assert gone.isdisjoint(rest) and set(due) - near(gone, 30) <= set(rest) <= set(due)


@pytest.mark.parametrize(("before", "after"), [(30, 7), (7, 30)])
def test_ranks_at_different_places_lose_nothing_after_a_new_length(job, before, after):
    seen = taken(first := job.stream(before), 5)
    states = []
    for rank, count in enumerate([2, 9]):
        stream = job.stream(after, first.state_dict(), rank=rank, world_size=2, uneven="keep")
        seen += taken(stream, count)
        states.append(stream.state_dict())
    seen += taken(third := job.stream(after, ultar.merge_states(states)), 2)
    assert sorted(seen + taken(job.stream(11, third.state_dict()))) == job.tokens


def test_the_last_token_of_overlapping_windows_outlasts_a_new_length(tmp_path):
    dataset = write_pairs(tmp_path, numbered_documents(3, [7]))
    first = dataset.windows("tok", length=5, stride=4, tail="pad").stream()
    seen = taken(first, 1)[:4]
    second = dataset.windows("tok", length=3, tail="pad").stream()
    second.load_state_dict(first.state_dict(), allow_changes=True)
    assert sorted(seen + taken(second)) == list(range(1, 22))


def stored(job, name):
    """Its job took 5 windows of 30, perhaps lost d50, and went on to windows of 7."""
    seen = taken(job.stream(30, tail="drop"), 5)
    gone = job.delete(50) if "deletion" in name else set()
    case = json.loads(GOLDEN.read_text())[name]
    due = set(job.tokens[: len(job.tokens) // 30 * 30]) - near(gone, 30) - {*seen, *case["seen"]}
    return case["state"], case["next"], due


@pytest.mark.parametrize("name", ["no parts", "no parts, deletion", "parts"])
def test_a_stored_state_goes_on_and_takes_another_length(job, name):
    state, following, due = stored(job, name)
    assert taken(job.stream(7, state, tail="drop"), 3) == following
    assert sorted(taken(job.stream(11, state))) == sorted(due)


@pytest.mark.parametrize("name", ["no parts", "parts"])
def test_a_stored_state_takes_a_deletion(job, name):
    state, _, due = stored(job, name)
    gone = job.delete(100)
    assert sorted(taken(job.stream(7, state))) == sorted(due - near(gone, 30))


def test_a_state_without_parts_needs_two_steps_for_a_second_deletion(job):
    state, _, due = stored(job, "no parts, deletion")
    gone = job.delete(100)
    with pytest.raises(ultar.CheckpointError, match="resume once as the job was"):
        job.stream(7, state)
    state = job.stream(7, state, tail="drop", version=state["dataset_version"]).state_dict()
    assert sorted(taken(job.stream(7, state))) == sorted(due - near(gone, 30))


@pytest.mark.parametrize("doomed", [(5, 6, 280), (5, 20)])
def test_without_kept_lengths_only_rows_between_purged_ones_are_an_error(job, monkeypatch, doomed):
    taken(first := job.stream(20), 5)
    state, due = first.state_dict(), taken(first)
    gone, kept_as = job.delete(*doomed, purges=True), keepsakes.kept_as
    monkeypatch.setattr(keepsakes, "kept_as", lambda name: None if " " in name else kept_as(name))
    if 20 in doomed:
        with pytest.raises(ultar.CheckpointError, match="lengths of the purged documents"):
            job.stream(20, state)
    else:
        assert taken(job.stream(20, state)) == [x for x in due if x not in near(gone, 20)]


def test_documents_that_are_cut_to_another_capacity_are_not_cut_like_windows(job):
    def stream(capacity, state=None):
        plan = ultar.Bins("tok", capacity, too_long="cut")
        made = ultar.Dataset(job.folder).stream(shuffle=True, plan=plan, allow_changes=True)
        if state:
            made.load_state_dict(state)
        return made

    state, keys = None, []
    for capacity in (8, 6, 7):
        last = stream(capacity, state)
        keys += [x["__key__"] for _ in range(3) for x in next(last)]
        state = last.state_dict()
    keys += [x["__key__"] for group in stream(7, state) for x in group]
    assert sorted(keys) == sorted(f"d{n}" for n in range(300))
