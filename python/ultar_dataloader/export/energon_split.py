"""Energon's `split.yaml`: writes one, or says how one that is kept fits the shards."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote, unquote

from ultar_dataloader._core import expand_braces
from ultar_dataloader.export.destination import Destination
from ultar_dataloader.export.shard import ExportError
from ultar_dataloader.util.wording import quoted, text_of

PARTS = ("train", "val", "test")

_YAML = ".nv-meta/split.yaml"
_JSON = ".nv-meta/split.json"
"""Energon reads this one where there is no YAML."""


_Patterns = list[str] | Literal[""] | None


@dataclass
class _SplitFile:
    """Patterns of the shards in each part, and of the shards and samples to leave out."""

    split_parts: dict[str, _Patterns]
    exclude: _Patterns = None


def settle(
    names: Sequence[str],
    destination: Destination,
    *,
    ratios: Sequence[float] | None,
    overwrite: bool,
) -> None:
    """Write the split if there is none, or if `ratios` or `overwrite` asks for it."""
    existing = next(filter(destination.exists, (_YAML, _JSON)), None)
    excluded: list[str] = []
    if existing and not overwrite:
        label = destination.label(existing)
        split = _parse(destination.read(existing) or b"")
        if ratios is None:
            destination.notes.append(f"kept {label}")
            destination.warnings += [
                f"{label} {misfit}" for misfit in _misfits(split, names, label)
            ]
            return
        if split is None:
            raise ExportError(
                f"{label} is in a form that Ultar cannot read, so --split would lose its "
                "`exclude` list; edit it by hand, or remove it"
            )
        excluded = list(split.exclude or ())

    counts, rest = _counts(ratios or [1], len(names)), iter(names)
    # Energon expands braces in these names.
    parts = {
        part: [re.sub(r"[\\{}]", r"\\\g<0>", name) for name in itertools.islice(rest, count)]
        for part, count in zip(PARTS, counts, strict=True)
    }
    destination.add(_YAML, [yaml_of({"split_parts": parts, "exclude": excluded})])
    shares = ", ".join(f"{part} {count}" for part, count in zip(PARTS, counts, strict=True))
    verb = "replaced" if existing else "wrote"
    destination.notes.append(f"{verb} {destination.label(_YAML)}; shards: {shares}")


def yaml_of(value: object) -> bytes:
    import yaml

    return yaml.safe_dump(value, sort_keys=False).encode()


def _counts(ratios: Sequence[float], shard_count: int) -> list[int]:
    """Deal the shards out as nearly as may be, and at least one to each part that has a share."""
    ratios = [*ratios, *[0] * (len(PARTS) - len(ratios))]
    counts = [int(ratio > 0) for ratio in ratios]
    if sum(counts) > shard_count:
        raise ExportError(
            f"Energon splits by whole shards, and {shard_count} cannot fill {sum(counts)} parts; "
            "give --split fewer parts"
        )
    shares = [ratio / sum(ratios) * shard_count for ratio in ratios]
    for _ in range(shard_count - sum(counts)):
        counts[max(range(len(PARTS)), key=lambda i: shares[i] - counts[i])] += 1
    return counts


def _misfits(split: _SplitFile | None, names: Sequence[str], label: str) -> Iterator[str]:
    way_out = "edit it, or write a new one with --split"
    try:
        if split is None:
            raise ValueError
        listed = _expand(x for part in split.split_parts.values() for x in part or ())
        excluded = _expand(split.exclude or ())
    except ValueError:
        yield "is in a form that Ultar cannot read; see to it that it lists the right shards"
        return
    if unlisted := [name for name in names if name not in listed and name not in excluded]:
        raise ExportError(
            f"{label} leaves out {len(unlisted)} of the {len(names)} shards, such as "
            f"{quoted(unlisted[0])}, so Energon would not read them; list them in a part or under "
            "`exclude`, or write a new one with --split"
        )
    if absent := listed - excluded - set(names):
        yield (
            f"lists shards that are not in this export, on which Energon will fail: "
            f"{len(absent)}, such as {quoted(min(absent))}; {way_out}"
        )


def _parse(content: bytes) -> _SplitFile | None:
    """YAML includes JSON. This loader leaves every name as text."""
    import msgspec
    import yaml

    try:
        return msgspec.convert(yaml.load(content, yaml.BaseLoader), _SplitFile)
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError):
        return None


def _expand(patterns: Iterable[str]) -> set[str]:
    """For Energon a backslash keeps the next character, so those pass the braces as `%XX`."""
    hidden = (re.sub(r"\\(.)|(%)", lambda x: quote(x[1] or x[2], ""), each) for each in patterns)
    return {unquote(text_of(name)) for each in hidden for name in expand_braces(each.encode())}
