"""torchtitan's real config, tokenizer and checkpoint classes. Its trainer needs triton."""

import dataclasses
import itertools
import json

import pytest

import ultar_dataloader as ultar
from pytorch.forked_ranks import on_ranks

pytest.importorskip("torchtitan")

import tokenizers
import torch
from torchtitan.components.checkpoint import CheckpointManager
from torchtitan.components.tokenizer import HuggingFaceTokenizer

from ultar_dataloader.adapters.torchtitan import DataLoader

LENGTH, BEGIN, END = 8, 0, 1
_words = itertools.count(3)
DOCUMENTS = [list(itertools.islice(_words, 1 + n * 5 % 13)) for n in range(22)]
VOCABULARY = {"<s>": BEGIN, "</s>": END, "?": 2} | {f"w{x}": x for x in range(3, next(_words))}
PAIRS = sorted(pair for x in DOCUMENTS for pair in itertools.pairwise([BEGIN, *x, END]))


@pytest.fixture
def tokenizer(tmp_path):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(VOCABULARY, unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
    return HuggingFaceTokenizer.Config().build(tokenizer_path=str(tmp_path))


def text_of(document):
    return " ".join(f"w{x}" for x in document)


@pytest.fixture
def config(tmp_path):
    (tmp_path / "text").mkdir()
    for i in range(2):
        lines = (json.dumps({"text": text_of(x)}) + "\n" for x in DOCUMENTS[i::2])
        (tmp_path / f"text/{i}.jsonl").write_text("".join(lines))
    return DataLoader.Config(dataset_path=f"{tmp_path}/text", tokens_path=f"{tmp_path}/tok")


def built(config, tokenizer, rank=0, world_size=1, batch_size=2, **changes):
    """With the arguments that the trainer gives."""
    return dataclasses.replace(config, **changes).build(
        dp_world_size=world_size,
        dp_rank=rank,
        tokenizer=tokenizer,
        seq_len=LENGTH,
        local_batch_size=batch_size,
        snapshot_every_n_steps=None,
    )


def pairs_of(batches):
    pairs = (torch.stack([x["input"], labels], -1)[labels != -100] for x, labels in batches)
    return sorted(tuple(pair) for each in pairs for pair in each.tolist())


def test_validation_gives_each_label_once_in_full_batches(config, tokenizer):
    ranks = [list(built(config, tokenizer, rank, 5, infinite=False)) for rank in range(5)]
    batches = list(itertools.chain(*ranks))
    assert len(set(map(len, ranks))) == 1 and pairs_of(batches) == PAIRS
    for inputs, labels in batches:
        assert list(inputs) == ["input", "positions"]
        for tensor in (labels, *inputs.values()):
            assert (tensor.shape, tensor.dtype) == ((2, LENGTH), torch.int64)
        positions = inputs["positions"]
        assert not positions[:, 0].any()
        assert not positions[(inputs["input"] == BEGIN) & (labels != -100)].any()
        assert (positions.diff()[inputs["input"][:, 1:] != BEGIN] == 1).all()


def test_texts_may_be_in_tars_and_tokens_may_have_a_mask(config, tokenizer, tmp_path):
    with ultar.ShardWriter(tmp_path / "tars") as writer:
        for i, document in enumerate(DOCUMENTS):
            writer.write({"__key__": str(i), "txt": text_of(document)})
    tars = {"dataset_path": f"{tmp_path}/tars/*.tar", "column": "txt", "infinite": False}
    assert pairs_of(built(config, tokenizer, **tars)) == PAIRS

    def encode(texts):
        tokens = [tokenizer.encode(text, add_bos=True, add_eos=True) for text in texts]
        return {"tok": tokens, "odd": [[x % 2 for x in each] for each in tokens]}

    ultar.tokenize(config.dataset_path, tmp_path / "masked", encode, tag="odd")
    masked = DataLoader.Config(dataset_path=f"{tmp_path}/masked", mask="odd", infinite=False)
    assert pairs_of(built(masked, None)) == [pair for pair in PAIRS if pair[1] % 2]


def test_a_dataset_by_name_is_refused():
    with pytest.raises(ValueError, match="as dataset_path"):
        built(DataLoader.Config(dataset="c4"), None)


def test_a_killed_run_goes_on_with_other_ranks_and_workers(config, tokenizer, tmp_path):
    def run(world_size, step_count, *, sharing_count=1, **changes):
        def job(rank, join):
            join()
            share = rank // sharing_count, world_size // sharing_count
            loader = built(config, tokenizer, *share, **changes)
            model = torch.nn.Embedding(len(VOCABULARY), len(VOCABULARY))
            manager = CheckpointManager.Config(enable=True, interval=3, keep_latest_k=0).build(
                dataloader=loader,
                model_parts=[model],
                optimizers={},
                lr_schedulers={},
                states={"train_state": (state := {"step": torch.tensor(0)})},
                sd_adapter=None,
                base_folder=str(tmp_path),
            )
            manager.load()
            steps = []
            for inputs, labels in itertools.islice(loader, step_count):
                torch.nn.functional.cross_entropy(model(inputs["input"]).mT, labels).backward()
                steps.append(inputs["input"].tolist())
                state["step"] += 1
                manager.save(int(state["step"]))
            return steps

        ranks = on_ranks(job, world_size)
        assert all(isinstance(steps, list) for steps in ranks), ranks
        assert ranks[::sharing_count] == ranks[sharing_count - 1 :: sharing_count]
        steps = zip(*ranks[::sharing_count], strict=True)
        return [row for step in steps for rows in zip(*step, strict=True) for row in rows]

    windows = run(2, 4)[:12] + run(3, 4, num_workers=2)[:18] + run(2, 2, sharing_count=2)
    alone = list(itertools.islice(built(config, tokenizer, batch_size=1), 50))
    assert windows == [inputs["input"][0].tolist() for inputs, _ in alone[:34]]
    epoch_rows = -(-(len(PAIRS) + len(DOCUMENTS) - 1) // LENGTH)
    assert epoch_rows < 30 and pairs_of(alone[:epoch_rows]) == PAIRS


def test_a_state_goes_on_with_another_length_only_if_changes_are_allowed(config, tokenizer):
    before = built(config, tokenizer, infinite=False)
    given = pairs_of(itertools.islice(before, 3))
    longer = {"dp_world_size": 1, "dp_rank": 0, "seq_len": 2 * LENGTH, "local_batch_size": 2}
    config.infinite = False
    with pytest.raises(ultar.CheckpointError):
        config.build(tokenizer=tokenizer, **longer).load_state_dict(before.state_dict())
    config.allow_changes = True
    after = config.build(tokenizer=tokenizer, **longer)
    after.load_state_dict(before.state_dict())
    rest = pairs_of(after)
    assert set(rest) <= set(PAIRS) - set(given) and len(set(rest)) == len(rest)
    # Less than a window is lost at the end, and a label wherever one of six has been cut out.
    assert len(given + rest) > len(PAIRS) - 2 * LENGTH - 6
