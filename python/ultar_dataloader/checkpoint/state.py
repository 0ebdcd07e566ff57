"""A *state*: the dict that a user stores. It has the same keys whatever it is of.

`torch.distributed.checkpoint` loads only the keys that a new loader's state has, so all else is in
`details`, as one JSON string.
"""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from ultar_dataloader.errors import CheckpointError
from ultar_dataloader.recipes.edition import Count
from ultar_dataloader.util.arguments import whole

VERSION = 3

REMEDY = "Resume with the same data and arguments, or start afresh"
TWO_STEPS = "resume once as the job was, take a state, and make the change from that one"

_COUNTS = ("epoch", "position", "world_size")


class Detail(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A part of the details."""


class Stated(Detail, frozen=True, kw_only=True):
    """What every state has outside its details."""

    epoch: Count
    position: Count
    world_size: Count
    dataset_version: int | list[int | None] | None = None
    """It is no term of a resume: another version with the same rows does too."""


_Stated = TypeVar("_Stated", bound=Stated)


def state_of(kind: str, value: Stated) -> dict[str, Any]:
    details = msgspec.to_builtins(value)
    outside = {name: details.pop(name, None) for name in Stated.__struct_fields__}
    text = json.dumps(details, separators=(",", ":"))
    return {"format": f"ultar-{kind}", "version": VERSION, **outside, "details": text}


def version_of(state: Any, *kinds: str) -> int:
    """Raise unless it is a state of one of these kinds, which this release can read."""
    found = state.get("format") if isinstance(state, Mapping) else None
    if found not in [f"ultar-{kind}" for kind in kinds]:
        raise CheckpointError(
            f"this is not the state of a {kinds[0]}: its format is {found!r}; "
            f"give what the {kinds[0]}'s state_dict() returned"
        )
    if (version := count_in(state, "version", least=1)) > VERSION:
        raise CheckpointError(f"the state is of version {version}; upgrade Ultar")
    return version


def value_of(state: Mapping[str, Any], kind: type[_Stated]) -> _Stated:
    """For a state of this version."""
    outside = {name: count_in(state, name) for name in _COUNTS}
    try:
        details = {**json.loads(state["details"]), "dataset_version": state.get("dataset_version")}
    except (KeyError, TypeError, ValueError, RecursionError):
        raise damaged("details") from None
    value: _Stated = converted(details | outside, kind)
    return value


def converted(fields: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(fields, kind)
    except (msgspec.ValidationError, RecursionError, UnicodeError) as error:
        raise CheckpointError(f"the state is damaged ({error}); use another state") from None


def count_in(state: Mapping[str, Any], name: str, *, least: int = 0) -> int:
    """Some libraries give a number back as one of numpy's or torch's."""
    try:
        return whole(name, state.get(name), least=least)
    except (TypeError, ValueError):
        raise damaged(name) from None


def differences(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [
        f"{name} is {then[name]!r} in the state and {value!r} here"
        for name, value in now.items()
        if then[name] != value
    ]


def refusal(kind: str, found: list[str], remedy: str = REMEDY) -> CheckpointError:
    return CheckpointError(f"the state belongs to another {kind}: {'; '.join(found)}. {remedy}")


def damaged(name: str) -> CheckpointError:
    return CheckpointError(f"the state's {name!r} is missing or damaged; use another state")
