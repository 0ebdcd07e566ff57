"""Datasets, streams and scripts in torch's loaders, with real worker processes."""

import copy
import itertools
import json
import multiprocessing
import operator
import pickle

import pytest

import ultar_dataloader as ultar
from support import REPOSITORY, write_numbered, write_tar

torch = pytest.importorskip("torch")
StatefulDataLoader = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader

from torch.utils.data import DataLoader  # noqa: E402

from ultar_dataloader.torch import IterableStream, StreamLoader  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*amplification", "ignore:This DataLoader will create", "ignore:'set_vital'"
)

KEY = operator.itemgetter("__key__")
ROW_COUNT = 101


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("numbered"), [60, 41])


@pytest.fixture(scope="module")
def dataset(folder):
    return ultar.Dataset(folder)


def keys_in_epoch(dataset, epoch=0, **options):
    stream = dataset.stream(shuffle=True, transform=KEY, **options)
    stream.set_epoch(epoch)
    return list(stream)


def flat(batches):
    return [key for batch in batches for key in batch]


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_dataset_is_a_map_style_dataset(dataset, context):
    assert dataset[0]["__key__"] == "000000"
    loader = DataLoader(dataset, 8, shuffle=True, num_workers=1, multiprocessing_context=context)
    assert sorted(flat(map(KEY, loader))) == [f"{n:06d}" for n in range(ROW_COUNT)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 3},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["adapter", "loader"])
def test_workers_keep_the_stream_s_order_in_each_epoch(dataset, kind, options):
    stream = dataset.stream(shuffle=True, rank=1, world_size=2)
    if kind == "adapter":
        epochs = IterableStream(stream, transform=KEY)
        loader = DataLoader(epochs, batch_size=None, **options)
    else:
        epochs = loader = StreamLoader(stream, 4, transform=KEY, **options)
    for epoch in (0, 1, 1, 5):
        epochs.set_epoch(epoch)
        steps = list(loader)
        assert len(steps) == len(loader)
        keys = steps if kind == "adapter" else flat(steps)
        assert keys == keys_in_epoch(dataset, epoch, rank=1, world_size=2)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", ["stream", "script"])
def test_torchdata_resumes_the_adapter(dataset, folder, kind, workers):
    def new_loader():
        if kind == "stream":
            adapter = IterableStream(dataset.stream(shuffle=True), transform=KEY)
        else:
            script = REPOSITORY / "examples/lua/split_by_rank.lua"
            source = ultar.DataLoader.from_file(script, config={"folder": folder})
            adapter = IterableStream(source, transform=operator.itemgetter(".txt"))
        return StatefulDataLoader(adapter, batch_size=8, num_workers=workers)

    loader = new_loader()
    batches, states = [], []
    for batch in loader:
        batches.append(batch)
        states.append(loader.state_dict())
    assert len(set(flat(batches))) == len(flat(batches)) == ROW_COUNT
    for count in (1, 4, len(batches)):
        resumed = new_loader()
        resumed.load_state_dict(states[count - 1])
        assert list(resumed) == batches[count:]
        later = flat(resumed)
        assert sorted(later) == sorted(flat(batches))
        assert (later == flat(batches)) == (kind == "script")


def test_the_adapter_refuses_a_state_of_another_world_size(dataset):
    state = IterableStream(dataset.stream(rank=0, world_size=2)).state_dict()
    with pytest.raises(ultar.CheckpointError, match=r"world_size is 2.*StreamLoader"):
        IterableStream(dataset.stream()).load_state_dict(state)


@pytest.mark.parametrize(
    "order", [{"shuffle": True}, {"shuffle": "blocks", "lanes": 12, "run_rows": 2}], ids=str
)
def test_the_loader_resumes_on_other_numbers_of_ranks_and_workers(dataset, order):
    state, seen = dataset.stream(**order).state_dict(), []
    for world_size, workers, step_count in [(2, 3, 4), (1, 2, 1), (3, 0, 2), (1, 2, 99)]:
        for rank in range(world_size):
            stream = dataset.stream(rank=rank, world_size=world_size, **order)
            loader = StreamLoader(stream, 3, transform=KEY, num_workers=workers)
            loader.load_state_dict(state)
            seen += flat(itertools.islice(loader, step_count))
        state = json.loads(json.dumps(loader.state_dict()))
    assert sorted(seen) == [f"{n:06d}" for n in range(ROW_COUNT)]
    assert state["position"] == ROW_COUNT


def test_the_loader_gives_the_next_epoch_after_a_break(dataset):
    options = {"transform": KEY, "num_workers": 2, "persistent_workers": True}
    loader = StreamLoader(dataset.stream(shuffle=True), 4, **options)
    for epoch in range(2):
        assert list(next(iter(loader))) == keys_in_epoch(dataset, epoch)[:4]
    assert loader.state_dict()["position"] == ROW_COUNT + 4


def test_a_stream_that_has_run_to_its_end_gives_a_loader_its_next_epoch(dataset):
    stream = dataset.stream(shuffle=True, transform=KEY)
    list(stream)
    second = keys_in_epoch(dataset, 1)
    assert flat(StreamLoader(stream, 4)) == list(IterableStream(stream)) == second


@pytest.mark.parametrize("epochs", [(2, 3, 7), (0, 1, 2), (0, 0, 1, 0)], ids=str)
def test_the_loader_takes_its_epoch_through_its_sampler(dataset, epochs):
    loader = StreamLoader(dataset.stream(shuffle=True), None, transform=KEY)
    next(iter(loader))
    for epoch in epochs:
        batches = iter(loader)
        loader.sampler.set_epoch(epoch)
        assert list(batches) == keys_in_epoch(dataset, epoch)


