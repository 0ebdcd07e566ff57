"""webdataset programs on several gloo ranks, which make a collective at each step."""

import itertools
import json

import pytest
from webdataset_support import COUNT, SURVIVORS, labels, lossy, numbers, write_shards

import ultar_dataloader as ultar
from pytorch.forked_ranks import on_ranks

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore:.*worker proc")]


@pytest.fixture(scope="module")
def wds():
    from ultar_dataloader.adapters import webdataset

    return webdataset


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"))


def train(batches):
    import torch

    seen = []
    for batch in batches:
        torch.distributed.barrier()
        seen.append(numbers([batch]))
    return seen


def flat(batches):
    return [x for batch in batches for x in batch]


def test_two_killed_ranks_resume_on_three_with_other_workers(wds, urls):
    def make(workers, **options):
        return wds.WebLoader(lossy(wds, urls, **options).batched(4), None, num_workers=workers)

    def first(rank, join):
        join()
        loader = make(2)
        batches = iter(loader)
        seen = train(itertools.islice(batches, 3))
        if rank:
            # It has fetched a batch more, and waits for rank 0, which saves alone.
            next(batches)
        first.kept = batches
        return seen, None if rank else loader.state_dict()

    (seen_0, state), (seen_1, _) = on_ranks(first, 2)

    def second(rank, join):
        join()
        loader = make(1)
        loader.load_state_dict(state)
        return train(loader), train(loader)

    rests, nexts = zip(*on_ranks(second, 3), strict=True)
    before, after = flat(seen_0 + seen_1), flat(map(flat, rests))
    assert len(before) == len(set(before)) == 24
    assert len({len(x) for x in rests}) == len({len(x) for x in nexts}) == 1
    assert set(before + after) == set(flat(map(flat, nexts))) == set(SURVIVORS)
    # Only a rank's last step can be one that evens the ranks out.
    early = before + flat(flat(x[:-2]) for x in rests)
    assert len(early) == len(set(early))


def test_a_drop_on_another_rank_alone_is_in_the_state_and_hangs_no_rank(wds, urls):
    def make():
        dataset = labels(wds, urls).select(lambda x: x[0] % 2 == 0 or x[0] > 50)
        return wds.WebLoader(dataset, batch_size=5)

    def job(rank, join):
        join()
        if not rank:
            next(iter(make()))
        loader = make()
        batches = iter(loader)
        seen = train(itertools.islice(batches, 2))
        state = loader.state_dict()
        return seen, state, seen + train(batches)

    (seen_0, state, all_0), (seen_1, same, all_1) = on_ranks(job, 2)
    assert state == same
    assert len(all_0) == len(all_1) == 9
    assert flat(all_1[:4]) == list(range(51, 90, 2))
    resumed = make()
    resumed.load_state_dict(state)
    expected = [i for i in range(COUNT) if i % 2 == 0 or i > 50]
    assert sorted(flat(seen_0 + seen_1) + numbers(resumed)) == expected


def test_ranks_with_seeds_of_their_own_still_give_each_sample_once(wds, urls):
    from torch.utils.data import DataLoader

    def job(rank, join):
        join()
        dataset = labels(wds, urls).shuffle(9, seed=rank)
        return [flat(train(x(dataset, batch_size=9))) for x in (wds.WebLoader, DataLoader)]

    for first, second in zip(*on_ranks(job, 2), strict=True):
        assert sorted(first + second) == list(range(COUNT))


def test_resampled_ranks_resume_in_a_later_epoch(wds, urls):
    def make():
        return wds.WebLoader(lossy(wds, urls, resampled=True), batch_size=3).with_epoch(4)

    def job(rank, join):
        join()
        loader = make()
        return flat(train(loader) + train(itertools.islice(loader, 1))), loader.state_dict()

    (first, state), (second, _) = on_ranks(job, 2)
    resumed = make().with_epoch(2 + (len(SURVIVORS) - 30) // 3)
    resumed.load_state_dict(state)
    seen = first + second + numbers(resumed)
    assert (resumed.epoch, len(first)) == (1, 15)
    assert len(seen) == len(set(seen)) == len(SURVIVORS) // 3 * 3


def test_without_a_process_group_a_stage_that_may_drop_is_named(wds, urls, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    sound, dropping = (wds.WebLoader(x(wds, urls), batch_size=4) for x in (labels, lossy))
    assert [len(next(iter(x))[0]) for x in (sound, dropping)] == [4, 4]
    assert json.loads(sound.state_dict()["details"])["sources"][0]["frontier"] == 8
    with pytest.raises(ultar.CheckpointError, match=r"map\(Decoder\) may drop samples"):
        dropping.state_dict()
