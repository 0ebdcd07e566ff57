"""`rng`: the random draws of the row in hand. Resumed jobs rely on how they are seeded."""

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

from ultar_dataloader.errors import UltarError

if TYPE_CHECKING:
    from numpy.random import Generator

current: "ContextVar[list[int | Generator] | None]" = ContextVar("draws", default=None)
"""The row's key of 128 bits, which its generator replaces when it is first asked for."""


def key_of(*, seed: int, position: int) -> int:
    return seed << 64 | position


def rng() -> "Generator":
    """In a transform or a decoder, return the numpy generator of this position in the stream.

    Its draws depend on the seed and the position alone. So they are the same on any number of
    ranks, workers and threads and after any resume, and differ in the next epoch.
    """
    from numpy import random

    if (held := current.get()) is None:
        raise UltarError("rng() has no position here; call it in a stream's transform or decoder")
    if isinstance(generator := held[0], int):
        generator = held[0] = random.Generator(random.Philox(key=generator))
    return generator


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


def any_rng() -> "Generator":
    """Outside a stream, one that is not seeded."""
    from numpy import random

    return random.default_rng() if current.get() is None else rng()
