"""`PackedCollate`: a real model sees each packed document as if it were alone."""

import itertools
import pickle

import numpy as np
import pytest

import ultar_dataloader as ultar

torch = pytest.importorskip("torch")

from ultar_dataloader.torch import PackedCollate, StreamLoader  # noqa: E402

LENGTHS = [5, 1, 1, 9, 14, 2, 7, 3, 11, 6]
TOKENS = np.split(np.arange(1, sum(LENGTHS) + 1, dtype="uint16"), np.cumsum(LENGTHS)[:-1])
"""Each token is its own place, so a batch shows which documents it has."""
DOCUMENT_OF = np.repeat(np.arange(-1, len(LENGTHS)), [1, *LENGTHS])
FIELDS = ["tok", "mask"]


def mask_of(tokens):
    return tokens % 4 != 0


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")
    with ultar.ShardWriter(folder) as writer:
        for i, tokens in enumerate(TOKENS):
            writer.write({"__key__": f"{i}", "tok": tokens, "mask": mask_of(tokens).astype("u1")})
    return ultar.Dataset(folder)


@pytest.fixture(scope="module", params=["sdpa", "eager"])
def model(request):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.5,
        attn_implementation=request.param,
    )
    return transformers.LlamaForCausalLM(config).requires_grad_(False)


def windows_of(documents):
    return documents.windows(FIELDS, length=16, tail="pad")


STREAMS = {
    "a group": lambda x: x.stream(plan=ultar.Bins(FIELDS, 16)),
    "groups": lambda x: x.stream(plan=ultar.Bins(FIELDS, 16), batch_size=2),
    "windows": lambda x: windows_of(x).stream(batch_size=3),
    "columns": lambda x: windows_of(x).stream(batch_size=3, columns=True),
}


@pytest.mark.parametrize("kind", STREAMS)
def test_logits_and_loss_are_those_of_the_documents_alone(documents, model, kind):
    seen = []
    for batch in StreamLoader(STREAMS[kind](documents), collate_fn=PackedCollate(mask="mask")):
        packed, losses = model(**batch), []
        for row, logits in zip(batch["input_ids"], packed.logits, strict=True):
            for number in set(DOCUMENT_OF[row.numpy()]) - {-1}:
                places = np.flatnonzero(DOCUMENT_OF[row.numpy()] == number)
                tokens = row[places]
                alone = model(tokens[None]).logits[0]
                torch.testing.assert_close(logits[places], alone, atol=1e-4, rtol=1e-4)
                each = torch.nn.functional.cross_entropy(alone[:-1], tokens[1:], reduction="none")
                losses += each[mask_of(tokens[1:])].tolist()
                seen += tokens.tolist()
        assert packed.loss.item() == pytest.approx(np.mean(losses), rel=1e-4)
    assert sorted(seen) == list(range(1, sum(LENGTHS) + 1))


def test_with_a_cache_documents_would_see_each_other(model):
    batch = PackedCollate()([{"tok": TOKENS[0]}, {"tok": TOKENS[3]}])
    cached = model(**batch | {"use_cache": True}).logits
    assert not torch.allclose(cached, model(**batch).logits, atol=0.01)


def test_the_bounds_cover_every_row_with_its_padding():
    groups = [
        [{"ids": [1, 2, 3]}, {"ids": []}, {"ids": [4, 5]}],
        [{"ids": [6, 7], "__padding__": True}],
    ]
    batch = pickle.loads(pickle.dumps(PackedCollate("ids")))(groups)
    assert batch["input_ids"].tolist() == [[1, 2, 3, 4, 5], [6, 7, 0, 0, 0]]
    assert batch["labels"].tolist() == [[-100, 2, 3, -100, 5], [-100] * 5]
    assert batch["position_ids"].tolist() == [[0, 1, 2, 0, 1], [0, 1, 0, 1, 2]]
    for side in "qk":
        assert batch[f"cu_seq_lens_{side}"].tolist() == [0, 3, 5, 7, 10]
        assert batch[f"cu_seq_lens_{side}"].dtype == torch.int32
        assert batch[f"max_length_{side}"] == 3


@pytest.mark.parametrize("columns", [False, True])
def test_windows_that_pad_the_ranks_have_no_labels(documents, columns):
    def labels(world_size):
        options = {"batch_size": 1, "columns": columns, "uneven": "mask", "world_size": world_size}
        streams = [windows_of(documents).stream(rank=i, **options) for i in range(world_size)]
        batches = map(PackedCollate(), itertools.chain(*streams))
        return [x["labels"][x["labels"] != -100].tolist() for x in batches]

    assert sorted(labels(3)) == [[], [], *labels(1)]


@pytest.mark.parametrize(
    ("sample", "error", "words"),
    [
        ({"tok": b"\1\0", "mask": [1]}, TypeError, "'tok' of sample 'a' has raw bytes.*Bins"),
        ({"tok": [1], "mask": memoryview(b"\1")}, TypeError, "'mask' of sample 'a' has raw bytes"),
        ({"tok": [1, 2], "mask": [1]}, ValueError, "has 1 numbers for 2 tokens"),
        ({"tok": [1]}, ValueError, "'mask' of sample 'a' is missing"),
        ({"tok": [1.5], "mask": [1]}, TypeError, "float64, not whole numbers"),
        ({"tok": [[1]], "mask": [1]}, TypeError, r"in the shape \(1, 1\)"),
    ],
)
def test_what_is_not_a_number_for_each_token_is_refused(sample, error, words):
    with pytest.raises(error, match=words):
        PackedCollate(mask="mask")([{"__key__": "a", **sample}])


def test_columns_of_documents_are_refused():
    with pytest.raises(TypeError, match="leave out columns=True"):
        PackedCollate()({"tok": np.ones((2, 3), int)})
