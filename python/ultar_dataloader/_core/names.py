"""`ultar_name_*` and `ultar_*_expand`."""

import enum
import json
from collections.abc import Iterable
from typing import Any, Literal, get_args

from ultar_dataloader._core.calls import Texts, call_for_text, encode, items_of
from ultar_dataloader._native import lib
from ultar_dataloader.util.wording import text_of


class NameFault(enum.IntEnum):
    NO_FIELD = lib.ULTAR_NAME_NO_FIELD
    LITTER = lib.ULTAR_NAME_LITTER
    RESERVED = lib.ULTAR_NAME_RESERVED


KeyRule = Literal["first-dot", "last-dot", "folder"]

KEY_RULES: tuple[KeyRule, ...] = get_args(KeyRule)
"""In the order of their numbers."""


def split_name(name: bytes, key_rule: str = "first-dot") -> tuple[bytes, bytes] | NameFault:
    """A member's key and field, or why it belongs to no row."""
    end = lib.ultar_name_key_bytes(name, len(name), KEY_RULES.index(key_rule))
    return NameFault(end) if end < 0 else (name[:end], name[end + 1 :])


def is_ours(name: bytes) -> bool:
    """Whether a file or folder of this name is one that Ultar keeps beside the user's."""
    is_hidden = name == b".ultar" or name.startswith((b".ultar.", b".ultar-"))
    return is_hidden or lib.ultar_name_is_index(name, len(name))


def expand_braces(pattern: bytes) -> list[bytes]:
    """Raises `ValueError` if there are too many."""
    texts = Texts()
    return items_of(call_for_text(lib.ultar_braces_expand, texts.of(pattern)))


def fields_by_query(meta_rules: Iterable[str]) -> dict[str, str]:
    texts = Texts()
    pairs = items_of(call_for_text(lib.ultar_rules_expand, texts.of_list(map(encode, meta_rules))))
    return dict(zip(map(text_of, pairs[1::2]), map(text_of, pairs[::2]), strict=True))


def select_json(payload: bytes, query: str) -> Any:
    """What an index would hold of this payload for a meta rule's query."""
    texts = Texts()
    given = texts.of(payload), texts.of(encode(query))
    return json.loads(call_for_text(lib.ultar_rules_select, *given))
