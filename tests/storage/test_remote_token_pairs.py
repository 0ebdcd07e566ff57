"""Versions of token pairs in a bucket."""

from takedown_support import SECRET, rows, write_foreign, write_own
from versions_support import run


def test_pairs_in_a_bucket_are_deleted_from_purged_and_pulled(s3, tmp_path):
    write_own(tmp_path / "data/a.bin")
    write_foreign(tmp_path / "data/old.bin")
    s3.upload(tmp_path / "data", "data/")
    gone, url = ["old/1", "site.org/1.html"], s3.url + "data"
    expected = {key: x for key, x in rows(tmp_path / "data").items() if key not in gone}
    options = [f"--storage-option={name}={value}" for name, value in s3.options.items()]
    run("delete", url, *gone, *options)
    assert rows(url, storage_options=s3.options) == expected
    run("purge", url, *options)
    assert rows(url, version=1, storage_options=s3.options) == expected
    run("push", url, tmp_path / "store", *options)
    run("pull", tmp_path / "store", tmp_path / "copy")
    run("pull", tmp_path / "store", s3.url + "copy", *options)
    assert rows(tmp_path / "copy") == rows(s3.url + "copy", storage_options=s3.options) == expected
    assert not [x for x in (tmp_path / "copy").glob("*.bin") if SECRET in x.read_bytes()]
