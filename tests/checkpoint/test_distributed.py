"""`torch.distributed.checkpoint` loads only the keys that a new loader's state has."""

import itertools

import pytest

import ultar_dataloader as ultar
from support import numbers_of, write_numbered
from versions_support import run

checkpoint = pytest.importorskip("torch.distributed.checkpoint")
StreamLoader = pytest.importorskip("ultar_dataloader.torch").StreamLoader

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore:.*(torch.dist|amplif|existing)")]


@pytest.fixture
def restore(tmp_path):
    def through_a_checkpoint(before, after):
        checkpoint.save({"loader": before}, checkpoint_id=tmp_path / "saved", no_dist=True)
        checkpoint.load({"loader": after}, checkpoint_id=tmp_path / "saved", no_dist=True)
        return after

    return through_a_checkpoint


def loader_of(stream, **options):
    return StreamLoader(stream, 4, collate_fn=numbers_of, **options)


def rows_of(batches, count=None):
    return list(itertools.chain(*itertools.islice(batches, count)))


def test_blocks_on_two_workers_go_on_with_two_ranks(numbered, restore):
    def stream(**place):
        return numbered(48).stream(shuffle="blocks", run_rows=4, lanes=4, **place)

    seen = rows_of(before := loader_of(stream(), num_workers=2), 3)
    for rank in range(2):
        seen += rows_of(restore(before, loader_of(stream(rank=rank, world_size=2))))
    assert sorted(seen) == [*range(48)]


def test_an_epoch_goes_on_over_two_deletions(tmp_path, restore):
    run("commit", data := write_numbered(tmp_path / "data", [24, 24]))

    def loader():
        return loader_of(ultar.Dataset(data).stream(shuffle=True), allow_changes=True)

    seen, before = [], loader()
    for _ in range(2):
        seen += rows_of(before, 2)
        seen.append(min({*range(48)} - {*seen}))
        run("delete", data, f"{seen[-1]:06d}")
        before = restore(before, loader())
    assert sorted(seen + rows_of(restore(before, loader()))) == [*range(48)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"names": "abc"}, {}),
        ({}, {"schedule": {0: [1, 1], 60: [1, 3]}}),
        ({"schedule": {0: [1, 1], 20: [1, 3]}}, {"weights": [1, 3]}),
    ],
    ids=str,
)
def test_a_mix_that_changes_goes_on_as_from_the_state_itself(numbered, restore, first, second):
    def loader(names="bc", **options):
        return loader_of(ultar.mix({x: numbered(40 + ord(x) % 9) for x in names}, **options))

    rows_of(before := loader(**first), 9)
    for _ in range(2):
        (direct := loader(**second)).load_state_dict(before.state_dict())
        before = restore(before, loader(**second))
        assert rows_of(before, 8) == rows_of(direct, 8)


@pytest.mark.parametrize(
    "options", [{"epoch_rows": 20}, {"plan": ultar.Bins([1] * 48, 4)}, {"weights": [1, 2] * 24}]
)
def test_that_of_another_order_is_refused(numbered, restore, options):
    before = StreamLoader(numbered(48).stream(shuffle=True, **options), 2)
    with pytest.raises(ultar.CheckpointError, match=next(iter(options))):
        restore(before, StreamLoader(numbered(48).stream(shuffle=True), 2))