def test_short_epochs_go_on_without_set_epoch(dataset):
    loader = StreamLoader(dataset.stream(shuffle=True, epoch_rows=8), 4, transform=KEY)
    assert flat(flat([loader] * 3)) == keys_in_epoch(dataset)[:24]


def test_an_endless_adapter_goes_on_under_webdataset_s_with_epoch(dataset):
    wds = pytest.importorskip("webdataset")
    rows = IterableStream(dataset.stream(shuffle=True, epochs=None), transform=KEY)
    assert flat([wds.DataPipeline(rows).with_epoch(8)] * 3) == keys_in_epoch(dataset)[:24]


def test_columns_stack_tensors_of_one_shape(dataset):
    stream = dataset.stream(
        batch_size=4, columns=True, decode=True, transform=lambda _: {"image": torch.zeros(3, 8)}
    )
    assert next(iter(StreamLoader(stream)))["image"].shape == (4, 3, 8)


def test_the_loader_passes_columns_and_mixes_through_workers(dataset):
    blend = ultar.mix([dataset, dataset], [1, 2], limit=30, batch_size=7, columns=True)
    batches = StreamLoader(blend, num_workers=2)
    assert [list(batch["txt"]) for batch in batches] == [list(batch["txt"]) for batch in blend]


def test_an_error_in_a_worker_reaches_the_caller_and_is_not_counted(tmp_path):
    dataset = ultar.Dataset(write_numbered(tmp_path, [20]))
    with open(dataset.shards[0], "r+b") as shard:
        shard.seek(2048 * 9)
        shard.write(b"X")
    loader = StreamLoader(dataset.stream(), 4, num_workers=2)
    with pytest.raises(ultar.StaleIndexError):
        list(loader)
    assert loader.state_dict()["position"] == 8


def test_a_loader_that_takes_over_the_dataset_is_refused(dataset):
    with pytest.raises(ultar.UltarError, match="prepare"):
        list(DataLoader(StreamLoader(dataset.stream(), 4).dataset))


def test_a_field_that_only_some_samples_of_a_batch_have_is_kept(tmp_path):
    members = [("a.cls", b"1"), ("b.cls", b"2"), ("b.txt", b"3")]
    dataset = ultar.Dataset(write_tar(tmp_path / "a.tar", members))
    (batch,) = StreamLoader(dataset.stream(), 2)
    assert (list(batch["cls"]), batch["txt"]) == ([b"1", b"2"], [None, b"3"])
    (batch,) = StreamLoader(dataset.select([1, 0]).stream(), 2, num_workers=1)
    assert batch["txt"] == [b"3", None]


def test_shuffle_is_referred_to_the_stream(dataset):
    with pytest.raises(ValueError, match=r"stream\(shuffle=True\)"):
        StreamLoader(dataset.stream(), 4, shuffle=True)


def test_a_loader_s_dataset_counts_this_rank_s_rows(dataset):
    loader = StreamLoader(dataset.stream(rank=1, world_size=2, epochs=2), 5)
    assert (len(loader), len(loader.dataset)) == (22, 102)


@pytest.mark.parametrize("drop_last", [False, True])
def test_the_length_of_a_loader_over_the_adapter_counts_each_worker_s_batches(dataset, drop_last):
    adapter = IterableStream(dataset.stream(), transform=KEY)
    assert len(adapter) == ROW_COUNT
    loader = DataLoader(adapter, 16, num_workers=3, drop_last=drop_last)
    assert len(loader) == sum(1 for _ in loader) == len(loader) == (6 if drop_last else 9)
    del loader
    assert len(adapter) == ROW_COUNT


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}], ids=str)
def test_stats_are_summed_over_workers_and_epochs(dataset, options):
    loader = StreamLoader(dataset.stream(shuffle=True), 8, **options)
    payloads = [x for _ in range(2) for batch in loader for x in [*batch["txt"], *batch["json"]]]
    assert loader.stats()["rows"] == 2 * ROW_COUNT
    assert loader.stats()["bytes_fetched"] >= sum(map(len, payloads))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_s_persistent_workers_follow_its_epochs(dataset, duplicate):
    options = {"num_workers": 1, "persistent_workers": True}
    stream = dataset.stream(shuffle=True, transform=KEY)
    loader, adapter = (
        duplicate(StreamLoader(stream, None, **options)),
        duplicate(IterableStream(stream)),
    )
    for epochs, rows in [(loader, loader), (adapter, DataLoader(adapter, None, **options))]:
        for epoch in range(2):
            epochs.set_epoch(epoch)
            assert list(rows) == keys_in_epoch(dataset, epoch)


def test_persistent_workers_end_with_the_last_reference_to_their_loader(dataset):
    others = set(multiprocessing.active_children())
    loader = StreamLoader(dataset.stream(), 4, num_workers=2, persistent_workers=True)
    list(loader)
    workers = set(multiprocessing.active_children()) - others
    del loader
    assert [worker.exitcode for worker in workers] == [0, 0]


def test_skipped_batches_count_from_the_start_of_the_epoch(dataset):
    loader = StreamLoader(dataset.stream(shuffle=True), 4, transform=KEY, num_workers=2)
    loader.skip_batches(3).set_epoch(1)
    assert flat(loader) == keys_in_epoch(dataset, 1)[12:]
    assert flat(loader) == keys_in_epoch(dataset, 2)


def test_a_stream_in_torch_s_own_loader_is_referred_to_ours(dataset):
    with pytest.raises(ValueError, match="StreamLoader"):
        list(DataLoader(dataset.stream(), 4))

    class Wrapper(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(dataset.stream())

    with pytest.raises(ultar.RankError, match="2 workers would read the same rows"):
        list(DataLoader(Wrapper(), num_workers=2))
