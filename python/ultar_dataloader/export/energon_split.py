"""Energon's `split.yaml`: writes one, or says how one that is kept fits the shards."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ultar_dataloader.export.destination import Destination
from ultar_dataloader.export.shard import ExportError, quoted

PARTS = ("train", "val", "test")

_YAML = ".nv-meta/split.yaml"
_JSON = ".nv-meta/split.json"
"""Energon reads this one where there is no YAML."""

_EXPANSIONS_MAX = 1_000_000
"""As for Ultar's own patterns: a slip in a range must not fill the memory."""


class _Split(NamedTuple):
    """Patterns of the shards in all parts, and of the shards and samples to leave out."""

    listed: list[str]
    excluded: list[str]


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
            destination.warnings += [f"{label} {misfit}" for misfit in _misfits(split, names)]
            return
        if split is None:
            raise ExportError(
                f"{label} is in a form that Ultar cannot read, so --split would lose its "
                "`exclude` list; edit it by hand, or remove it"
            )
        excluded = split.excluded

    lines, start, counts = ["split_parts:"], 0, _counts(ratios or [1], len(names))
    for part, count in zip(PARTS, counts, strict=True):
        # Energon expands braces in these names.
        patterns = [re.sub(r"[\\{}]", r"\\\g<0>", name) for name in names[start : start + count]]
        lines += _sequence(part, patterns, indent="  ")
        start += count
    lines += _sequence("exclude", excluded, indent="")
    destination.add(_YAML, ["\n".join(lines).encode(), b"\n"])
    shares = ", ".join(f"{part} {count}" for part, count in zip(PARTS, counts, strict=True))
    verb = "replaced" if existing else "wrote"
    destination.notes.append(f"{verb} {destination.label(_YAML)}; shards: {shares}")


def scalar(text: str) -> str:
    """Quote text for YAML, which allows fewer characters than JSON to stand as they are."""
    in_json = json.dumps(text, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", _escape, in_json)


def _escape(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"


def _sequence(key: str, items: Sequence[str], *, indent: str) -> list[str]:
    if not items:
        return [f"{indent}{key}: []"]
    return [f"{indent}{key}:", *(f"{indent}- {scalar(item)}" for item in items)]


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


def _misfits(split: _Split | None, names: Sequence[str]) -> Iterator[str]:
    way_out = "edit it, or write a new one with --split"
    try:
        if split is None:
            raise ValueError
        listed, excluded = _expand(split.listed), _expand(split.excluded)
    except ValueError:
        yield "is in a form that Ultar cannot read; see to it that it lists the right shards"
        return
    if unlisted := [name for name in names if name not in listed and name not in excluded]:
        yield (
            f"leaves out {len(unlisted)} of the {len(names)} shards, such as "
            f"{quoted(unlisted[0])}, so Energon will not read them; {way_out}"
        )
    if absent := listed - excluded - set(names):
        yield (
            f"lists shards that are not in this export, on which Energon will fail: "
            f"{len(absent)}, such as {quoted(min(absent))}; {way_out}"
        )


def _parse(content: bytes) -> _Split | None:
    """Read JSON, or the YAML that Energon writes and people edit: keys, and lists of names."""
    try:
        text = content.decode("utf-8-sig")
        if not text.lstrip().startswith("{"):
            return _parse_yaml(text)
        found = json.loads(text)
        listed = [str(name) for names in found["split_parts"].values() for name in names]
        return _Split(listed, [str(name) for name in found.get("exclude", [])])
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def _parse_yaml(text: str) -> _Split:
    in_quotes = r""""(?:[^"\\]|\\.)*"|'(?:[^']|'')*'"""
    bare = r"""[^\s"'\[\]{}&*!|>#,](?:(?!: | #)%s)*"""
    in_list = rf"{in_quotes}|{bare % '[^][{},]'}"
    line_form = re.compile(
        rf"(?:---|\s*- +(?P<item>{in_quotes}|{bare % '.'})"
        rf"|(?P<key>\s*[\w.-]+):(?: +\[(?P<items>(?:\s*(?:{in_list})\s*(?:,|(?=\])))*)\s*\])?)?"
        r"\s*(?:#.*)?"
    )
    sections: dict[str, list[str]] = {"split_parts": [], "exclude": []}
    section = ""
    for line in text.split("\n"):
        found = line_form.fullmatch(line.rstrip())
        if not found:
            raise ValueError(line)
        if found["key"] and not found["key"][0].isspace():
            section = found["key"]
        for item in [found["item"]] if found["item"] else re.findall(in_list, found["items"] or ""):
            sections[section].append(_unquote(item.strip()))
    return _Split(sections["split_parts"], sections["exclude"])


def _unquote(item: str) -> str:
    if item.startswith('"'):
        return str(json.loads(item))
    return item[1:-1].replace("''", "'") if item.startswith("'") else item


def _expand(patterns: Iterable[str]) -> set[str]:
    """Expand `{a,b}` and `{08..12}`, the innermost first. A backslash keeps the next character."""
    innermost = re.compile(r"(?:[^\\]|\\.)*?(\{((?:[^\\{}]|\\.)*)\})", re.DOTALL)
    pending, names = list(patterns), set()
    while pending:
        pattern = pending.pop()
        found = innermost.match(pattern)
        if not found:
            names.add(re.sub(r"\\(.)", r"\1", pattern))
            continue
        before, after = pattern[: found.start(1)], pattern[found.end(1) :]
        for choice in _choices(found[2]):
            pending.append(before + choice + after)
            if len(pending) + len(names) > _EXPANSIONS_MAX:
                raise ValueError(pattern)
    return names


def _choices(inside: str) -> Iterable[str]:
    if span := re.fullmatch(r"([0-9]+)\.\.([0-9]+)", inside):
        ends = span.groups()
        is_padded = any(end.startswith("0") and end != "0" for end in ends)
        width = max(map(len, ends)) if is_padded else 0
        least, most = sorted(map(int, ends))
        return (str(number).zfill(width) for number in range(least, most + 1))
    if "," not in inside:
        raise ValueError(inside)
    return re.split(r"(?<!\\),", inside)
