"""`rng()`: a position's draws, on every topology."""

import itertools
import random

import numpy as np
import pytest

import ultar_dataloader as ultar


def drawn(sample):
    return sample["__key__"], int(ultar.rng().integers(2**62)), int(ultar.rng().integers(2**62))


def flat(steps):
    return [y for x in steps for y in (flat(x) if isinstance(x, list) else [x])]


@pytest.mark.filterwarnings("ignore:.*read amplification")
@pytest.mark.parametrize("kind", ["rows", "blocks", "plan", "mix"])
def test_a_position_has_the_same_draws_on_any_ranks_and_threads_and_after_a_resume(numbered, kind):
    def stream(**place):
        options = {"shuffle": True, "uneven": "keep", "transform": drawn, **place}
        if kind == "mix":
            return ultar.mix([numbered(60), numbered(9, prefix="x")], limit=120, **options)
        if kind == "plan":
            options["plan"] = ultar.Bins([1 + n % 5 for n in range(60)], 9)
        if kind == "blocks":
            options |= {"shuffle": "blocks", "run_rows": 2, "lanes": 6}
        return numbered(60).stream(epochs=2, **options)

    whole = flat(stream())
    assert len({draw for _, *draws in whole for draw in draws}) == 240
    before = [stream(rank=rank, world_size=2, threads=rank) for rank in range(2)]
    seen = flat(list(itertools.islice(each, 7)) for each in before)
    for rank in range(3):
        after = stream(rank=rank, world_size=3, threads=2 * rank)
        after.load_state_dict(before[0].state_dict())
        seen += flat(after)
    assert sorted(seen) == sorted(whole)


def test_the_draws_are_those_of_this_release(numbered):
    def raw(sample):
        return int(ultar.rng().bit_generator.random_raw()) % 10**6

    assert list(numbered(3).stream(transform=raw)) == [967259, 857887, 962518]
    assert list(numbered(3).stream(transform=raw, seed=1, start=1)) == [952485, 664293]


def test_outside_a_stream_there_is_no_position(numbered):
    next(numbered(3).stream(transform=drawn))
    with pytest.raises(ultar.UltarError, match="in a stream's transform"):
        ultar.rng()


def test_seed_globals_gives_a_row_its_own_draws_and_leaves_the_model_s_alone(numbered):
    def draws(sample):
        return sample["__key__"], random.random(), np.random.random()

    def rows(**place):
        return list(numbered(20).stream(shuffle=True, transform=draws, seed_globals=True, **place))

    random.seed(1), np.random.seed(1)
    whole, after = rows(), (random.random(), np.random.random())
    random.seed(1), np.random.seed(1)
    assert after == (random.random(), np.random.random())
    assert len({draw for _, *own in whole for draw in own}) == 40
    assert rows(rank=1, world_size=2) == whole[1::2]
    with pytest.raises(ValueError, match="threads share the global generators"):
        rows(threads=2)
