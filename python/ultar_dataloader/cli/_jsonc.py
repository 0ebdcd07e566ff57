"""Locate values in JSON with comments and trailing commas, and insert text among them.

Decoding and encoding again would lose the comments and the layout. So the parser only records
where things are, and an edit splices the original text.
"""

import json
import re
from dataclasses import dataclass
from typing import Literal

BOM = "\ufeff"

# Settings nest a few levels deep; the limit keeps the parser within Python's stack.
_DEPTH_MAX = 100

_BLOCK_COMMENT = r"/\*(?s:.*?)\*/"
_LINE_COMMENT = r"//[^\r\n]*"
_BLANK = re.compile(rf"(?:[ \t\r\n]+|{_LINE_COMMENT}|{_BLOCK_COMMENT})*")
_INLINE_COMMENTS = re.compile(rf"(?:[ \t]*{_BLOCK_COMMENT})*")
_LINE_END_COMMENTS = re.compile(
    rf"{_INLINE_COMMENTS.pattern}(?:[ \t]*(?:{_LINE_COMMENT}|(?=[\r\n])))?"
)
_NEWLINE = re.compile(r"\r\n|\r|\n")
_STRING = re.compile(r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"')
_LITERAL = re.compile(r"true|false|null|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")


class JsoncError(Exception):
    """The text is not JSON, even allowing for comments and trailing commas."""


@dataclass(frozen=True)
class Node:
    """A value that spans `text[start:end]`."""

    kind: Literal["object", "array", "string", "literal"]
    start: int
    end: int
    string: str | None = None
    items: tuple["Item", ...] = ()


@dataclass(frozen=True)
class Item:
    """A member of an object or, without a key, an element of an array."""

    start: int
    key: str | None
    value: Node
    comma_end: int | None


def parse(text: str) -> Node:
    root = _parse_value(text, _first_token(text), depth=0)
    end = _match_end(_BLANK, text, root.end)
    if end < len(text):
        raise _expected("the end of the file", text, end)
    return root


def is_blank(text: str) -> bool:
    """Tell whether `text` holds only white space and comments."""
    return _first_token(text) == len(text)


def newline_of(text: str) -> str:
    match = _NEWLINE.search(text)
    return match[0] if match else "\n"


def line_of(text: str, node: Node) -> int:
    return len(_lines_before(text, node.start))


def append(text: str, container: Node, addition: str) -> str:
    """Make `addition` the last item of an object or array, laid out like the items before it."""
    if not container.items:
        return _append_first(text, container, addition)

    margins = [_lines_before(text, item.start)[-1] for item in container.items]
    indents = [margin for margin in margins if not margin.strip()]
    separator = newline_of(text) + indents[-1] if indents else " "
    # A comment after the last item is about that item, so it stays beside it.
    comments = _LINE_END_COMMENTS if indents else _INLINE_COMMENTS

    last = container.items[-1]
    if last.comma_end is not None:
        return _insert(text, _match_end(comments, text, last.comma_end), f"{separator}{addition},")
    offset = _match_end(comments, text, last.value.end)
    text = _insert(text, offset, separator + addition)
    return _insert(text, last.value.end if indents else offset, ",")


def _append_first(text: str, container: Node, addition: str) -> str:
    inside = text[container.start + 1 : container.end - 1]
    is_one_line = not _NEWLINE.search(inside)
    if is_one_line and container.start != _first_token(text):
        return _insert(text, container.end - 1, addition)

    newline = newline_of(text)
    margin = _lines_before(text, container.start)[-1]
    indent = margin[: len(margin) - len(margin.lstrip(" \t"))]
    first_indent = re.search(r'[\r\n]([ \t]+)"', text)
    step = first_indent[1] if first_indent else "  "

    # The item goes below any comments, and the closing bracket keeps or gets a line of its own.
    line = newline + indent + step + addition
    closing_margin = _NEWLINE.split(inside)[-1]
    if is_one_line or closing_margin.strip():
        return _insert(text, container.end - 1, line + newline + indent)
    above = inside.removesuffix(closing_margin).removesuffix("\n").removesuffix("\r")
    return _insert(text, container.start + 1 + len(above), line)


def _parse_value(text: str, start: int, *, depth: int) -> Node:
    if text.startswith(("{", "["), start):
        return _parse_container(text, start, depth=depth + 1)
    if match := _STRING.match(text, start):
        return Node("string", start, match.end(), string=json.loads(match[0]))
    if match := _LITERAL.match(text, start):
        return Node("literal", start, match.end())
    if text.startswith('"', start):
        raise _expected("a string on one line, with each backslash doubled", text, start)
    raise _expected("a value", text, start)


def _parse_container(text: str, start: int, *, depth: int) -> Node:
    if depth > _DEPTH_MAX:
        raise _expected(f"at most {_DEPTH_MAX} levels of nesting", text, start)
    is_object = text[start] == "{"
    closer = "}" if is_object else "]"

    items = []
    offset = _match_end(_BLANK, text, start + 1)
    while not text.startswith(closer, offset):
        key, value_start = _parse_key(text, offset) if is_object else (None, offset)
        value = _parse_value(text, value_start, depth=depth)
        after = _match_end(_BLANK, text, value.end)
        if not text.startswith((",", closer), after):
            raise _expected(f"',' or '{closer}'", text, after)
        comma_end = after + 1 if text[after] == "," else None
        items.append(Item(start=offset, key=key, value=value, comma_end=comma_end))
        offset = _match_end(_BLANK, text, comma_end or after)
    return Node("object" if is_object else "array", start, offset + 1, items=tuple(items))


def _parse_key(text: str, start: int) -> tuple[str, int]:
    """Return a member's key and the offset of its value."""
    match = _STRING.match(text, start)
    if not match:
        raise _expected("a key in double quotes, or '}'", text, start)
    colon = _match_end(_BLANK, text, match.end())
    if not text.startswith(":", colon):
        raise _expected("':'", text, colon)
    return json.loads(match[0]), _match_end(_BLANK, text, colon + 1)


def _expected(what: str, text: str, offset: int) -> JsoncError:
    lines = _lines_before(text, offset)
    return JsoncError(
        f"invalid JSON at line {len(lines)}, column {len(lines[-1]) + 1}: expected {what}"
    )


def _first_token(text: str) -> int:
    return _match_end(_BLANK, text, len(BOM) if text.startswith(BOM) else 0)


def _lines_before(text: str, offset: int) -> list[str]:
    return _NEWLINE.split(text[:offset].removeprefix(BOM))


def _match_end(pattern: re.Pattern[str], text: str, offset: int) -> int:
    match = pattern.match(text, offset)
    return match.end() if match else offset


def _insert(text: str, offset: int, addition: str) -> str:
    return text[:offset] + addition + text[offset:]
