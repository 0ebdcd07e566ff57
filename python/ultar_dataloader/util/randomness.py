"""`rng`: the random draws of the row in hand. Resumed jobs rely on how they are seeded."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from ultar_dataloader.errors import UltarError

if TYPE_CHECKING:
    from numpy.random import Generator

_Value = TypeVar("_Value")


class Draws:
    """Those of one row."""

    __slots__ = "field", "generator", "key", "notes", "row"

    def __init__(self, key: int, row: int = 0) -> None:
        self.key = key
        self.row = row
        """Its number, counted through the stream's sources."""
        self.generator: Generator | None = None
        self.field: str | None = None
        """The one that is being decoded; None in the transform."""
        self.notes: dict[Any, Any] = {}
        """What the row's decoders leave for each other, and for the transform."""

    @property
    def position(self) -> int:
        return self.key % 2**64


current: ContextVar[Draws | None] = ContextVar("draws", default=None)


def key_of(*, seed: int, position: int) -> int:
    return seed << 64 | position


def rng() -> "Generator":
    """In a transform or a decoder, return the numpy generator of this position in the stream.

    Its draws depend on the seed and the position alone. So they are the same on any number of
    ranks, workers and threads and after any resume, and differ in the next epoch.
    """
    if (held := current.get()) is None:
        raise UltarError("rng() has no position here; call it in a stream's transform or decoder")
    if held.generator is None:
        held.generator = _generator_maker()(held.key)
    return held.generator


class _Key:
    """A seed that Philox takes as its key. With `key=`, it first asks the system for entropy."""

    def __init__(self, key: int) -> None:
        self._words = key % 2**64, key >> 64

    def generate_state(self, n_words: int, dtype: Any = None) -> Any:
        return self._words


@functools.cache
def _generator_maker() -> "Callable[[int], Generator]":
    import numpy as np

    random: Any = np.random
    random.bit_generator.ISeedSequence.register(_Key)
    start = np.zeros(4, np.uint64)
    return lambda key: random.Generator(random.Philox(_Key(key), start))


def seed_globals(key: int) -> None:
    """Seed the generators of `random`, numpy and, if it has been imported, torch on the CPU."""
    import random

    import numpy as np

    random.seed(key)
    np.random.seed([random.getrandbits(32) for _ in range(4)])
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(random.getrandbits(64))


@contextlib.contextmanager
def globals_kept() -> Iterator[None]:
    """The model draws from those generators too, and must find them as it left them."""
    import random

    import numpy as np

    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield


def shared(kind: str, draw: "Callable[[Generator], _Value]", *, role: object = None) -> _Value:
    """The nth such draw for a field is that of all the row's fields. Outside a stream it is new.

    In a transform each is new, except that the nth in one `role` is the nth in any other.
    """
    if (held := current.get()) is None:
        from numpy import random

        return draw(random.default_rng())
    notes, asker = held.notes, (kind, held.field, role)
    count = notes[asker] = notes.get(asker, 0) + 1
    if (slot := (kind, held.field is None, count, "drawn")) not in notes:
        notes[slot] = draw(rng())
    found: _Value = notes[slot]
    return found
