"""Small token pairs whose second document is to be taken down."""

import numpy as np

import ultar_dataloader as ultar
from ultar_dataloader.shards.token_pair import PairWriter

SECRET = b"the address of one person."
_PRIVATE = np.frombuffer(SECRET, "<u2")


def _opened(path, *suffixes):
    path.parent.mkdir(parents=True, exist_ok=True)
    return [path.with_suffix(x).open("wb") for x in suffixes]


def write_own(path, keys="site.org/{}.html"):
    """Four documents with keys and a mask. The third is empty."""
    documents = [np.arange(5), _PRIVATE, np.arange(0), np.arange(700, 707)]
    tokens, fields = np.concatenate(documents), {"tok": "uint16", "mask": "uint8"}
    a, b, c = _opened(path, ".bin", ".idx", ".keys")
    with a, b, c, PairWriter(a, b, c, fields) as writer:
        values = {"tok": tokens, "mask": tokens % 3}
        writer.add([keys.format(i) for i in range(4)], values, list(map(len, documents)))
        writer.finish("from the first file")


def write_foreign(path):
    """Three documents of two, two and three sequences, with modes and without keys."""
    tokens = np.concatenate([np.arange(10, 15), _PRIVATE, np.arange(20, 26)])
    a, b = _opened(path, ".bin", ".idx")
    with a, b, PairWriter(a, b, None, {"tok": "uint16"}) as writer:
        lengths = [2, 3, 6, 7, 1, 2, 3]
        writer.add(None, {"tok": tokens}, lengths, sequence_counts=[2, 2, 3], modes=range(7))
        writer.finish()


def holders(top):
    return [x for x in top.rglob("*") if x.is_file() and SECRET in x.read_bytes()]


def rows(path, **options):
    samples = ultar.Dataset(path, **options)
    return {x["__key__"]: {k: v for k, v in x.items() if k[:2] != "__"} for x in samples}
