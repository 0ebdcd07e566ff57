"""Makes long keys and dense JSON fit to be read."""

import re
from collections.abc import Iterable

from ultar_dataloader.util.wording import text_of

_KEY_CHARS, _AFTER_DIFFERENCE_CHARS = 22, 4
_DEPTH_MAX = 16
"""Deeper levels get no more indentation, which would grow with the square of the text."""

_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.?)*+"?|\{\s*\}|\[\s*\]|[][{},:]|[^][{},:"]+', re.DOTALL)


def short_keys(keys: Iterable[bytes]) -> dict[bytes, str]:
    """Each is cut around the place where it differs from the key that is most like it."""
    ordered = sorted(set(keys), key=text_of)
    texts, short = list(map(text_of, ordered)), {}
    for i, (key, text) in enumerate(zip(ordered, texts, strict=True)):
        others = texts[max(0, i - 1) : i] + texts[i + 1 : i + 2]
        shared = max((_shared_count(text, x) for x in others), default=len(text))
        stop = min(len(text), max(_KEY_CHARS, shared + _AFTER_DIFFERENCE_CHARS))
        start = max(0, stop - _KEY_CHARS)
        short[key] = "…" * (start > 0) + text[start:stop] + "…" * (stop < len(text))
    return short


def _shared_count(text: str, other: str) -> int:
    differences = (i for i, (x, y) in enumerate(zip(text, other, strict=False)) if x != y)
    return next(differences, min(len(text), len(other)))


def indented(text: str) -> str:
    """JSON with each value as it is written. It is not parsed, since it may be only a start."""
    if not text.lstrip().startswith(("{", "[")):
        return text
    pieces, depth = [], 0
    for found in _JSON_TOKEN.finditer(text):
        token = found[0] if found[0].startswith('"') else found[0].strip()
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        new_line = "\n" + "  " * min(depth, _DEPTH_MAX)
        if token in ("{", "[", ","):
            token += new_line
        elif token in ("}", "]"):
            token = new_line + token
        pieces.append(": " if token == ":" else token)
    return "".join(pieces)
