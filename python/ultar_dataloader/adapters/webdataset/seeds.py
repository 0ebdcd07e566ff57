"""Makes one seed of all that a pipeline's stages were given."""

from typing import Any

from ultar_dataloader.util.hashing import short_hash


def seed_of(*values: Any) -> int:
    return int(short_hash(repr(values).encode())[:13], 16)
