"""Turns what the user's `encode` gives into flat arrays, and refuses what would not read back."""

import array
import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ultar_dataloader.errors import PackError
from ultar_dataloader.shards.token_pair import DTYPE_CODES, SEQUENCE_LENGTH_MAX
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.wording import listed
from ultar_dataloader.writing.names import SET_BY_READERS

Encode = Callable[[list[str]], Any]
Dtypes = str | dict[str, str]
"""One for all fields, or that of each."""

Place = Callable[[int], str]
"""Names a document of the batch."""

_FURTHER_DTYPES = {*DTYPE_CODES, "bool", "uint32", "uint64", "float16"}

_PROBES = (
    "The committee's 12,345.67 reasons weren't published until Thursday:  \"unbelievable\"!",
    "def f(x):\n\treturn {'a': x ** 2}  # https://example.org/?q=1\r\n<|endoftext|></s>[SEP]",
    "Größe, café, ﬁn; привет, мир; 猫が好き, 你好; مرحبا; नमस्ते; 안녕 🙂",
)


def dtypes_of(given: Any) -> Dtypes:
    if isinstance(given, Mapping):
        return {str(field): _dtype_name(x) for field, x in given.items()}
    return _require_first(_dtype_name(given))


def probe(encode: Encode) -> str:
    """A hash of what it gives for fixed texts. No fingerprint sees a tokenizer's vocabulary."""

    def digest() -> str:
        fields = fields_of(encode(list(_PROBES)), len(_PROBES), str)
        numbers = [(name, [_array_of(x).tolist() for x in each]) for name, each in fields.items()]
        return short_hash(ascii(numbers).encode())[:16]

    # It may take only texts of some form. Any other fault shows again, with a document's place.
    with contextlib.suppress(Exception):
        return first if (first := digest()) == digest() else "random"
    return "refused"


def fields_of(given: Any, count: int, place: Place) -> dict[str, list[Any]]:
    """For each field, one sequence for each text."""
    fields = {}
    for name, results in (given if isinstance(given, Mapping) else {"tok": given}).items():
        is_list = hasattr(results, "__iter__") and not isinstance(results, str | bytes)
        fields[name] = list(results) if is_list else []
        if len(fields[name]) != count:
            found = f"{len(fields[name])} results" if is_list else type(results).__name__
            raise PackError(
                f"{place(0)}: encode gave {found} as {name!r} for the {count} texts from here on; "
                "give a list of numbers for each text"
            )
    return fields


def dtypes_for(fields: Sequence[Any], dtypes: Dtypes) -> dict[str, str]:
    for name in fields or [""]:
        is_word = isinstance(name, str) and re.fullmatch(r"\S+", name) and name.isprintable()
        if not is_word or name != name.lower() or name in SET_BY_READERS:
            raise PackError(f"encode gave a field {name!r}; name it with a word in lower case")
    if isinstance(dtypes, str):
        return dict.fromkeys(fields, dtypes)
    if dtypes.keys() != set(fields):
        raise PackError(
            f"encode gave the fields {listed(fields)}, but dtype= has {listed(dtypes)}; give a "
            "dtype for each"
        )
    _require_first(dtypes[fields[0]])
    return {name: dtypes[name] for name in fields}


def flattened(
    fields: dict[str, list[Any]], dtypes: dict[str, str], place: Place
) -> tuple[dict[str, NDArray[Any]], NDArray[Any]]:
    """Each field's numbers end to end, and the documents' lengths."""
    flat = {x: _flat(fields[x], np.dtype(dtype), x, place) for x, dtype in dtypes.items()}
    first, (_, lengths) = next(iter(flat.items()))
    for name, (_, own) in flat.items():
        for i in np.flatnonzero(own != lengths).tolist():
            raise PackError(
                f"{place(i)}: encode gave {lengths[i]} numbers as {first!r}, but {own[i]} as "
                f"{name!r}; give one for each token"
            )
    for i in np.flatnonzero(lengths > SEQUENCE_LENGTH_MAX).tolist():
        raise PackError(f"{place(i)}: an .idx cannot hold {lengths[i]:,} tokens; split the text")
    return {name: values for name, (values, _) in flat.items()}, lengths


def _flat(
    results: list[Any], dtype: np.dtype[Any], field: str, place: Place
) -> tuple[NDArray[Any], NDArray[Any]]:
    with contextlib.suppress(TypeError, OverflowError, AttributeError, ValueError):
        values, lengths = _in_bulk(results)
        return _cast(values, dtype), np.array(lengths, "i8")
    arrays = []
    for i, result in enumerate(results):
        try:
            arrays.append(_cast(_array_of(result), dtype))
        except (TypeError, ValueError) as error:
            raise PackError(f"{place(i)}: as {field!r}, encode gave {error}") from None
    return np.concatenate(arrays), np.array([*map(len, arrays)], "i8")


def _in_bulk(results: list[Any]) -> tuple[NDArray[Any], list[int]]:
    """For the usual results. It raises for any others."""
    if isinstance(results[0], np.ndarray):
        if len({(x.dtype, x.ndim) for x in results}) > 1 or results[0].ndim != 1:
            raise TypeError
        return np.concatenate(results), [*map(len, results)]
    # Unlike numpy, an `array` refuses floats. Its unsigned types convert fastest.
    numbers, lengths = array.array("I"), []
    for result in results:
        ids = result if type(result) is list else result.ids
        numbers.fromlist(ids)
        lengths.append(len(ids))
    return np.asarray(numbers), lengths


def _array_of(result: Any) -> NDArray[Any]:
    result = getattr(result, "ids", result)
    with contextlib.suppress(TypeError, ValueError):
        values = np.asarray(memoryview(result) if isinstance(result, bytes) else result)
        if values.ndim == 1:
            return values
    raise TypeError(f"{result!r:.60}; give a flat list of numbers for each text")


def _cast(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if values.dtype == dtype:
        return values
    if not len(values):
        return np.empty(0, dtype)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{values[:3].tolist()!r:.60}; give numbers of at most 64 bits")
    if values.dtype.kind == "f" and dtype.kind != "f":
        raise TypeError(f"floats, but the dtype is {dtype}; give integers, or choose a float dtype")
    with np.errstate(over="ignore"):
        cast = values.astype(dtype)
    is_lost = np.isinf(cast) != np.isinf(values) if values.dtype.kind == "f" else cast != values
    if is_lost.any():
        number = values[is_lost.argmax()]
        raise ValueError(f"{number}, which does not fit {dtype}; choose a wider dtype=")
    return cast


def _dtype_name(given: Any) -> str:
    with contextlib.suppress(TypeError):
        if given is not None and (name := np.dtype(given).name) in _FURTHER_DTYPES:
            return str(name)
    raise ValueError(f"dtype must be a type of numbers, such as 'uint16' or 'int32', not {given!r}")


def _require_first(name: str) -> str:
    if name not in DTYPE_CODES:
        other = {"uint64": "int64", "float16": "float32", "bool": "uint8"}.get(name, "int32")
        raise ValueError(f"Megatron's files have no dtype {name} for tokens; use {other!r}")
    return name
