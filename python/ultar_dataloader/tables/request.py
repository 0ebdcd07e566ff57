"""Which columns the caller wants, and the rules for their names, the same in every format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ultar_dataloader._wording import listed
from ultar_dataloader.errors import TableError

_RESERVED = ("__key__", "__url__", "__source__")

_COLUMNS_LISTED_MAX = 40
_SHOWN_CHARS_MAX = 80
"""A file that is no table can have any number of names, of any length."""


class Layout(NamedTuple):
    """Where the key and the wanted fields are among a table's columns."""

    key_index: int
    field_indexes: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Request:
    """`title` starts each message."""

    title: str
    on: str
    fields: frozenset[str] | None
    skips_blanks: bool = False

    def error(self, text: str, *, at: str = "") -> TableError:
        return TableError(f"{self.title}: {at}: {text}" if at else f"{self.title}: {text}")

    def has_key(self, names: Sequence[str]) -> bool:
        return field_name(self.on) in map(field_name, names)

    def layout(self, names: Sequence[str]) -> Layout:
        """Choose among the columns, passing over those without a name.

        Raises ValueError with a message that lacks only the place, which the reader knows.
        """
        key = field_name(self.on)
        chosen: dict[str, int] = {}
        for i, name in enumerate(names):
            field = field_name(name)
            if field != key and not (field and (self.fields is None or field in self.fields)):
                continue
            if field in chosen:
                raise ValueError(
                    f"the columns {shown(names[chosen[field]])} and {shown(name)} are the same "
                    "in lower case; rename or remove one"
                )
            chosen[field] = i
        if key not in chosen:
            columns = listed(names, quote=shown, most=_COLUMNS_LISTED_MAX)
            raise ValueError(
                f"there is no key column {self.on!r}; the columns are {columns}. "
                "Name the one that has the keys with on="
            )
        key_index = chosen.pop(key)
        for field in _RESERVED:
            if field in chosen:
                raise ValueError(
                    f"the column {shown(names[chosen[field]])} has a name that every sample "
                    "uses itself; rename or remove it, or name it with on= if it has the keys"
                )
        return Layout(key_index, chosen)

    def checked_layout(self, names: Sequence[str], *, at: str = "") -> Layout:
        try:
            return self.layout(names)
        except ValueError as error:
            raise self.error(str(error), at=at) from None


def field_name(name: str) -> str:
    # A tool that takes a byte-order mark for text writes it back as part of the first name.
    return name.lstrip("\ufeff").strip().lower()


def shown(text: str) -> str:
    """Quote text from a table for a message."""
    return repr(text[:_SHOWN_CHARS_MAX]) + "..." * (len(text) > _SHOWN_CHARS_MAX)
