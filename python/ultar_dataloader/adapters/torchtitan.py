"""torchtitan's `BaseDataLoader`, over windows of tokens.

Its own loaders keep a state for each data-parallel rank. Ours is one position that all ranks share,
under the same keys, so a checkpoint loads on any number of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torchtitan.components.dataloader import BaseDataLoader

from ultar_dataloader.dataset import Dataset
from ultar_dataloader.tokenization import tokenize
from ultar_dataloader.torch.loader import StreamLoader, seed_workers
from ultar_dataloader.torch.packing import IGNORED, PackedCollate

__all__ = ["DataLoader"]

_Batch = tuple[dict[str, torch.Tensor], torch.Tensor]


class DataLoader(BaseDataLoader):  # type: ignore[misc]
    """Put `DataLoader.Config(dataset_path=...)` into a config, for training or for validation."""

    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):  # type: ignore[misc]
        dataset_path: str | None = None
        """The tokens, as a path, a pattern or a URL. With `tokens_path`, the texts."""
        tokens_path: str | None = None
        """A folder or URL that all ranks see. The texts are tokenized into it, once."""
        column: str = "text"
        """The column or field that has the texts."""
        field: str = "tok"
        """The field that has the tokens."""
        dtype: str | None = None
        """That of tokens which a tar has as raw numbers."""
        mask: str | None = None
        """A field with a number for each token. Where that is 0, the token is no label."""
        shuffle: bool = True
        seed: int = 0
        infinite: bool = True
        """Go on from epoch to epoch. Otherwise give each label once, and stop."""
        allow_changes: bool = False
        """Resume although documents have been added or deleted, or `seq_len` has changed."""
        num_workers: int = 0
        pin_memory: bool = False
        prefetch_factor: int | None = None

    def __init__(
        self,
        config: Config,
        *,
        dp_world_size: int,
        dp_rank: int,
        tokenizer: Any,
        seq_len: int,
        local_batch_size: int,
        **_: Any,
    ) -> None:
        fields = [config.field, config.mask] if config.mask else config.field
        # A window's last token is only a label, and so is the first input of the next.
        windows = _documents(config, tokenizer).windows(
            fields, length=seq_len + 1, stride=seq_len, dtype=config.dtype, tail="pad"
        )
        stream = windows.stream(
            shuffle=config.shuffle,
            seed=config.seed,
            rank=dp_rank,
            world_size=dp_world_size,
            epochs=None if config.infinite else 1,
            # Without an end, a batch may span two epochs, so all are full and no window repeats.
            uneven="keep" if config.infinite else "mask",
            batch_size=local_batch_size,
            columns=True,
            allow_changes=config.allow_changes,
        )
        self.loader = StreamLoader(
            stream,
            collate_fn=_Collate(PackedCollate(config.field, config.mask), local_batch_size),
            num_workers=config.num_workers,
            pin_memory=config.pin_memory,
            prefetch_factor=config.prefetch_factor if config.num_workers else None,
        )
        seed_workers(self.loader, config.seed, dp_rank)

    def __iter__(self) -> Iterator[_Batch]:
        return ((inputs, labels) for inputs, labels in self.loader)

    def state_dict(self) -> dict[str, Any]:
        return self.loader.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loader.load_state_dict(state_dict)


@dataclass(frozen=True)
class _Collate:
    """torchtitan's models do not shift the labels, and are compiled for one shape."""

    pack: PackedCollate
    batch_size: int

    def __call__(self, windows: Any) -> _Batch:
        packed = self.pack(windows)
        row_count = len(packed["input_ids"])
        rows = torch.arange(self.batch_size) % row_count
        labels = packed["labels"][rows, 1:]
        labels[row_count:] = IGNORED
        inputs, positions = (packed[name][rows, :-1] for name in ("input_ids", "position_ids"))
        return {"input": inputs, "positions": positions}, labels


def _documents(config: DataLoader.Config, tokenizer: Any) -> Dataset:
    source, out = config.dataset_path, config.tokens_path
    if not source or config.dataset:
        raise ValueError(
            "Ultar's DataLoader.Config knows no dataset by its name; leave out dataset, and give "
            "the tokens or the texts as dataset_path"
        )
    if out is None:
        return Dataset(source)

    def encode(texts: list[str]) -> list[list[int]]:
        return [tokenizer.encode(text, add_bos=True, add_eos=True) for text in texts]

    texts = Dataset(source) if source.endswith(".tar") else source
    tag = f"torchtitan, with a vocabulary of {tokenizer.get_vocab_size()}"
    if not dist.is_initialized():
        return tokenize(texts, out, encode, column=config.column, tag=tag)
    part = dist.get_rank(), dist.get_world_size()
    tokenize(texts, out, encode, column=config.column, tag=tag, part=part)
    dist.barrier()
    return Dataset(out)
