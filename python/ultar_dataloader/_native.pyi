"""The extension module: cffi's view of ultar.h, and the loop that builds rows."""

from collections.abc import Callable
from typing import Any, Self

ffi: Any
lib: Any

class Entries:
    """The base of `LoadedRow`."""

    _keys: tuple[str, ...]
    _values: tuple[bytes, ...]

    def __new__(cls, keys: tuple[str, ...], values: tuple[bytes, ...], /) -> Self: ...
    def __getitem__(self, key: str | int, /) -> bytes: ...

class Rows:
    """Iterates over the loaded batch, up to its end or to a row that has failed."""

    index: int
    """The next row's, in the batch."""
    is_taken: bool
    delivered: int
    """The count of rows over all batches."""

    def __new__(
        cls, maker: type | Callable[[int], dict[str, Any]], destinations: dict[int, bytes], /
    ) -> Self:
        """`maker` is the class of a script's rows, or gives the items that the samples of one
        shard share, `__key__` among them. `destinations` holds what is offered."""

    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...
    def load(self, address: int, /) -> None:
        """Start on the `ultar_batch` at the address. Zero lets go of the one before."""

    def offer_destinations(self, address: int, /) -> None:
        """Give the `ultar_loader` at the address `bytes` to read its next large payloads into."""

    def try_row(self, loader: int, batch: int, parts: object, /) -> dict[str, Any] | int | None:
        """Push one row into the loader at that address, and give it if that needs no waiting."""

    def gather(
        self,
        columns: dict[str, tuple[bytearray, bytearray, bytearray]],
        keys: list[str],
        shard_indexes: list[int],
        capacity: int,
        /,
    ) -> None:
        """Append rows until there are `capacity` keys.

        A column is its bytes, with room to spare; their offsets as int64, with 0 for the end of a
        row that lacks the field, unless it is the last; and a byte for each row that has it.
        """
