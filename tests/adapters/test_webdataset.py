"""The same programs under webdataset and under Ultar, in one rank."""

import itertools
import json
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from webdataset_support import COUNT, SURVIVORS, labels, lossy, numbers, write_shards

import ultar_dataloader as ultar
from ultar_dataloader.adapters.shard_lists import dataset_of, listed, location_of

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore:.*(WebDataset|worker proc)")]


@pytest.fixture(scope="module")
def wds():
    from ultar_dataloader.adapters import webdataset

    return webdataset


@pytest.fixture(scope="module")
def original():
    import webdataset

    return webdataset


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"))


def odd_only(source):
    for sample in source:
        if sample[0] % 2:
            yield sample


def in_pairs(source):
    held = []
    for sample in source:
        held.append(sample)
        if len(held) == 2:
            yield from reversed(held)
            held = []


PROGRAMS = {
    "raw": lambda w, u: w.WebDataset(u),
    "pipe": lambda w, u: w.WebDataset(f"pipe:cat {u}"),
    "file": lambda w, u: w.WebDataset(f"file:{u}::file:{u}"),
    "file url": lambda w, u: w.WebDataset(f"file://{u}"),
    "handler": lambda w, u: w.WebDataset(u).decode(handler=w.ignore_and_continue),
    "stop": lambda w, u: w.WebDataset(u).decode(handler=w.ignore_and_stop),
    "none": lambda w, u: labels(w, u).map(lambda x: x if x[0] % 3 else None).batched(8),
    "files": lambda w, u: w.WebDataset(
        u, select_files=lambda x: "7.n" in x, rename_files=lambda x: x.replace("cls", "n")
    ),
    "stages": lambda w, u: w.DataPipeline(
        w.SimpleShardList(u), w.split_by_node, w.split_by_worker, w.tarfile_to_samples()
    ),
    "epoch": lambda w, u: labels(w, u).batched(16).with_epoch(14),
    "repeat": lambda w, u: labels(w, u).listed(7).repeat(2),
    "slice": lambda w, u: labels(w, u).slice(3, 20, 2).repeat(2),
    "own": lambda w, u: labels(w, u).compose(odd_only, in_pairs),
    "robin": lambda w, u: w.RoundRobin([labels(w, u), labels(w, u).slice(4)], longest=True),
    "no shards": lambda w, u: w.DataPipeline([[1, 2, 3]], w.map(str)),
    "loader": lambda w, u: w.WebLoader(labels(w, u), batch_size=4, drop_last=True),
    "rebatched": lambda w, u: (
        w.WebLoader(labels(w, u).batched(8), batch_size=None).unbatched().batched(5).with_epoch(30)
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_what_it_does_under_webdataset(wds, original, urls, name):
    def outputs(module):
        dataset = PROGRAMS[name](module, urls)
        items = [*dataset, *dataset]
        return repr([sorted(x.items()) if isinstance(x, dict) else x for x in items])

    assert outputs(wds) == outputs(original)


def test_only_a_plain_no_throw_reader_is_taken_over(wds, urls):
    from webdataset.tariterators import base_plus_ext, tar_file_expander, url_opener, valid_sample

    def group_by_keys_quietly(data, keys=base_plus_ext, handler=None):
        sample = None
        for member in data:
            key, field = keys(member["fname"])
            if sample is None or key != sample["__key__"] or field in sample:
                yield from [sample] if valid_sample(sample) else []
                sample = {"__key__": key}
            sample[field] = member["data"]

    def plain(source, handler=None):
        return group_by_keys_quietly(tar_file_expander(url_opener(source), handler=handler))

    def choosy(source):
        return group_by_keys_quietly(tar_file_expander(url_opener(source), select_files=bool))

    assert len(wds.DataPipeline(wds.SimpleShardList(urls), plain)) == COUNT
    with pytest.raises(ValueError, match=r"choosy\. Use tarfile_to_samples"):
        wds.DataPipeline(wds.SimpleShardList(urls), choosy)


@pytest.mark.parametrize("options", [{}, {"persistent_workers": True}])
def test_torchs_loader_gives_each_sample_once_in_a_new_order_each_epoch(wds, urls, options):
    from torch.utils.data import DataLoader

    dataset = labels(wds, urls).shuffle(2)
    loader = DataLoader(dataset, batch_size=9, num_workers=2, **options)
    first, second = numbers(loader), numbers(loader)
    assert sorted(first) == sorted(second) == sorted(numbers([[[x[0] for x in dataset]]]))
    assert (len(first), len(loader)) == (COUNT, 10)
    assert first != second
    assert max(first[:9]) - min(first[:9]) > 30


def test_dropped_samples_leave_batches_full(wds, urls):
    batches = list(wds.WebLoader(lossy(wds, urls).batched(8), batch_size=None, num_workers=2))
    assert sorted(numbers(batches)) == SURVIVORS
    assert sum(len(x[0]) < 8 for x in batches) <= 2


LOADERS = {
    "batched": lambda w, u, n: w.WebLoader(lossy(w, u).batched(8), batch_size=None, num_workers=n),
    "collated": lambda w, u, n: w.WebLoader(lossy(w, u), batch_size=6, num_workers=n),
    "rebatched": lambda w, u, n: (
        w.WebLoader(lossy(w, u).batched(8), batch_size=None, num_workers=n)
        .unbatched()
        .shuffle(100)
        .batched(5)
    ),
    "single": lambda w, u, n: w.WebLoader(lossy(w, u), batch_size=None, num_workers=n).batched(7),
    "mixed": lambda w, u, n: w.WebLoader(
        w.RandomMix([lossy(w, x) for x in listed(u)], [1, 2, 3], longest=True), 8, num_workers=n
    ),
}


@pytest.mark.parametrize("name", LOADERS)
def test_a_state_of_any_step_resumes_exactly_on_other_workers(wds, urls, name):
    loader, seen = LOADERS[name](wds, urls, 2), []
    states = [(numbers([batch]), json.dumps(loader.state_dict())) for batch in loader]
    for step, (own, state) in enumerate(states):
        seen += own
        resumed = LOADERS[name](wds, urls, 3 if step == 3 else 0)
        resumed.load_state_dict(json.loads(state))
        assert sorted(seen + numbers(resumed)) == SURVIVORS
    resumed.load_state_dict(loader.state_dict())
    assert (resumed.epoch, sorted(numbers(resumed))) == (1, SURVIVORS)


@pytest.mark.parametrize("is_outside", [False, True])
def test_resampled_epochs_go_on_through_the_data_and_resume(wds, urls, is_outside):
    def make(workers):
        dataset = labels(wds, urls, resampled=True).batched(5)
        if is_outside:
            return wds.WebLoader(dataset, batch_size=None, num_workers=workers).with_epoch(6)
        return wds.WebLoader(dataset.with_epoch(6 // max(1, workers)), None, num_workers=workers)

    loader, resumed = make(2), make(0)
    seen = numbers(loader) + numbers(itertools.islice(loader, 1))
    resumed.load_state_dict(loader.state_dict())
    rest = numbers(resumed)
    assert (len(loader), len(rest)) == (6, 25)
    assert sorted(seen + rest + numbers(resumed)) == list(range(COUNT))


def test_the_length_is_that_of_the_loop_or_is_refused(wds, urls):
    for name in ("loader", "rebatched", "repeat"):
        loader = PROGRAMS[name](wds, urls)
        assert len(loader) == sum(1 for _ in loader)
    with pytest.raises(TypeError, match=r"select\(<lambda>\) makes the length unknown"):
        len(lossy(wds, urls))
    assert len(pickle.loads(pickle.dumps(labels(wds, urls).with_length(7)))) == 7


def test_a_stage_that_holds_samples_back_is_named(wds, urls):
    def state_after_a_step(dataset):
        loader = wds.WebLoader(dataset, batch_size=3)
        next(iter(loader))
        return json.loads(loader.state_dict()["details"])

    assert state_after_a_step(labels(wds, urls).compose(odd_only))["sources"][0]["frontier"] == 6
    with pytest.raises(ultar.CheckpointError, match="in_pairs may hold samples back"):
        state_after_a_step(labels(wds, urls).compose(in_pairs))
    reversing = labels(wds, urls).listed(4).map(lambda x: x[::-1]).unlisted()
    with pytest.raises(ultar.CheckpointError, match=r"unlisted.*in the middle of a batch"):
        state_after_a_step(reversing)


def test_a_state_after_an_error_has_the_failed_batch_still_to_come(wds, urls):
    loader = wds.WebLoader(wds.WebDataset(urls).decode().to_tuple("cls"), batch_size=4)
    with pytest.raises(wds.DecodingError):
        list(loader)
    assert json.loads(loader.state_dict()["details"])["sources"][0]["frontier"] == 4


def test_a_stored_state_keeps_its_order_and_refuses_other_data(wds, urls):
    state = json.loads(Path(__file__).with_name("webdataset_state_3.json").read_text())
    loader = wds.WebLoader(lossy(wds, urls), batch_size=6)
    loader.load_state_dict(state["state"])
    assert numbers(loader) == state["rest"]
    with pytest.raises(ultar.CheckpointError, match="the dataset is"):
        wds.WebLoader(lossy(wds, listed(urls)[:2])).load_state_dict(state["state"])


def test_weights_of_shards_and_of_a_mix_are_shares(wds, urls):
    shards = wds.ResampledShards(urls)
    shards.weights = [1, 0, 3]
    dataset = wds.DataPipeline(shards, wds.tarfile_samples, wds.to_tuple("cls")).with_epoch(120)
    assert Counter(int(x) // 30 for (x,) in dataset) == {0: 30, 2: 90}
    parts = [labels(wds, x, resampled=True, seed=0) for x in listed(urls)[:2]]
    mixed = itertools.islice(wds.RandomMix(parts, [0.8, 0.2]), 2000)
    assert np.mean([x < 30 for (x,) in mixed]) == pytest.approx(0.8, abs=0.04)


def test_a_handler_never_skips_a_damaged_shard(wds, tmp_path):
    urls = write_shards(tmp_path)
    shard = tmp_path / "1.tar"
    shard.write_bytes(shard.read_bytes()[:5000])
    with pytest.raises(ultar.DamagedShardError, match=r"(?s)1\.tar.*--salvage.*leave it out"):
        wds.WebDataset(urls, handler=wds.warn_and_continue)


@pytest.mark.parametrize(
    ("command", "url"),
    [
        ("aws s3 cp s3://b/a.tar -", "s3://b/a.tar"),
        ("gsutil cat gs://b/a.tar", "gs://b/a.tar"),
        ("curl -s -L https://h/a.tar || true", "https://h/a.tar"),
        ("curl --retry 3 -sSfL 'https://h/a.tar?x=1&y=2'", "https://h/a.tar?x=1&y=2"),
        ("wget -q -O - https://h/a.tar", "https://h/a.tar"),
        ("cat 'a b.tar'", "a b.tar"),
    ],
)
def test_a_usual_command_is_read_as_its_url(command, url):
    assert location_of(f"pipe:{command}") == url


@pytest.mark.parametrize(
    "command",
    [
        "aws s3 cp --profile secret s3://b/a.tar -",
        "curl -H 'Authorization: secret' https://h/a.tar",
        "cat a.tar | zstd -d",
        "cat a.tar b.tar",
        "cat $HOME/a.tar",
        "ssh host cat a.tar",
    ],
)
def test_any_other_command_is_an_error(command):
    with pytest.raises(ValueError, match="never run") as caught:
        dataset_of(f"pipe:{command}")
    assert "secret" not in str(caught.value)
