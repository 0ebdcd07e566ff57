"""`Query`: the parameters of a page, as people type them. Together they are all its state."""

import math
import re
from collections.abc import Mapping
from urllib.parse import urlencode

_WHOLE = re.compile(r"[-+]?[0-9]{1,20}")


class PageError(Exception):
    """Its text is for the user."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Query:
    def __init__(self, given: Mapping[str, str]) -> None:
        self.given = {name: value for name, value in given.items() if value}

    def text(self, name: str, default: str = "") -> str:
        return self.given.get(name, "").strip() or default

    def whole(self, name: str, default: int, *, least: int = 0, most: int = 2**62) -> int:
        if not (text := self.text(name)):
            return default
        # The pages show numbers with commas, and people paste those.
        plain = re.sub(r"(?<=[0-9])[,_ ](?=[0-9]{3}(?![0-9]))", "", text)
        if not (_WHOLE.fullmatch(plain) and least <= int(plain) <= most):
            bounds = f"from {least:,} to {most:,}" if most < 2**62 else f"from {least:,}"
            raise PageError(f"The {_label(name)} must be a whole number {bounds}, not {text!r}.")
        return int(plain)

    def number(self, name: str, default: float) -> float:
        try:
            if math.isnan(number := float(self.text(name) or default)):
                raise ValueError
        except ValueError:
            problem = f"The {_label(name)} must be a number such as 0.5, not {self.text(name)!r}."
            raise PageError(problem) from None
        return number

    def url(self, path: str, **changes: object) -> str:
        """Another page of the same dataset and version."""
        kept = {name: self.given.get(name) for name in ("data", "version")}
        return _url(path, kept | changes)

    def changed(self, path: str, **changes: object) -> str:
        return _url(path, self.given | changes)


def _url(path: str, parameters: Mapping[str, object]) -> str:
    given = {name: value for name, value in parameters.items() if value is not None}
    return f"{path}?{urlencode(given, errors='surrogateescape')}" if given else path


def _label(name: str) -> str:
    return name.replace("_", " ")
