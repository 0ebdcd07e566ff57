"""The other ways in which shards may spell a key that a user gives.

Files from macOS have their accents as marks of their own, and `pack --dots-in-keys` writes `_`.
"""

import unicodedata

from ultar_dataloader.util.wording import text_of


def composed(name: bytes) -> bytes:
    """The same for all names that differ only in their Unicode normal form."""
    return name if name.isascii() else _normal(name, decomposed=False)


def canonical(key: bytes) -> bytes:
    """The same for all spellings of a key."""
    return composed(key).replace(b".", b"_")


def dotless(key: bytes) -> list[bytes]:
    """As `pack --dots-in-keys` writes the key of a record, and that of a file."""
    folder, slash, name = key.rpartition(b"/")
    return [key.replace(b".", b"_"), folder + slash + name.replace(b".", b"_")]


def other_spellings(key: bytes) -> list[bytes]:
    """The likeliest first. A folder is often made on another system than its files."""
    folder, slash, name = key.rpartition(b"/")
    forms = [key]
    if not key.isascii():
        pairs = (False, False), (True, True), (False, True), (True, False)
        forms += [
            _normal(folder, decomposed=x) + slash + _normal(name, decomposed=y) for x, y in pairs
        ]
    return list(dict.fromkeys([*forms, *(x for form in forms for x in dotless(form))]))[1:]


def has_other_spellings(keys: list[bytes]) -> bool:
    text = b"".join(keys)
    return b"." in text or not text.isascii()


def _normal(name: bytes, *, decomposed: bool) -> bytes:
    text = unicodedata.normalize("NFD" if decomposed else "NFC", text_of(name))
    return text.encode(errors="surrogateescape")
