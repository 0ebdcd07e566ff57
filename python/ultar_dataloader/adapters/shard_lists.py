"""Reads webdataset's ways to name shards. A `pipe:` command is read as its URL, and never run."""

import os
import re
import shlex
from collections.abc import Iterable
from typing import Any

from ultar_dataloader.dataset import Dataset
from ultar_dataloader.errors import DamagedShardError

Urls = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_CURL_OPTION = (
    r"-[sSLf]+|--(silent|show-error|location|fail|no-progress-meter|retry-all-errors)"
    r"|--(retry|retry-delay|retry-max-time|connect-timeout) [\d.]+"
)
_WGET_OPTION = r"-q|-nv|--quiet"
_COMMANDS = {
    r"cat @": r"(?!\w+://)",
    rf"curl( ({_CURL_OPTION}))* @( ({_CURL_OPTION}|-o -))*": r"https?://",
    rf"wget(?=.*O ?-)( ({_WGET_OPTION}|-q?O ?-))* @( ({_WGET_OPTION}|-q?O ?-))*": r"https?://",
    r"aws s3 cp( --quiet| --no-progress)* @ -( --quiet| --no-progress)*": r"s3://",
    r"s5cmd cat @": r"s3://",
    r"gsutil( -q| -m)* (cat @|cp @ -)": r"gs://",
    r"gcloud storage (cat @|cp @ -)": r"gs://",
}
"""Commands that only copy what stands at the `@` to their output, and how that must begin."""

_FORGIVING_END = re.compile(r"\s*\|\|\s*true\s*\Z")
_SHELL_SYNTAX = re.compile(r"[|&;<>()`$*\n@]")
_QUOTED = re.compile(r"""'[^']*'|"[^"$`\\]*\"""")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


def dataset_of(urls: Urls, **options: Any) -> Dataset:
    """Open the shards that webdataset would read for `urls`. `options` are those of `Dataset`."""
    try:
        return Dataset([location_of(url) for url in listed(urls)], **options)
    except DamagedShardError as error:
        notes = [x for x in getattr(error, "__notes__", ()) if "skip_damaged" not in x]
        error.__notes__ = [
            *notes,
            "A handler skips samples, and never a whole shard. Keep a damaged shard's sound rows "
            "with `ultar-index --salvage SHARD`, or leave it out of the list of shards.",
        ]
        raise


def listed(urls: Urls) -> list[str]:
    """Each shard as webdataset spells it in `__url__`: without `::`, `${NAME}` and braces."""
    texts = [urls] if isinstance(urls, str | os.PathLike) else list(urls)
    if not all(isinstance(text, str | os.PathLike) for text in texts):
        raise TypeError(f"shards are named by text or a list of texts, not by {urls!r}")
    parts = re.split(r"::(?![\w:]*\])", urls) if isinstance(urls, str) else map(os.fsdecode, texts)
    return [url for part in parts for url in _expanded(_VARIABLE.sub(_variable, part))]


def location_of(url: str) -> str:
    """The path or URL that one shard's spelling stands for."""
    if url.startswith("pipe:"):
        return _location_in(url.removeprefix("pipe:"))
    if url.startswith("file:") and not url.startswith("file://"):
        return url.removeprefix("file:")
    if url == "-":
        raise ValueError("the standard input cannot be read by position; save it as a file")
    return url


def _location_in(command: str) -> str:
    text = _FORGIVING_END.sub("", command).strip()
    words: list[str] = []
    if not _SHELL_SYNTAX.search(re.sub(r"(?<=\S)@", "", _QUOTED.sub("x", text))):
        try:
            words = shlex.split(text)
        except ValueError:
            words = []
    for i, word in enumerate(words):
        shape = " ".join([*words[:i], "@", *words[i + 1 :]])
        for pattern, start in _COMMANDS.items():
            if word[:1] != "-" and re.fullmatch(pattern, shape) and re.match(start, word):
                return os.path.expanduser(word)
    # The rest of a command may hold a token.
    program = next((x for x in text.split() if "=" not in x), "")
    raise ValueError(
        f"the pipe: command that begins with {program!r} does more than to copy one shard, and "
        "commands are never run. Those of cat, curl, wget, aws s3 cp, s5cmd, gsutil and gcloud are "
        "read as their URLs, if they have no option that says where or as whom. Give the shard's "
        "own URL, with a login or an endpoint in the environment or in storage_options="
    )


def _variable(match: re.Match[str]) -> str:
    if (name := f"WDS_{match[1]}") not in os.environ:
        raise ValueError(f"the shards are named with {match[0]}, but {name} is not set")
    return _VARIABLE.sub(_variable, os.environ[name])


def _expanded(text: str) -> Iterable[str]:
    if "{" not in text:
        return [text]
    try:
        from braceexpand import braceexpand
    except ImportError:
        # It comes with webdataset. Without it, `Dataset` expands the braces.
        return [text]
    return map(str, braceexpand(text))
