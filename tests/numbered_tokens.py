"""Token pairs in which each token is a number that occurs only once."""

import numpy as np

import ultar_dataloader as ultar
from ultar_dataloader.shards.token_pair import PairWriter


def numbered_documents(count, lengths=(0, 1, 3, 7, 40), first=1):
    sizes = np.random.default_rng(count).choice(lengths, count)
    return np.split(np.arange(first, first + sizes.sum(), dtype="i4"), sizes.cumsum()[:-1])


def write_pairs(folder, documents, shard_rows=600):
    """Document n has the key dn, and a mask that is true for odd tokens."""
    folder.mkdir(exist_ok=True)
    for start in range(0, len(documents), shard_rows):
        own = documents[start : start + shard_rows]
        files = [(folder / f"{start:05d}.{x}").open("wb") for x in ("bin", "idx", "keys")]
        writer = PairWriter(*files, {"tok": "int32", "mask": "bool"})
        tokens, keys = np.concatenate(own), [b"d%d" % (start + i) for i in range(len(own))]
        writer.add(keys, {"tok": tokens, "mask": tokens % 2 == 1}, np.array([*map(len, own)]))
        writer.finish()
        for file in files:
            file.close()
    ultar.index(folder, checksums=True, keys=True)
    return ultar.Dataset(folder)


def tokens_in(samples):
    return np.concatenate([np.empty(0, "i4"), *(x["tok"].ravel() for x in samples)])
