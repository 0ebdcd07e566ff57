"""Arrow values as the bytes of a sample's fields, a whole array at a time."""

import json
import uuid
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

_TEXT = pa.large_string()

_FRACTION_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def to_bytes(values: Any) -> Any:
    """Return a large_binary array with the same nulls. Raises TypeError if there is no form."""
    values = _plain(values)
    return (values if _is_binary(values.type) else _to_text(values)).cast(pa.large_binary())


def is_key_type(kind: Any) -> bool:
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return is_key_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return is_key_type(kind.storage_type)
    if types.is_decimal(kind):
        return bool(kind.scale == 0)
    return _is_string(kind) or _is_binary(kind) or types.is_integer(kind)


def _is_string(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_binary(kind: Any) -> bool:
    unsized = (pa.binary(), pa.large_binary(), pa.binary_view())
    return kind in unsized or types.is_fixed_size_binary(kind)


def _is_list(kind: Any) -> bool:
    return bool(
        types.is_list(kind)
        or types.is_large_list(kind)
        or types.is_fixed_size_list(kind)
        or types.is_list_view(kind)
        or types.is_large_list_view(kind)
    )


def _plain(values: Any) -> Any:
    """Undo dictionaries, runs and extension types."""
    kind = values.type
    if types.is_dictionary(kind):
        words = _plain(values.dictionary)
        # `take` knows no views, and its result may outgrow offsets of 32 bits.
        if _is_string(words.type) or _is_binary(words.type):
            words = words.cast(_TEXT if _is_string(words.type) else pa.large_binary())
        return words.take(values.indices)
    if types.is_run_end_encoded(kind):
        return _plain(pc.run_end_decode(values))
    if not isinstance(kind, pa.BaseExtensionType):
        return values
    if kind.extension_name == "arrow.uuid":
        return pa.array([x and str(uuid.UUID(bytes=x)) for x in values.storage.to_pylist()], _TEXT)
    if kind.extension_name == "arrow.bool8":
        return values.storage.cast(pa.bool_())
    if kind.extension_name == "pandas.period":
        raise TypeError("a period is stored as a count that only pandas can read")
    return _plain(values.storage)


def _to_text(values: Any) -> Any:
    kind = values.type
    if _is_string(kind) or types.is_integer(kind) or types.is_boolean(kind) or types.is_null(kind):
        return values.cast(_TEXT)
    if types.is_floating(kind):
        return _floats(values)
    if types.is_decimal(kind):
        return _decimals(values)
    if types.is_date(kind) or types.is_time(kind) or types.is_timestamp(kind):
        return _moments(values)
    if types.is_duration(kind):
        return _durations(values)
    if types.is_struct(kind):
        return _structs(values)
    if types.is_map(kind):
        return _maps(values)
    if _is_list(kind):
        return _concat("[", _join_items(values, _to_json(values.flatten())), "]")
    if _is_binary(kind):
        raise TypeError("JSON cannot hold the binary values inside it")
    raise TypeError(f"{kind} has no form as text")


def _to_json(values: Any) -> Any:
    values = _plain(values)
    text = _to_text(values)
    if _is_string(values.type) or types.is_temporal(values.type):
        text = _quoted(text)
    return text.fill_null("null")


def _concat(*parts: Any) -> Any:
    """Join arrays and constants row by row. A null in any part makes the row null."""
    return pc.binary_join_element_wise(
        *(pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in (*parts, ""))
    )


def _has(text: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _quoted(text: Any) -> Any:
    special = '\\"' + "".join(map(chr, range(32))) if _has(text, r"[\x00-\x1f]") else '\\"'
    for char in special:
        text = pc.replace_substring(text, char, json.dumps(char)[1:-1])
    return _concat('"', text, '"')


def _floats(values: Any) -> Any:
    if types.is_float16(values.type):
        values = values.cast(pa.float32())
    text = values.cast(_TEXT)
    # Arrow writes 1.0 as 1, which a JSON reader would take for an integer.
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
    if pc.any(is_whole).as_py():
        text = pc.if_else(is_whole, _concat(text, ".0"), text)
    # JSON has no words for these, so they get the ones that Python's `json` reads.
    if not pc.all(pc.is_finite(values), min_count=0).as_py():
        text = pc.replace_substring(pc.replace_substring(text, "nan", "NaN"), "inf", "Infinity")
    return text


def _decimals(values: Any) -> Any:
    text = values.cast(_TEXT)
    # Arrow gives an exponent to values below a millionth, and has no option against it.
    has_exponent = pc.match_substring(text, "E").fill_null(False)
    digits = [format(Decimal(x), "f") for x in text.filter(has_exponent).to_pylist()]
    return pc.replace_with_mask(text, has_exponent, pa.array(digits, _TEXT)) if digits else text


def _moments(values: Any) -> Any:
    text = pc.replace_substring(values.cast(_TEXT), " ", "T")
    # Writers change the unit at will, which should not show in a whole second.
    text = pc.replace_substring_regex(text, r"\.0+($|[Z+-])", r"\1")
    if getattr(values.type, "tz", None):
        text = pc.replace_substring_regex(text, r"([+-]\d\d)(\d\d)$", r"\1:\2")
    return text


def _durations(values: Any) -> Any:
    digit_count = _FRACTION_DIGITS[values.type.unit]
    ticks = values.cast(pa.int64())
    text = pc.ascii_lpad(pc.ascii_ltrim(ticks.cast(_TEXT), "-"), digit_count + 1, "0")
    text = pc.replace_substring_regex(text, rf"^(\d+)(\d{{{digit_count}}})$", r"\1.\2")
    seconds = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    return _concat(pc.if_else(pc.less(ticks, 0), "-PT", "PT").cast(_TEXT), seconds, "S")


def _structs(values: Any) -> Any:
    parts = [pc.if_else(values.is_valid(), pa.scalar("{", _TEXT), pa.scalar(None, _TEXT))]
    for i, (field, child) in enumerate(zip(values.type, values.flatten(), strict=True)):
        name = json.dumps(field.name, ensure_ascii=False)
        parts += [f",{name}:" if i else f"{name}:", _to_json(child)]
    return _concat(*parts, "}")


def _maps(values: Any) -> Any:
    kind = values.type
    entries = values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    keys, items = entries.flatten().flatten()
    pairs = _concat(_quoted(_to_text(_plain(keys))), ":", _to_json(items))
    return _concat("{", _join_items(entries, pairs), "}")


def _join_items(lists: Any, items: Any) -> Any:
    """Put commas between the items of each list, given the text of all items in order."""
    ends = pc.cumulative_sum(pc.list_value_length(lists).cast(pa.int64()).fill_null(0))
    offsets = pa.concat_arrays([pa.array([0], pa.int64()), ends])
    texts = pa.LargeListArray.from_arrays(offsets, items, mask=lists.is_null())
    return pc.binary_join(texts, pa.scalar(",", _TEXT))
