"""`Mix`: one stream that blends several datasets."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from ultar_dataloader.errors import UltarWarning
from ultar_dataloader.stream import blocks
from ultar_dataloader.stream.options import MixArguments
from ultar_dataloader.stream.ranks import Authority
from ultar_dataloader.stream.schedule import Cursor
from ultar_dataloader.stream.states import StateReader, damaged
from ultar_dataloader.stream.stream import Stream
from ultar_dataloader.util.arguments import POSITION_MAX
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.view import View

_PERIOD_MAX = 2**30
"""The engine takes weights that sum to twice this, which leaves room for rounding up."""


def mix_of(
    named: Mapping[Any, View],
    weights: Sequence[float] | Mapping[str, float] | None,
    arguments: MixArguments,
) -> "Mix":
    if isinstance(weights, Mapping):
        if weights.keys() != named.keys():
            raise ValueError(f"weights are for {list(weights)} but the datasets are {list(named)}")
        weights = [weights[name] for name in named]
    lengths = [view.row_count for view in named.values()]
    shares = _whole_shares(lengths if weights is None else list(weights))
    if len(shares) != len(named):
        raise ValueError(f"there are {len(shares)} weights for {len(named)} datasets")
    for name, length, share in zip(named, lengths, shares, strict=True):
        if share and not length:
            raise ValueError(f"dataset {name!r} has no rows, so its weight must be 0")
    reader = RowReader(list(named.values()), labels=list(named))
    return Mix(reader, shares, arguments)


class Mix(Stream):
    """What `mix` returns. An epoch has `epoch_rows` or else `limit` positions.

    With neither, the mix is endless, and `set_epoch` goes on from where it stands.
    """

    _KIND = "mix"

    _epoch_start = 0
    """Where the epoch of an endless mix has begun, as far as is known."""

    def __init__(
        self, reader: RowReader, weights: tuple[int, ...], arguments: MixArguments
    ) -> None:
        if "epochs" in arguments:
            raise TypeError("a mix has no epochs, as each dataset has its own; give it epoch_rows")
        self._weights = weights
        # A process group cannot be pickled, and has served once the rank is known.
        self._arguments: Any = {k: v for k, v in arguments.items() if k != "group"}
        given: Any = {"shuffle": True, **arguments}
        super().__init__(reader, given, weights)
        if self._options.authority == Authority.ARGUMENTS:
            self._arguments |= {"rank": self.rank, "world_size": self.world_size}

    def stream(self, **arguments: Unpack[MixArguments]) -> "Mix":
        """Return the same blend from its start, with these arguments changed."""
        kept = dict(self._arguments)
        if arguments.keys() & {"rank", "world_size", "group"}:
            kept |= {"rank": None, "world_size": None}
        merged: Any = kept | arguments
        return Mix(self._reader, self._weights, merged)

    def places(self) -> list[int]:
        """How many rows each dataset has given so far, on all ranks together."""
        return self._ordering.places(self.state_dict()["position"])

    def state_dict(self) -> dict[str, Any]:
        sources = self._ordering.sources
        return super().state_dict() | {
            "weights": [source.weight for source in sources],
            "origin": self._ordering.origin,
            "origin_places": [source.place for source in sources],
        }

    def _restore(self, state: StateReader) -> None:
        """If the weights are new, they hold from the state's position on."""
        # Workers deal out rows only in a stream, and a round could lead to before the origin.
        if state.records("rounds", count=4):
            raise damaged("rounds")
        count = len(self._weights)
        origin, position = state.number("origin"), state.number("position")
        weights = state.numbers("weights", count=count)
        places = state.numbers("origin_places", count=count)
        ordering = self._ordering.moved(origin, places=places, weights=weights)
        try:
            places = ordering.places(position)
        except (OverflowError, ValueError):
            raise damaged("weights") from None
        if max(places) > POSITION_MAX:
            raise damaged("origin_places")
        if tuple(weights) != self._weights:
            ordering = ordering.moved(position, places=places, weights=list(self._weights))
        super()._restore(state)
        self._ordering = ordering
        self._epoch_start = position if self._epoch and self._schedule.end is None else 0

    def _move_to_epoch(self, epoch: int) -> None:
        if self._schedule.end is None:
            position = self._current_cursor().position
            if epoch and position == self._schedule.begin:
                message = (
                    f"an endless mix cannot tell where epoch {epoch} begins, and starts with its "
                    "first rows; give it epoch_rows, or load a state"
                )
                warnings.warn(message, UltarWarning, stacklevel=3)
            self._epoch_start = position if epoch > self._epoch else 0
        self._enter_epoch(epoch)

    def _rewind(self) -> None:
        self._seek(Cursor(max(self._schedule.begin, self._ordering.origin, self._epoch_start)))

    def _extent(self, epoch: int) -> tuple[int, int | None, int | None]:
        rows = self._options.epoch_rows
        begin = epoch * (rows or self._options.limit or 0) + self._options.start
        return begin, rows and begin + rows, None

    def _check_blocks(self, reader_count: int) -> None:
        if self._ordering.has_runs and reader_count > 1:
            blocks.warn("in a mix, the readers (ranks times workers) have no lanes of their own")


def _whole_shares(weights: Sequence[float]) -> tuple[int, ...]:
    """The smallest whole numbers in the same proportions. Checkpoints rely on the rounding."""
    from fractions import Fraction  # It imports decimal.

    if not all(math.isfinite(weight) and weight >= 0 for weight in weights) or not any(weights):
        raise ValueError(f"weights must be finite, not negative and not all 0, but are {weights}")
    exact = [Fraction(float(weight)) for weight in weights]
    total = sum(exact)
    ratios = [weight / total for weight in exact]
    # 0.1 means a tenth, not the float nearest to it.
    simple = [ratio.limit_denominator(10**6) for ratio in ratios]
    period = math.lcm(*(ratio.denominator for ratio in simple))
    is_kept = all(abs(a - b) <= b / 10**7 for a, b in zip(simple, ratios, strict=True))
    if is_kept and period <= _PERIOD_MAX:
        return tuple(int(ratio * period) for ratio in simple)
    return tuple(math.ceil(ratio * _PERIOD_MAX) for ratio in ratios)
