"""Decoded batches through torch's loaders."""

import itertools

import numpy as np
import pytest

import ultar_dataloader as ultar
from media_support import write_pictures
from ultar_dataloader import decode

torch = pytest.importorskip("torch")

from ultar_dataloader.torch import StreamLoader  # noqa: E402

DECODERS = {"jpg": decode.Image(16, "random", flip=True), "cls": int}


def pixels_of(batches):
    return {
        int(n): np.asarray(x).tobytes()
        for b in batches
        for n, x in zip(b["cls"], b["jpg"], strict=True)
    }


@pytest.mark.parametrize(
    "shuffle", [{"shuffle": True}, {"shuffle": "blocks", "run_rows": 2, "lanes": 2}]
)
def test_pixels_do_not_depend_on_workers_threads_or_columns(tmp_path, shuffle):
    dataset = write_pictures(tmp_path, 24)
    expected = pixels_of(dataset.stream(decode=DECODERS, batch_size=5, columns=True, **shuffle))
    for workers, threads, columns in [(0, 2, True), (2, 0, True), (2, 2, False)]:
        stream = dataset.stream(
            decode=DECODERS, threads=threads, columns=columns, batch_size=4, **shuffle
        )
        loader = StreamLoader(stream, num_workers=workers)
        batches = list(loader)
        assert (batches[0]["jpg"].dtype, batches[0]["jpg"].shape) == (torch.uint8, (4, 16, 16, 3))
        assert pixels_of(batches) == expected
        stats = loader.stats()
        assert stats["rows"] == 24 and stats["decode_seconds"] > 0 < stats["wait_seconds"]


@pytest.mark.parametrize("workers", [0, 2])
def test_skipped_rows_are_listed_and_an_emptied_batch_keeps_the_state_right(tmp_path, workers):
    dataset = write_pictures(tmp_path, 12, broken=[2, 3, 7])

    def loader():
        return StreamLoader(
            dataset.stream(decode=DECODERS, on_error="skip"), 2, num_workers=workers
        )

    before, after = loader(), loader()
    batches = list(itertools.islice(before, 3))
    after.load_state_dict(before.state_dict())
    batches += after
    assert [batch["cls"].tolist() for batch in batches] == [[0, 1], [4, 5], [6], [8, 9], [10, 11]]
    assert [(x.key, x.field) for x in before.failures] == [(f"00{n}", "jpg") for n in (2, 3, 7)]
    assert not after.failures


def test_a_plans_groups_are_decoded(tmp_path):
    plan = ultar.Buckets([n % 2 for n in range(12)], 3)
    stream = write_pictures(tmp_path, 12).stream(
        plan=plan, decode=DECODERS, columns=True, threads=2
    )
    batches = list(StreamLoader(stream, num_workers=2))
    assert [len(set((x["cls"] % 2).tolist())) for x in batches] == [1] * 4
    assert len(pixels_of(batches)) == 12 and pixels_of(batches) == pixels_of(stream)
