"""The states of every release go on with the rows that they always have."""

import pytest

from golden_resumes import CASES, folders_in, maker_of
from stories import mark_of

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*amplification", "ignore:torch.distributed is"),
    pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"]),
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return folders_in(tmp_path_factory.mktemp("stories"))


def marks_in(steps):
    if isinstance(steps, dict):
        return [mark_of(steps["tok"])]
    return [mark for step in steps for mark in marks_in(step)]


def assert_goes_on(case, folders, state):
    stream = maker_of(case, folders)()
    stream.load_state_dict(state)
    assert marks_in(stream)[: len(case["next"])] == case["next"]


def test_a_golden_state_gives_its_rows(case, folders):
    for state in case["states"]:
        assert_goes_on(case, folders, state)


@pytest.mark.full
def test_a_distributed_checkpoint_of_version_2_is_brought_over(case, folders, tmp_path):
    """As CHANGELOG.md says."""
    torch = pytest.importorskip("torch")
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    checkpoint.save({"loader": case["states"][0]}, checkpoint_id=tmp_path / "old", no_dist=True)
    dcp_to_torch_save(tmp_path / "old", tmp_path / "old.pt")
    assert_goes_on(case, folders, torch.load(tmp_path / "old.pt", mmap=True)["loader"])
