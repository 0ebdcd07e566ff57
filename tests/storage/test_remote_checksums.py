"""Checksums hold for what a server sends, and for what the cache of members has kept of it."""

import pytest

import ultar_dataloader as ultar
from support import flip_bit_in, numbers_of, text_of, write_numbered


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_flipped_bit_raises_at_each_read(http, cache, tmp_path, is_cached):
    data = write_numbered(tmp_path / "data", [4], padding=900)
    ultar.index(data, checksums=True)
    flip_bit_in(data / "0000.tar", text_of(2, 900))
    http.upload(data)
    options = {"cache_dir": tmp_path / "members", "cache_size": "2MB"} if is_cached else {}
    for _ in range(2):
        dataset = ultar.Dataset(http.url + "0000.tar", **options)
        assert numbers_of(dataset[:2]) == [0, 1]
        with pytest.raises(ultar.UltarError, match=r"(?s)0000\.tar(?=.*000002)(?=.*txt).*checksum"):
            dataset[2]
