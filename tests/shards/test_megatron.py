"""Token pairs, both ways against megatron-core."""

import json
import warnings

import numpy as np
import pytest

import ultar_dataloader as ultar
from ultar_dataloader.shards.token_pair import DTYPE_CODES, PairWriter, read_idx

pytestmark = pytest.mark.full

DOCUMENTS = [[[1, 2, 3]], [[4], [5, 6], [7]], [[]], [[127, 0]]]
"""Each is a list of sequences."""

TOKENS = [[token for sequence in document for token in sequence] for document in DOCUMENTS]


@pytest.fixture(scope="module")
def megatron():
    with warnings.catch_warnings(action="ignore"):
        return pytest.importorskip("megatron.core.datasets.indexed_dataset")


def build(megatron, prefix, dtype, *, multimodal=False):
    builder = megatron.IndexedDatasetBuilder(f"{prefix}.bin", np.dtype(dtype).type, multimodal)
    for tokens, document in zip(TOKENS, DOCUMENTS, strict=True):
        builder.add_document(tokens, [*map(len, document)], [1] * len(document))
    builder.finalize(f"{prefix}.idx")


@pytest.mark.parametrize("multimodal", [False, True])
@pytest.mark.parametrize("dtype", DTYPE_CODES)
def test_megatrons_files_open_with_a_document_as_a_row(megatron, tmp_path, dtype, multimodal):
    build(megatron, tmp_path / "web", dtype, multimodal=multimodal)
    for name in ("web", "web.idx", "web.bin", ""):
        found = [
            (x["__key__"], np.frombuffer(x["tok"], dtype).tolist())
            for x in ultar.Dataset(tmp_path / name)
        ]
        assert found == [(f"web/{i}", tokens) for i, tokens in enumerate(TOKENS)]


@pytest.mark.parametrize("dtype", DTYPE_CODES)
def test_our_files_open_in_megatron_whatever_their_further_fields(megatron, tmp_path, dtype):
    def encode(texts):
        tokens = [json.loads(text) for text in texts]
        return {"tok": tokens, "mask": [[1] * len(x) for x in tokens]}

    (tmp_path / "a.jsonl").write_text("".join(f'{{"text": "{x}"}}\n' for x in TOKENS))
    dtypes = {"tok": dtype, "mask": "uint8"}
    (shard,) = ultar.tokenize(tmp_path / "a.jsonl", tmp_path / "out", encode, dtype=dtypes).shards
    theirs = megatron.IndexedDataset(shard.removesuffix(".bin"))
    assert [theirs[i].tolist() for i in range(len(theirs))] == TOKENS
    assert (theirs[0].dtype, theirs.document_indices.tolist()) == (dtype, [0, 1, 2, 3, 4])


@pytest.mark.parametrize("multimodal", [False, True])
def test_a_pair_is_written_again_byte_for_byte(megatron, tmp_path, multimodal):
    build(megatron, tmp_path / "a", "uint16", multimodal=multimodal)
    idx = read_idx((tmp_path / "a.idx").read_bytes())
    with (
        open(tmp_path / "b.bin", "wb") as bin_file,
        open(tmp_path / "b.idx", "wb") as idx_file,
        PairWriter(bin_file, idx_file, None, {"tok": idx.dtype}) as writer,
    ):
        values = {"tok": np.fromfile(tmp_path / "a.bin", idx.dtype)}
        counts = np.diff(idx.document_starts)
        writer.add(None, values, idx.sequence_lengths, sequence_counts=counts, modes=idx.modes)
        writer.finish()
    for suffix in ("bin", "idx"):
        assert (tmp_path / f"b.{suffix}").read_bytes() == (tmp_path / f"a.{suffix}").read_bytes()
