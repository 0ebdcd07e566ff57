"""open_clip's script and timm's classes over shards. picture_trainers.py runs them, once."""

import io
import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from support import write_tar

GOOD = list(range(50, 57))
"""The samples of val.tar that lack nothing."""


def members_of(numbers):
    members = {}
    for number in numbers:
        noise = random.Random(number).randbytes(12 * 12 * 3)
        Image.frombytes("RGB", (12, 12), noise).save(picture := io.BytesIO(), "png")
        values = {"caption": str(number + 30), "real": number + 30 if number % 2 else -1}
        members[f"{number}.png"] = picture.getvalue()
        members[f"{number}.txt"] = members[f"{number}.cls"] = str(number).encode()
        members[f"{number}.json"] = json.dumps(values).encode()
    return members


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainers")
    for i in range(3):
        write_tar(folder / f"train-{i}.tar", members_of(range(16 * i, 16 * i + 16)))
    # The last rows have a bad picture, no picture, no caption or label, and blank ones.
    mixed = members_of(range(50, 61)) | {"57.png": b"<html>", "60.txt": b" ", "60.cls": b" "}
    lacking = ("58.png", "59.txt", "59.cls")
    write_tar(folder / "val.tar", {name: x for name, x in mixed.items() if name not in lacking})
    write_tar(folder / "nine.tar", members_of(range(9)))
    (folder / "cut.tar").write_bytes((folder / "train-1.tar").read_bytes()[:10_000])
    validation = {"name": "v", "filenames": ["val.tar"], "shard_lengths": [11], "num_samples": 11}
    splits = {
        "train": {"filenames": [f"train-{i}.tar" for i in range(3)]},
        "validation": validation,
        "relabelled": validation | {"alt_label": "real"},
    }
    (folder / "_info.json").write_text(json.dumps({"splits": splits}))
    with (folder / "log").open("w") as log:
        command = [sys.executable, Path(__file__).with_name("picture_trainers.py")]
        run = subprocess.run(command, cwd=folder, stdout=log, stderr=log, timeout=240, check=False)
    assert run.returncode == 0, (folder / "log").read_text()[-3000:]
    return folder


@pytest.fixture
def clip(folder):
    return json.loads((folder / "results.json").read_text())["open_clip"]


@pytest.fixture
def timm(folder):
    return json.loads((folder / "results.json").read_text())["timm"]


def steps_of(ranks):
    """What all ranks had at each step: numbers, with the marks of their augmented pictures."""
    assert all(isinstance(steps, list) for steps in ranks), ranks
    return [sorted(x for batch in step for x in batch) for step in zip(*ranks, strict=True)]


def numbers_of(*batches):
    return [number for batch in batches for number, _ in batch]


def test_open_clip_resumes_on_other_ranks_and_workers_to_the_same_rows_and_crops(clip):
    whole = steps_of(clip["whole"])
    assert len(whole) == 9
    assert steps_of(clip["killed"]) == whole[:4]
    assert steps_of(clip["resumed"]) == whole[3:]


def test_open_clip_resumes_upsampled_sources_whose_epochs_end_within_a_step(clip):
    whole = steps_of(clip["whole mix"])
    assert len(whole) == 6
    assert steps_of(clip["killed mix"])[:2] + steps_of(clip["resumed mix"]) == whole


def test_short_epochs_of_open_clip_give_every_row_before_any_comes_again(clip):
    assert sorted(numbers_of(*steps_of(clip["whole"])[:6])) == list(range(48))


def test_open_clip_refuses_to_resume_in_another_order(clip):
    (error,) = clip["other seed"]
    assert error.startswith("CheckpointError")
    assert "killed/ultar/epoch_1.json" in error
    assert "seed" in error


def test_open_clip_needs_no_count_of_samples(clip):
    assert clip["epoch"]["counts"] == [12, 48]
    assert sorted(numbers_of(*clip["epoch"]["batches"])) == list(range(48))


def test_open_clip_validates_on_the_very_values_of_its_own_loader(clip):
    ours, own = (
        [pair for batch in clip[name]["batches"] for pair in batch]
        for name in ("validation", "own validation")
    )
    assert ours == own
    assert numbers_of(ours) == GOOD
    assert [json.loads(x)["num_samples"] for x in clip["validated"].splitlines()] == [7, 7, 7]


def test_open_clip_takes_captions_from_json(clip):
    assert numbers_of(*clip["json"]["batches"]) == [x + 30 for x in [*GOOD, 59, 60]]


def test_bad_samples_leave_the_training_batches_of_open_clip_full(clip):
    assert [len(batch) for batch in clip["bad samples"]["batches"]] == [4, 4]
    assert set(numbers_of(*clip["bad samples"]["batches"])) <= set(GOOD)


def test_an_upsampling_factor_is_how_often_each_sample_comes(clip):
    counts = Counter(numbers_of(*clip["upsampled"]["batches"]))
    assert counts == {number: 1 if number < 32 else 4 for number in range(48)}


def test_open_clip_is_refused_batches_that_it_would_not_get(clip):
    assert "cannot serve --length-bucketing" in clip["bucketing"]


def test_a_damaged_shard_is_an_error(clip, timm):
    for error in (clip["damaged"], timm["damaged"]):
        assert error.startswith("DamagedShardError")
        assert "cut.tar" in error


def test_timm_resumes_within_an_epoch_with_the_batch_that_its_prefetcher_held(timm):
    whole = steps_of(timm["whole"])
    assert sorted(numbers_of(*whole[:6])) == sorted(numbers_of(*whole[6:])) == list(range(48))
    assert numbers_of(*whole[:6]) != numbers_of(*whole[6:])
    assert steps_of(timm["killed"]) + steps_of(timm["resumed"]) == whole


def test_timm_resumes_after_an_epoch_at_the_next(timm):
    assert numbers_of(*steps_of(timm["next epoch"])) == numbers_of(*steps_of(timm["whole"])[6:])


def test_timm_validates_on_the_very_values_of_its_own_reader(timm):
    assert timm["validation"] == timm["own validation"]
    assert numbers_of(timm["validation"]) == GOOD
    assert timm["filenames"] == [f"{number}.JPEG" for number in GOOD]


def test_the_ranks_of_timm_validate_each_sample_once(timm):
    assert sorted(numbers_of(*(rows for rows, _ in timm["shared validation"]))) == GOOD


def test_the_ranks_of_timm_validate_in_as_many_batches(timm):
    assert [sizes for _, sizes in timm["shared validation"]] == [[3, 2], [3, 1]]


def test_timm_gets_the_labels_of_a_split_and_of_a_class_map(timm):
    assert timm["relabelled"] == timm["own relabelled"]
    assert numbers_of(timm["relabelled"]) == [81, 83, 85, 89]
    assert numbers_of(timm["mapped"]) == [0, 1] * 16


def test_a_wrong_label_key_or_class_map_is_an_error_and_no_skip(timm):
    assert "--target-key" in timm["wrong key"]
    assert timm["unmapped"].startswith("KeyError")


def test_a_root_of_timm_may_be_a_pipe_which_is_never_run(timm, folder):
    assert timm["pipe"] == timm["validation"]
    assert "pipe:" in timm["command"]
    assert not (folder / "ran").exists()


def test_timm_can_switch_its_mixup_off(timm):
    assert timm["mixup"] == [True, list(range(48))]


def test_the_loader_of_timm_itself_is_refused(timm):
    assert "import create_loader too" in timm["own loader"]
