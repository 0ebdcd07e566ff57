"""`Batch`: the rows of one list of samples while they are worked on, and their form as columns."""

import sys
from collections.abc import Mapping
from typing import Any

from ultar_dataloader.stream.feed import Feed, Slot
from ultar_dataloader.views.columns import BOUNDS, Column, joined_bounds
from ultar_dataloader.views.fields import NOT_FIELDS

PADDING = "__padding__"


class Batch:
    """A batch, a plan's group, or a single row."""

    def __init__(
        self, row_count: int, slots: list[Slot], shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        self.row_count = self.own_count = row_count
        """The rows after `own_count` are padding."""
        self.slots = slots
        self.outcomes: list[Any] = [None] * len(slots)
        """A pool's threads put each row's sample or `Fault` here."""
        self.arrays: dict[str, Any] = {}
        """Decoders fill these, each its own row."""
        if shapes:
            import numpy as np

            self.arrays = {x: np.empty((row_count, *shapes[x]), np.uint8) for x in shapes}

    def columns(self, samples: list[Any], *, pad: bool) -> dict[str, Any]:
        if not all(isinstance(sample, dict) for sample in samples):
            raise TypeError("with columns=True, the transform must return a dict of fields")
        names = {name: None for sample in samples for name in sample}
        columns = {}
        for name in names:
            values = [sample.get(name) for sample in samples]
            if name == BOUNDS and all(hasattr(value, "ndim") for value in values):
                columns[name] = joined_bounds(values)
            elif pad and (found := _padded(name, values)):
                if f"{name}_lengths" in names:
                    raise ValueError(
                        f"pad=True would replace the field '{name}_lengths'; rename it"
                    )
                columns[name], columns[f"{name}_lengths"] = found
            else:
                columns[name] = self._column(name, values)
        return columns

    def _column(self, name: str, values: list[Any]) -> Any:
        import numpy as np

        filled = self.arrays.get(name)
        is_whole = filled is not None and len(values) == len(filled)
        if is_whole and all(value is not None and value.base is filled for value in values):
            return filled
        kinds = set(map(type, values))
        if name in NOT_FIELDS and name != PADDING:
            return values
        if kinds - {type(None)} == {bytes}:
            return Column.of(values)
        if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
            return np.array(values)
        if kinds == {np.ndarray} and len({(x.shape, x.dtype) for x in values}) == 1:
            return np.stack(values)
        torch = sys.modules.get("torch")
        if torch and kinds == {torch.Tensor} and len({(x.shape, x.dtype) for x in values}) == 1:
            return torch.stack(values)
        return values


def _padded(name: str, values: list[Any]) -> tuple[Any, Any] | None:
    """Arrays of one or two axes as one, with zeros after each along the last; and their lengths."""
    import numpy as np

    present = [value for value in values if value is not None]
    if any(type(x) is tuple and len(x) == 2 and isinstance(x[0], np.ndarray) for x in present):
        raise ValueError(f"pad=True needs one rate for {name!r}; give it, as in Audio(16_000)")
    if not present or not all(getattr(value, "ndim", 0) in (1, 2) for value in present):
        return None
    if len(kinds := {(tuple(x.shape[:-1]), str(x.dtype)) for x in present}) > 1:
        raise ValueError(
            f"pad=True pads the last axis, but the arrays of {name!r} differ in their type or in "
            f"the other axis: {sorted(kinds)[:2]}"
        )
    lengths = np.array([0 if value is None else value.shape[-1] for value in values])
    first, shape = present[0], (len(values), *present[0].shape[:-1], int(lengths.max()))
    array = (
        np.zeros(shape, first.dtype) if isinstance(first, np.ndarray) else first.new_zeros(shape)
    )
    for row, value, length in zip(array, values, lengths.tolist(), strict=True):
        if length:
            row[..., :length] = value
    return array, lengths


def next_batches(feed: Feed, shapes: Mapping[str, tuple[int, ...]]) -> list[Batch]:
    """Those of the next step; none after the last. All rows before them must have been taken."""
    if not (step := feed.next_step()):
        return []
    batches = [Batch(x, feed.take_slots(x) if feed.has_slots else [], shapes) for x in step[0]]
    if step.padding_count:
        batches[-1].own_count -= step.padding_count
    return batches
