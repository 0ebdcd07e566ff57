"""`Condition`: what a filter asks of one column, from the words typed to a mask of rows."""

import contextlib
import json
import math
import operator
import re
from typing import Any, NamedTuple

import numpy as np

from ultar_dataloader.util.wording import quoted, text_of
from ultar_dataloader.viewer.web.columns import Column, Values
from ultar_dataloader.viewer.web.query import PageError, Query, ungrouped

PARAMETERS = ("least", "most", "below", "equals", "contains", "missing")

_BOUNDS = {"least": operator.ge, "most": operator.le, "below": operator.lt}
_LABELS = {"least": "From", "most": "To", "below": "Below", "equals": "Equals"}
_SIZE = re.compile(r"(?i)(.*?) *(?:([kmgt])(i?))?b?")


class Condition(NamedTuple):
    """With nothing else asked, the rows that have a value pass."""

    column: Column
    bounds: tuple[tuple[str, float], ...] = ()
    equals: str | None = None
    contains: str = ""
    is_missing: bool = False

    @classmethod
    def of(cls, column: Column, query: Query) -> "Condition":
        bounds = tuple((x, _bound(column, x, query.text(x))) for x in _BOUNDS if query.text(x))
        equals = _unquoted(query.text("equals")) if query.text("equals") else None
        contains = _unquoted(query.text("contains")).casefold()
        if query.text("missing") and (bounds or equals is not None or contains):
            raise PageError("A missing value passes no other test. Untick it, or empty the rest.")
        return cls(column, bounds, equals, contains, bool(query.text("missing")))

    def mask(self, values: Values) -> Values:
        masks = [_BOUNDS[name](_numbers(values), bound) for name, bound in self.bounds]
        if self.equals is not None:
            masks.append(self._equal(values, self.equals))
        if self.contains:
            masks.append(_containing(values, self.contains))
        if not masks:
            return are_missing(values) if self.is_missing else ~are_missing(values)
        passing: Values = np.logical_and.reduce(masks)
        return passing

    def require_fit(self, values: Values) -> None:
        """Where no row passes, the reason may be a test for another kind of value."""
        if not len(values := values[~are_missing(values)]):
            return
        name, kind = quoted(self.column.name), values.dtype.kind
        is_truth = all(isinstance(x, bool) for x in values.tolist())
        if is_truth and (self.bounds or (self.equals or "true").lower() not in ("true", "false")):
            raise PageError(f"{name} is true or false. Type one of those under Equals.")
        if self.bounds and np.isnan(_numbers(values)).all():
            raise PageError(f"{name} has text, and no numbers. Use Equals or Contains.")
        if kind in "if" and self.contains:
            raise PageError(f"{name} has numbers, and no text. Use From, To or Equals.")
        if kind in "if" and self.equals is not None:
            _bound(self.column, "equals", self.equals)

    def _equal(self, values: Values, text: str) -> Any:
        if values.dtype.kind in "if":
            return values == _number(text, self.column.is_size)
        if values.dtype.kind == "b":
            return np.where(values, text.lower() == "true", text.lower() == "false")
        if _are_texts(items := values.tolist()):
            return values == np.array(text, object)
        words = {True: text.lower() == "true", False: text.lower() == "false", None: False}
        found = (words[x] if x is None or type(x) is bool else spelled(x) == text for x in items)
        return np.fromiter(found, bool, len(items))


def are_missing(values: Values) -> Values:
    nothing: Any = None
    missing: Values = values != values
    return missing | np.equal(values, nothing) if values.dtype == object else missing


def spelled(value: Any) -> str:
    """A value as text, which is how a column of several kinds is compared and counted."""
    if isinstance(value, str | bytes):
        return value if isinstance(value, str) else text_of(value)
    is_whole = isinstance(value, float) and value.is_integer()
    return json.dumps(int(value) if is_whole else value, ensure_ascii=False)


def as_typed(text: str) -> str:
    """What to type for exactly this text: in quotes, if a form would lose some of it."""
    is_plain = text and text == text.strip() == _unquoted(text) and text.isprintable()
    return text if is_plain else json.dumps(text)


def _unquoted(typed: str) -> str:
    with contextlib.suppress(ValueError):
        if typed.startswith('"'):
            return str(json.loads(typed))
    return typed


def _are_texts(items: list[Any]) -> bool:
    try:
        "".join(items)  # No loop in Python tells as quickly.
    except TypeError:
        return False
    return True


def _containing(values: Values, part: str) -> Values:
    if not _are_texts(items := values.tolist()):
        items = ["" if x is None or isinstance(x, int | float) else spelled(x) for x in items]
    return np.frombuffer(bytes([part in x.casefold() for x in items]), bool)


def _numbers(values: Values) -> Values:
    if values.dtype.kind in "if":
        return values
    found = (x if type(x) in (int, float) else math.nan for x in values.tolist())
    return np.fromiter(found, float, len(values))


def _bound(column: Column, name: str, typed: str) -> float:
    if math.isnan(number := _number(typed, column.is_size)):
        example = "a size such as 500 or 20 KiB" if column.is_size else "a number such as 0.5"
        raise PageError(f"{_LABELS[name]} must be {example}, not {quoted(typed)}.")
    return number


def _number(typed: str, is_size: bool) -> float:
    """NaN if it is none. A whole number stays one, since a float may not hold it."""
    text, unit = ungrouped(typed), 1
    if is_size and (match := _SIZE.fullmatch(text)):
        text, prefix, is_binary = match.groups()
        unit = (1024 if is_binary else 1000) ** " kmgt".index((prefix or " ").lower())
    with contextlib.suppress(ValueError):
        if abs(whole := int(text) * unit) < 2**63:
            return whole
    with contextlib.suppress(ValueError):
        return float(text) * unit
    return math.nan
