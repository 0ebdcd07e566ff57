"""`LoadedRow`: one row of a Lua script."""

from collections.abc import Iterator

from ultar_dataloader._core import Entries


class LoadedRow(Entries):
    """The entries that a script has added to a row, by key (`row[".json"]`) or by position.

    The values are `bytes`, and stay valid after the loader has moved on. If a script gives one key
    twice, the key finds the first entry, and positions and `items` find both.
    """

    __slots__ = ()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self._keys, self._values)

    def keys(self) -> list[str]:
        return list(self._keys)

    def values(self) -> list[bytes]:
        return list(self._values)

    def items(self) -> list[tuple[str, bytes]]:
        return list(zip(self._keys, self._values))  # noqa: B905 (a keyword slows the call down)

    def to_dict(self) -> dict[str, bytes]:
        entries = dict(zip(self._keys, self._values, strict=True))
        if len(entries) < len(self._keys):
            raise ValueError(f"a key repeats among {self.keys()}, so a dict would lose an entry")
        return entries

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{key!r}: {len(value)} bytes" for key, value in self.items())
        return f"<LoadedRow {sizes}>"
