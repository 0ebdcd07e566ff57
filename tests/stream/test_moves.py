"""Where a stream's next step comes from: loops, `advance`, `behind` and merged states."""

import itertools
import json

import pytest

import ultar_dataloader as ultar
from support import numbers_of

PLAN = {"plan": ultar.Bins([1 + n % 3 for n in range(48)], 5)}
KINDS = pytest.mark.parametrize("options", [{"batch_size": 5}, PLAN], ids=["batches", "plan"])


def batches_of(stream, count=None):
    return [numbers_of(batch) for batch in itertools.islice(stream, count)]


@pytest.mark.parametrize("options", [{}, {"epoch_rows": 20}])
def test_loops_go_on_as_one_long_loop_does(numbered, options):
    stream = numbered(48).stream(shuffle=True, **options)
    seen = [n for _ in range(3) for n in numbers_of(stream)]
    assert seen == numbers_of(numbered(48).stream(shuffle=True, epochs=3, **options))


def test_a_slice_stays_the_same_slice(numbered):
    stream = numbered(48).stream(shuffle=True, start=3, limit=10)
    assert numbers_of(stream) == numbers_of(stream) != []


def test_set_epoch_repeats_an_epoch_that_is_over(numbered):
    stream = numbered(48).stream(shuffle=True)
    first = numbers_of(stream)
    stream.set_epoch(0)
    assert numbers_of(stream) == first


def test_an_iterator_that_has_given_nothing_moves_nothing(numbered):
    stream = numbered(48).stream(shuffle=True)
    numbers_of(stream)
    state = stream.state_dict()
    iter(stream)
    assert stream.state_dict() == state


@KINDS
def test_advance_passes_over_steps_without_reading_them(numbered, options):
    whole, stream = (numbered(48).stream(shuffle=True, epochs=2, **options) for _ in range(2))
    wanted = batches_of(whole)
    stream.advance(steps=3)
    assert stream.stats()["bytes_fetched"] == 0
    assert batches_of(stream, 2) == wanted[3:5]
    stream.advance(steps=9)
    assert batches_of(stream) == wanted[14:]


def test_advance_stops_at_the_end_of_the_loop(numbered):
    stream = numbered(48).stream()
    stream.advance(steps=10**9)
    assert stream.state_dict()["position"] == 48 and list(stream) == []
    with pytest.raises(ValueError, match="steps"):
        stream.advance(steps=-1)


@KINDS
def test_the_batches_that_a_prefetcher_holds_come_again(numbered, options):
    def new_stream():
        return numbered(48).stream(shuffle=True, rank=1, world_size=2, **options)

    wanted, before, after = batches_of(new_stream()), new_stream(), new_stream()
    batches_of(before, 4)
    after.load_state_dict(before.state_dict(behind=2))
    assert batches_of(after) == wanted[2:]


def test_behind_does_not_count_steps_of_which_nothing_was_left(numbered):
    def even(sample):
        if int(sample["__key__"]) % 2:
            raise ultar.Skip
        return sample

    before, after = (numbered(48).stream(transform=even) for _ in range(2))
    assert numbers_of(itertools.islice(before, 4)) == [0, 2, 4, 6]
    after.load_state_dict(before.state_dict(behind=2))
    assert numbers_of(itertools.islice(after, 2)) == [4, 6]


@KINDS
def test_merged_states_give_what_any_rank_had_left(numbered, options):
    def ranks(count):
        place = {"shuffle": True, "uneven": "keep", "world_size": count}
        return [numbered(48).stream(rank=rank, **place, **options) for rank in range(count)]

    before, after = ranks(3), ranks(2)
    seen = [x for own, count in zip(before, [3, 0, 1], strict=True) for x in batches_of(own, count)]
    state = json.loads(json.dumps(ultar.merge_states([x.state_dict() for x in before])))
    for stream in after:
        stream.load_state_dict(state)
        seen += batches_of(stream)
    assert sorted(itertools.chain(*seen)) == [*range(48)]


def test_only_the_states_of_all_ranks_of_one_loop_are_merged(numbered):
    def state(rank, epoch=0, **options):
        stream = numbered(48).stream(shuffle=True, rank=rank, world_size=2, **options)
        stream.set_epoch(epoch)
        return stream.state_dict()

    for states, words in [
        ([state(0)], "give that of each rank"),
        ([state(0), state(1, seed=1)], "seed is"),
        ([state(0), state(1, epoch=1)], "epoch is 0 on rank 0 and 1 on rank 1"),
    ]:
        with pytest.raises(ultar.CheckpointError, match=words):
            ultar.merge_states(states)
