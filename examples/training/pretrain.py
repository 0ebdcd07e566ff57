"""Pretrain a tiny Llama on a mix of sources, and change the run midway. No token comes twice.

    python pretrain.py prepare run
    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 pretrain.py train run --until 20
    ultar-dataloader delete run/tokens/web --keys-from run/takedown.txt
    torchrun --nproc-per-node 3 --master-addr 127.0.0.1 pretrain.py train run --until 40 \\
        --add forums --skip 200

`prepare` makes up some text as jsonl.zst, trains a tokenizer, and tokenizes each source. The second
`train` goes on from the first: on three ranks, with a sixth source, without 50 documents, and past
200 batches, as one does after a spike of the loss.

It needs tokenizers, transformers and zstandard.
"""

import argparse
import json
import os
import random
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import zstandard
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

import ultar_dataloader as ultar
from ultar_dataloader import cli
from ultar_dataloader.torch import PackedCollate, StreamLoader

SCHEDULE = {
    0: {"web": 4, "code": 2, "books": 1, "papers": 1, "wiki": 1},
    1000: {"web": 3, "code": 1, "books": 2, "papers": 2, "wiki": 2},
}
"""The weights from each position on. A position counts the windows of all ranks."""
SOURCES = [*SCHEDULE[0], "forums"]
VOCABULARY = 512
END = "<end>"
WINDOW_TOKENS = 64
BATCH_SIZE = 2


def make_up_text(source: str) -> list[str]:
    rng = random.Random(source)
    words = ["".join(rng.choices("aeioulnrst", k=rng.randint(2, 6))) for _ in range(200)]
    return [" ".join(rng.choices(words, k=rng.randint(10, 100))) for _ in range(500)]


def train_tokenizer(texts: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY, special_tokens=[END], show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"$A {END}", special_tokens=[(END, tokenizer.token_to_id(END))]
    )
    return tokenizer


def prepare(run: Path) -> None:
    texts = {source: make_up_text(source) for source in SOURCES}
    (run / "raw").mkdir(parents=True, exist_ok=True)
    for source, documents in texts.items():
        with zstandard.open(run / "raw" / f"{source}.jsonl.zst", "wt") as file:
            for i, text in enumerate(documents):
                print(json.dumps({"id": f"{source}-{i}", "text": text}), file=file)
    (run / "takedown.txt").write_text("".join(f"web-{i}\n" for i in range(0, 500, 10)))

    tokenizer = train_tokenizer([text for documents in texts.values() for text in documents])
    tokenizer.save(str(run / "tokenizer.json"))

    def encode(batch: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in tokenizer.encode_batch_fast(batch)]

    for source in SOURCES:
        raw, folder = run / "raw" / f"{source}.jsonl.zst", run / "tokens" / source
        ultar.tokenize(raw, folder, encode, column="text", key="id", dtype="uint16")
        # With a version, a run can go on over later deletions.
        cli.main(["commit", str(folder)])


def mix_of(run: Path, added: list[str], **options: Any) -> ultar.Mix:
    schedule = {start: weights | dict.fromkeys(added, 2) for start, weights in SCHEDULE.items()}
    sources = {
        name: ultar.Dataset(run / "tokens" / name).windows("tok", length=WINDOW_TOKENS)
        for name in schedule[0]
    }
    return ultar.mix(sources, schedule=schedule, batch_size=BATCH_SIZE, **options)


def new_model() -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 64, "vocab_size": VOCABULARY}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2))


def train(run: Path, *, until: int, added: list[str], skipped_count: int) -> None:
    loader = StreamLoader(mix_of(run, added), collate_fn=PackedCollate())
    model = torch.nn.parallel.DistributedDataParallel(new_model())
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    path, step = run / "checkpoint.pt", 0
    if path.exists():
        checkpoint = torch.load(path)
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        loader.load_state_dict(checkpoint["loader"], allow_changes=True)
        step = checkpoint["step"]
    loader.advance(skipped_count)

    batches = iter(loader)
    with (run / f"trained-{step}-rank-{dist.get_rank()}.jsonl").open("w") as log:
        while step < until:
            batch = next(batches)
            optimizer.zero_grad()
            loss = model(**batch).loss
            loss.backward()
            optimizer.step()
            step += 1
            print(batch["input_ids"].tolist(), file=log)
            if dist.get_rank() == 0:
                print(f"step {step}: loss {loss.item():.3f}", flush=True)

    states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    if dist.get_rank() == 0:
        torch.save({**states, "loader": loader.state_dict(), "step": step}, run / "checkpoint.tmp")
        os.replace(run / "checkpoint.tmp", path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["prepare", "train"])
    parser.add_argument("run", type=Path, help="a folder for the data and the checkpoint")
    parser.add_argument("--until", type=int, default=20, help="the step at which to stop")
    parser.add_argument("--add", action="append", default=[], help="a further source")
    parser.add_argument("--skip", type=int, default=0, help="the batches to pass over first")
    arguments = parser.parse_args()
    if arguments.command == "prepare":
        prepare(arguments.run)
        return
    dist.init_process_group("gloo")
    train(arguments.run, until=arguments.until, added=arguments.add, skipped_count=arguments.skip)
    # Only now that the model is gone: gloo can hang if the model holds its last reference.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
