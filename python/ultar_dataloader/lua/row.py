"""`LoadedRow`: one row of a Lua script."""

from collections.abc import Iterator


class LoadedRow:
    """The entries that a script has added to a row, by key (`row[".json"]`) or by position.

    The values are `bytes`, and stay valid after the loader has moved on. If a script gives one key
    twice, the key finds the first entry, and positions and `items` find both.
    """

    # The engine fills these without calling `__init__`.
    __slots__ = ("_keys", "_values")

    def __init__(self, keys: tuple[str, ...], values: tuple[bytes, ...]) -> None:
        self._keys = keys
        self._values = values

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

    def __getitem__(self, key: str | int) -> bytes:
        if not isinstance(key, str):
            return self._values[key]
        try:
            return self._values[self._keys.index(key)]
        except ValueError:
            raise KeyError(key) from None

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{key!r}: {len(value)} bytes" for key, value in self.items())
        return f"<LoadedRow {sizes}>"
