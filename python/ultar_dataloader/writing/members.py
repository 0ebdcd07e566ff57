"""Turns a sample into the members from which a reader would make it again."""

import functools
from collections.abc import Mapping
from typing import Any

from ultar_dataloader.errors import SampleError
from ultar_dataloader.util.wording import quoted, text_of
from ultar_dataloader.writing import names
from ultar_dataloader.writing.tar import NewMember
from ultar_dataloader.writing.values import Encoder, encoder_for

_FIELDS_MAX = 262_144
"""The indexer's limit for a row."""


class _RefusedError(Exception):
    pass


def members_of(
    sample: Mapping[str, Any], key_rule: str = "first-dot", *, is_copy: bool = False
) -> tuple[bytes, list[NewMember]]:
    """Return the key and the members. A copy's bytes stay as they are, whatever their names."""
    if not isinstance(sample, Mapping):
        raise SampleError(f"a sample is a dict with a '__key__', not {type(sample).__name__}")
    try:
        key = _name_bytes(sample.get("__key__"), "its '__key__'")
        members: list[NewMember] = []
        for field, value in sample.items():
            if value is None or field in names.SET_BY_READERS:
                continue
            ending, encode = _layout(field, key_rule)
            name = key + ending
            # The fields are sound by themselves, so one name tells whether the key is.
            if not members or len(name) > names.NAME_BYTES_MAX:
                _check(name, key, field, key_rule)
            payload = value if is_copy else _payload(field, value, encode)
            members.append((name, len(payload), (payload,)))
        if not 0 < len(members) <= _FIELDS_MAX:
            raise _RefusedError(f"it has {len(members)} fields; give it 1 to {_FIELDS_MAX}")
    except _RefusedError as error:
        raise refusal(sample, str(error)) from None
    return key, members


def refusal(sample: Mapping[str, Any], cause: str) -> SampleError:
    return SampleError(f"cannot write the sample {sample.get('__key__')!r}: {cause}")


@functools.lru_cache(1024)
def _layout(field: str, key_rule: str) -> tuple[bytes, Encoder]:
    ending = names.joined(b"", _name_bytes(field, f"the field {field!r}"), key_rule)
    _check(b"key" + ending, b"key", field, key_rule)
    if field != field.lower():
        raise _RefusedError(f"readers give fields in lower case; use {field.lower()!r}")
    return ending, encoder_for(field)


def _check(name: bytes, key: bytes, field: str, key_rule: str) -> None:
    if fault := names.fault_of(name, key_rule):
        raise _RefusedError(f"{fault}; rename the key, or the field {field!r}")
    if names.split(name, key_rule) != (key, name[len(key) + 1 :]):
        raise _RefusedError(
            f"{quoted(name)} would be split into another key and field; a key must not "
            "be empty or have a dot after its last slash, and a field has no slash"
        )


def _name_bytes(text: object, what: str) -> bytes:
    if not isinstance(text, str):
        raise _RefusedError(f"{what} must be a str, not {type(text).__name__}")
    try:
        encoded = text.encode(errors="surrogateescape")
        if text.isascii() or text_of(encoded) == text:
            return encoded
    except UnicodeEncodeError:
        pass
    raise _RefusedError(f"{what} has surrogates that UTF-8 cannot carry; replace them")


def _payload(field: str, value: Any, encode: Encoder) -> bytes:
    try:
        return encode(value)
    except UnicodeEncodeError:
        raise _RefusedError(f"{field!r} has surrogates; encode it as bytes") from None
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise _RefusedError(
            f"{field!r} cannot hold this {type(value).__name__} ({error}); give the bytes of such "
            "a file, or use another extension"
        ) from None
