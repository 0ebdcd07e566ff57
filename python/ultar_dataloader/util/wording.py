"""How messages give names, counts, sizes and lists. A name is input, and must steer no terminal."""

import re
from collections.abc import Callable, Iterable, Sequence

LISTED_MAX = 10
"""One fault tends to affect every shard or row, so a message lists only the first few."""

_WRITING = (
    # Spaces of other widths, and emoji that are newer than Python's tables.
    r"[\xa0\u1680\u2000-\u200a\u202f\u205f\u3000\U0001f000-\U0001faff]"
    # Joiners shape Persian, Indic scripts and emoji. Within ASCII they would only hide.
    r"|(?<=[^\0-\x7f])[\u200c\u200d]"
    # The flags of regions.
    r"|(?<=\U0001f3f4)[\U000e0061-\U000e007a]{4,6}\U000e007f"
)
"""What is part of ordinary text, though Python does not call it printable."""


def text_of(name: bytes) -> str:
    """A key or field as Python's samples spell it, whatever the locale."""
    return name.decode(errors="surrogateescape")


def printable(text: str | bytes, *, keep: str = "") -> str:
    """Escape bytes that are not UTF-8, and control characters other than those in `keep`."""
    try:
        raw = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    except UnicodeEncodeError:
        # JSON can hold a surrogate that stands for no byte.
        decoded = str(text)
    else:
        decoded = raw.decode(errors="backslashreplace")
    if decoded.isprintable():
        return decoded

    def shown(found: re.Match[str]) -> str:
        text = found[0]
        return text if found[1] or text.isprintable() or text in keep else ascii(text)[1:-1]

    return re.sub(f"({_WRITING})|[^ -~]", shown, decoded)


def quoted(name: str | bytes, *, most: int = 300) -> str:
    """A name within a sentence. A file that is no table or tar can have names of any length."""
    text = text_of(name) if isinstance(name, bytes) else name
    return repr(text[:most]) + "..." * (len(text) > most)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_text(byte_count: int) -> str:
    power = min(5, max(0, byte_count.bit_length() - 1) // 10)
    return f"{byte_count / 1024**power:.1f} {' KMGTP'[power]}iB" if power else f"{byte_count} B"


def abridged(
    items: Sequence[str], *, count: int | None = None, most: int = LISTED_MAX
) -> list[str]:
    """The first few of `count` items, and then how many more there are."""
    more = (len(items) if count is None else count) - most
    return [*items[:most], *([f"and {more:,} more"] if more > 0 else [])]


def listed(
    names: Iterable[str], *, quote: Callable[[str], str] = repr, most: int = LISTED_MAX
) -> str:
    """The same for names within a sentence: `'a', 'b' and 7 more`."""
    every = list(names)
    shown = abridged([quote(name) for name in every[:most]], count=len(every), most=most)
    return " ".join([", ".join(shown[:most]) or "none", *shown[most:]])
