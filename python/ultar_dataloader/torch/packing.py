"""`PackedCollate`: documents laid end to end, as the arguments of a transformers model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ultar_dataloader.stream.batch import PADDING

IGNORED = -100
"""The label that torch's cross entropy leaves out."""
_STARTS, _IS_REAL = "document_starts", "attention_mask"

_Sample = Mapping[str, Any]


class _Piece(NamedTuple):
    """A document or a window, with one item for each token."""

    tokens: NDArray[Any]
    is_start: NDArray[np.bool_]
    is_label: NDArray[np.bool_]


@dataclass(frozen=True)
class PackedCollate:
    """A `collate_fn` for groups of `Bins` and for windows. Call `model(**batch)` with its result.

    Each group or window is one row of `input_ids`, `labels` and `position_ids`, and short rows are
    padded. A token attends only to its own document. For flash attention there are also
    `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q` and `max_length_k`.

    The model shifts the labels. They are -100 at each document's first token, on padding, and in
    samples that have a true `__padding__`.

    A batch has `use_cache=False` and no `attention_mask`. With a cache or a mask, transformers'
    sdpa and eager attention would let the documents of a row see each other.

    Args:
        field: It has the tokens.
        mask: A field with a number for each token. Where that is 0, the label is -100.
    """

    field: str = "tok"
    mask: str | None = None

    def __call__(self, step: _Sample | Sequence[Any]) -> dict[str, Any]:
        rows = [list(map(self._piece, samples)) for samples in self._rows(step)]
        width = max([1, *(sum(len(piece.tokens) for piece in row) for row in rows)])
        tokens = np.zeros((len(rows), width), np.int64)
        is_start, is_label = np.zeros((2, *tokens.shape), bool)
        for i, row in enumerate(rows):
            end = 0
            for piece in row:
                start, end = end, end + len(piece.tokens)
                tokens[i, start:end], is_start[i, start:end], is_label[i, start:end] = piece
            # Flash attention wants every token in a sequence, so the padding is one.
            is_start[i, end : end + 1] = True

        bounds = np.append(np.flatnonzero(is_start), tokens.size)
        lengths = np.diff(bounds)
        positions = np.arange(tokens.size) - np.repeat(bounds[:-1], lengths)
        cumulative, length_max = torch.from_numpy(bounds.astype(np.int32)), int(lengths.max())
        return {
            "input_ids": torch.from_numpy(tokens),
            "labels": torch.from_numpy(np.where(is_label & ~is_start, tokens, IGNORED)),
            "position_ids": torch.from_numpy(positions.reshape(tokens.shape)),
            "cu_seq_lens_q": cumulative,
            "cu_seq_lens_k": cumulative,
            "max_length_q": length_max,
            "max_length_k": length_max,
            "use_cache": False,
        }

    def _rows(self, step: _Sample | Sequence[Any]) -> Sequence[Sequence[_Sample]]:
        if isinstance(step, Mapping):
            return [[window] for window in self._windows(step)]
        if step and not isinstance(step[0], Mapping):
            return step
        return [[window] for window in step] if step and _STARTS in step[0] else [step]

    def _windows(self, step: _Sample) -> Iterator[_Sample]:
        if _STARTS not in step:
            raise TypeError(
                "PackedCollate takes documents only as lists of samples; give the stream "
                f"plan=ultar.Bins({self.field!r}, capacity), and leave out columns=True"
            )
        if np.ndim(step[_STARTS]) == 1:
            yield step
            return
        wanted = (self.field, self.mask, _STARTS, _IS_REAL, PADDING, "__key__")
        for i in range(len(step[_STARTS])):
            yield {name: column[i] for name, column in step.items() if name in wanted}

    def _piece(self, sample: _Sample) -> _Piece:
        tokens = _numbers(sample, self.field)
        if tokens.size and tokens.dtype.kind not in "iu":
            raise TypeError(f"{_place(sample, self.field)} has {tokens.dtype}, not whole numbers")
        is_start = np.zeros(len(tokens), bool)
        is_label = np.full(len(tokens), not sample.get(PADDING, False))
        is_start[:1] = True
        if _STARTS in sample:
            is_start |= _beside(tokens, sample, _STARTS)
        if _IS_REAL in sample:
            is_real = _beside(tokens, sample, _IS_REAL)
            is_start[1:] |= is_real[1:] != is_real[:-1]
            is_label &= is_real
        if self.mask is not None:
            is_label &= _beside(tokens, sample, self.mask)
        return _Piece(tokens, is_start, is_label)


def _place(sample: _Sample, field: str) -> str:
    return f"the field {field!r} of sample {sample.get('__key__', '?')!r}"


def _numbers(sample: _Sample, field: str) -> NDArray[Any]:
    value = sample.get(field)
    if value is None or isinstance(value, bytes | bytearray | memoryview | str):
        cause = "is missing" if value is None else "has raw bytes or text, not numbers"
        raise (ValueError if value is None else TypeError)(
            f"{_place(sample, field)} {cause}; name each field of PackedCollate in the plan or "
            'the windows, as in ultar.Bins(["tok", "mask"], capacity)'
        )
    numbers = np.asarray(value)
    if numbers.ndim != 1 or numbers.dtype.kind not in "biuf":
        raise TypeError(
            f"{_place(sample, field)} has {numbers.dtype} in the shape {numbers.shape}; "
            "PackedCollate needs one number for each token"
        )
    return numbers


def _beside(tokens: NDArray[Any], sample: _Sample, field: str) -> NDArray[np.bool_]:
    numbers = _numbers(sample, field)
    if len(numbers) != len(tokens):
        raise ValueError(
            f"{_place(sample, field)} has {len(numbers):,} numbers for {len(tokens):,} tokens; "
            "write one for each token, and read it with the dtype that it was written in"
        )
    return numbers.astype(bool)
