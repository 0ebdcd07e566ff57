"""`tokenize` from a bucket to a bucket."""

import gzip

import pytest

import ultar_dataloader as ultar


def encode(texts):
    return [text.encode() for text in texts]


def test_tokens_go_to_a_bucket_and_are_not_read_back(s3):
    s3.put("raw/a.jsonl.gz", gzip.compress(b'{"text": "one"}\n{"text": "two"}\n'))
    s3.put("raw/b.jsonl.gz", gzip.compress(b'{"text": "three"}\n'))
    options = {"dtype": "uint8", "storage_options": s3.options}
    assert ultar.tokenize(s3.url + "raw/", s3.url + "tok/", encode, part=(0, 2), **options) is None
    with pytest.raises(ultar.UltarError, match="unfinished"):
        ultar.Dataset(s3.url + "tok/", storage_options=s3.options)
    for source in ("raw/*.jsonl.gz", "raw/"):
        docs = ultar.tokenize(s3.url + source, s3.url + "tok/", encode, **options)
    reads = [x.path for x in s3.proxy.log if x.method == "GET" and x.range != (0, 1)]
    assert [x for x in reads if x.endswith("0.bin")] == []
    found = [(x["__key__"], x["tok"]) for x in docs]
    assert found == [("a/0", b"one"), ("a/1", b"two"), ("b/0", b"three")]
