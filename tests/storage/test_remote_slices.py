"""Parts of remote members: files, clips and windows fetch only what they need."""

import random

import numpy as np
import pytest

import ultar_dataloader as ultar
from media_support import frame_numbers, write_video
from support import write_tar
from ultar_dataloader import decode

PAYLOAD = random.Random(0).randbytes(2**22)


def served(http, tmp_path, members, **options):
    ultar.index(write_tar(tmp_path / "data" / "a.tar", members))
    http.upload(tmp_path / "data")
    return ultar.Dataset(http.url + "a.tar", **options)


def sent_bytes(http):
    return sum(x.body_bytes for x in http.proxy.log if x.path.endswith(".tar"))


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_file_and_a_window_fetch_their_own_ranges(http, cache, tmp_path, is_cached):
    options = {"cache_dir": tmp_path / "members", "cache_size": "20MB"} if is_cached else {}
    dataset = served(http, tmp_path, {"a.tok": PAYLOAD}, **options)
    with dataset.open(0, "tok") as file:
        file.seek(3_000_000)
        assert file.read(100) == PAYLOAD[3_000_000:3_000_100]
    window = dataset.windows("tok", dtype="uint16", length=1000)[700]["tok"]
    np.testing.assert_array_equal(window, np.frombuffer(PAYLOAD, "uint16")[700_000:701_000])
    assert sent_bytes(http) < len(PAYLOAD) / 16


def test_a_clip_fetches_a_small_part_of_its_video(http, cache, tmp_path):
    video = write_video(tmp_path / "a.mp4", 1000)
    dataset = served(http, tmp_path, {"a.mp4": video})
    (sample,) = dataset.stream(decode={"mp4": decode.Clip(4, 2, start=3.7)})
    assert frame_numbers(sample["mp4"]) == [37, 42, 47, 52]
    assert sent_bytes(http) < len(video) / 4
