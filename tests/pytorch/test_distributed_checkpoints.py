"""torch.distributed.checkpoint loads only the keys that a new loader's state has."""

import itertools

import pytest

import ultar_dataloader as ultar
from support import numbers_of, write_numbered
from versions_support import run

dcp = pytest.importorskip("torch.distributed.checkpoint")

from ultar_dataloader.torch import StreamLoader  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:.*amplification")


def steps(loader, count):
    return list(itertools.islice(loader, count))


def keys_of(batch):
    return [sample["__key__"] for sample in batch]


@pytest.fixture
def mixed(numbered):
    def make(names, **arguments):
        sources = {name: numbered(100, prefix=name) for name in names}
        return StreamLoader(ultar.mix(sources, batch_size=4, **arguments), collate_fn=keys_of)

    return make


@pytest.fixture
def resumes_alike(tmp_path):
    """Whether the checkpoint leads to the same steps as the state itself does."""

    def check(loader, new_loader):
        dcp.save({"loader": loader}, checkpoint_id=tmp_path / "checkpoint")
        direct, restored = new_loader(), new_loader()
        direct.load_state_dict(loader.state_dict())
        dcp.load({"loader": restored}, checkpoint_id=tmp_path / "checkpoint")
        return steps(restored, 8) == steps(direct, 8) != steps(new_loader(), 8)

    return check


def test_a_mix_that_has_lost_a_source_resumes(mixed, resumes_alike):
    first, second = mixed("abc"), mixed("bc")
    steps(first, 9)
    second.load_state_dict(first.state_dict())
    steps(second, 9)
    assert resumes_alike(second, lambda: mixed("bc"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"weights": [1, 1]}, {"schedule": {0: [1, 1], 100: [1, 3]}}),
        ({"schedule": {0: [1, 1], 20: [1, 3]}}, {"weights": [1, 3]}),
    ],
)
def test_a_schedule_can_be_added_or_ended_at_a_resume(mixed, resumes_alike, before, after):
    loader = mixed("ab", **before)
    steps(loader, 10)
    assert resumes_alike(loader, lambda: mixed("ab", **after))


def test_blocks_on_two_workers_resume(numbered, resumes_alike):
    def new_loader():
        stream = numbered(100).stream(shuffle="blocks", run_rows=4, lanes=4, batch_size=4)
        return StreamLoader(stream, collate_fn=numbers_of, num_workers=2)

    loader = new_loader()
    steps(loader, 3)
    assert resumes_alike(loader, new_loader)


def test_an_epoch_that_went_on_over_a_deletion_resumes(tmp_path, resumes_alike):
    def new_loader():
        return StreamLoader(ultar.Dataset(folder).stream(shuffle=True), 4, collate_fn=numbers_of)

    folder = write_numbered(tmp_path / "data", [50, 50])
    run("commit", folder)
    first = new_loader()
    steps(first, 5)
    run("delete", folder, "000007")
    second = new_loader()
    second.load_state_dict(first.state_dict(), allow_changes=True)
    steps(second, 5)
    assert resumes_alike(second, new_loader)
