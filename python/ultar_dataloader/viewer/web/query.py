"""`Query`: the parameters of a page, as people type them. Together they are all its state."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Protocol
from urllib.parse import urlencode

from ultar_dataloader.util.wording import quoted, text_of

_WHOLE = re.compile(r"[-+]?[0-9]{1,20}")


class PageError(Exception):
    """Its text is for the user."""

    def __init__(
        self, message: str, status: int = 400, link: tuple[str, str] | None = None
    ) -> None:
        """`link` is a label and a URL."""
        super().__init__(message)
        self.status, self.link = status, link


class Sample(Protocol):
    @property
    def row(self) -> int: ...
    @property
    def shard(self) -> str: ...
    @property
    def key(self) -> bytes: ...


class Query:
    def __init__(self, given: Mapping[str, str], filter_names: Sequence[str] = ()) -> None:
        self._filter_names = filter_names
        self.given = {name: value for name, value in given.items() if value}

    def text(self, name: str, default: str = "") -> str:
        return self.given.get(name, "").strip() or default

    def whole(self, name: str, default: int, *, least: int = 0, most: int = 2**62) -> int:
        if not (text := self.text(name)):
            return default
        plain = ungrouped(text)
        if not (_WHOLE.fullmatch(plain) and least <= int(plain) <= most):
            bounds = f"from {least:,} to {most:,}" if most < 2**62 else f"from {least:,}"
            raise PageError(
                f"The {_label(name)} must be a whole number {bounds}, not {quoted(text)}."
            )
        return int(plain)

    def number(self, name: str, default: float) -> float:
        try:
            if math.isnan(number := float(self.text(name) or default)):
                raise ValueError
        except ValueError:
            problem = (
                f"The {_label(name)} must be a number such as 0.5, not {quoted(self.text(name))}."
            )
            raise PageError(problem) from None
        return number

    def version(self) -> int | str | None:
        """A number, or else a tag."""
        text = self.text("version")
        if not text or _WHOLE.fullmatch(text):
            return self.whole("version", 0, least=1, most=10**8 - 1) or None
        return text

    @property
    def filter(self) -> dict[str, str]:
        """The parameters that choose the grid's rows."""
        return {name: self.given[name] for name in self._filter_names if name in self.given}

    def sample_url(self, path: str, sample: Sample, **more: object) -> str:
        """It means the same sample when rows have moved. A row that has no key has its number."""
        address = {"key": text_of(sample.key), "shard": sample.shard} if sample.key else {}
        kept = self.filter if path == "/sample" else {}
        return self.url(path, **{**address, "row": sample.row, **kept, **more})

    def url(self, path: str, **changes: object) -> str:
        """Another page of the same dataset and version."""
        kept = {name: self.given.get(name) for name in ("data", "version")}
        return _url(path, kept | changes)

    def changed(self, path: str, **changes: object) -> str:
        # What was typed to go somewhere is no part of the page that it was typed on.
        return _url(path, {**self.given, "kind": None, "to": None, **changes})


def ungrouped(number: str) -> str:
    """The pages show numbers with commas, and people paste those."""
    return re.sub(r"(?<=[0-9])[,_ ](?=[0-9]{3}(?![0-9]))", "", number)


def _url(path: str, parameters: Mapping[str, object]) -> str:
    given = {name: value for name, value in parameters.items() if value is not None}
    return f"{path}?{urlencode(given, errors='surrogateescape')}" if given else path


def _label(name: str) -> str:
    return name.replace("_", " ")
