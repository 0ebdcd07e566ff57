"""Which columns the caller wants, and the rules for their names, the same in every format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ultar_dataloader.errors import TableError
from ultar_dataloader.util.wording import listed, quoted

_RESERVED = ("__key__", "__url__", "__source__")

_COLUMNS_LISTED_MAX = 40
"""A file that is no table can have any number of names."""


class RowError(Exception):
    """Its arguments are a cause and a remedy."""


class ColumnChoice(NamedTuple):
    """Where the key and the wanted fields are among a table's columns."""

    key_index: int
    """-1 if there is to be no key."""
    field_indexes: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class TableRequest:
    """`path` is None for a table in memory. `title` starts each message."""

    title: str
    path: str | None
    on: str | None
    on_option: str = "on="
    """How the user names the key column."""
    fields: frozenset[str] | None
    skips_blanks: bool = False

    def error(
        self, cause: str, remedy: str, *, line: int | None = None, row: int | None = None
    ) -> TableError:
        place = f"line {line}: " if line else f"row {row}: " if row else ""
        error = TableError(f"{self.title}: {place}{cause}; {remedy}")
        return error._with(path=self.path, line=line, row=row, cause=cause, remedy=remedy)

    def has_key(self, names: Sequence[str]) -> bool:
        return bool(names) if self.on is None else field_name(self.on) in map(field_name, names)

    def layout(self, names: Sequence[str]) -> ColumnChoice:
        """Choose among the columns, passing over those without a name.

        Raises `RowError`, since only the reader knows the place.
        """
        key = None if self.on is None else field_name(self.on)
        chosen: dict[str, int] = {}
        for i, name in enumerate(names):
            field = field_name(name)
            if field != key and not (field and (self.fields is None or field in self.fields)):
                continue
            if field in chosen:
                raise RowError(
                    f"the columns {quoted(names[chosen[field]])} and {quoted(name)} are the same "
                    "in lower case",
                    "rename or remove one",
                )
            chosen[field] = i
        if key is not None and key not in chosen:
            columns = listed(names, quote=quoted, most=_COLUMNS_LISTED_MAX)
            raise RowError(
                f"there is no key column {self.on!r}; the columns are {columns}",
                f"name the one that has the keys with {self.on_option}",
            )
        key_index = -1 if key is None else chosen.pop(key)
        for field in _RESERVED:
            if field in chosen:
                raise RowError(
                    f"the column {quoted(names[chosen[field]])} has a name that every sample "
                    "uses itself",
                    f"rename or remove it, or name it with {self.on_option} if it has the keys",
                )
        return ColumnChoice(key_index, chosen)

    def checked_layout(self, names: Sequence[str], *, line: int | None = None) -> ColumnChoice:
        try:
            return self.layout(names)
        except RowError as error:
            raise self.error(*error.args, line=line) from None


def field_name(name: str) -> str:
    # A tool that takes a byte-order mark for text writes it back as part of the first name.
    return name.lstrip("\ufeff").strip().lower()
