"""Reads a state that the user has stored. Whatever it holds is input."""

import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from ultar_dataloader.errors import CheckpointError
from ultar_dataloader.stream.schedule import Round
from ultar_dataloader.util.arguments import POSITION_MAX, whole

if TYPE_CHECKING:
    from ultar_dataloader.views.view import Numbers

VERSION = 2

_SINCE_VERSION_2 = {"plan", "row_weights", "changes", "numbers", "carried", "shift"}
"""A release that passed over these would resume in another order."""

_REMEDY = "Resume with the same data and arguments, or start afresh"


def new_state(kind: str, terms: Mapping[str, Any], **progress: Any) -> dict[str, Any]:
    is_old = _SINCE_VERSION_2.isdisjoint([*terms, *progress])
    version = 1 if is_old and (kind == "mix" or "origin" not in progress) else 2
    return {"format": f"ultar-{kind}", "version": version, **terms, **progress}


def differing(other: Mapping[str, Any], terms: Mapping[str, Any]) -> list[str]:
    """The names of the terms that `other` contradicts."""
    return [
        name
        for name, value in terms.items()
        if (_contradict if name == "payloads" else operator.ne)(_plain(other.get(name)), value)
    ]


def _contradict(first: Any, second: Any) -> bool:
    """Indexes of version 1, and states made on them, know nothing of payloads: they have None."""
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return any(map(_contradict, first, second))
    return first is not None and second is not None and first != second


class StateReader:
    """A state of the given kind whose terms are those of the object that is to resume."""

    def __init__(
        self,
        state: Mapping[str, Any],
        kind: str,
        terms: Mapping[str, Any],
        *,
        remedy: str = _REMEDY,
    ) -> None:
        found = state.get("format") if isinstance(state, Mapping) else None
        if found != f"ultar-{kind}":
            raise CheckpointError(
                f"this is not the state of a {kind}: its format is {found!r}; "
                f"give what the {kind}'s state_dict() returned"
            )
        self._state = state
        if self.number("version", least=1) > VERSION:
            raise CheckpointError(f"the state is of version {state['version']}; upgrade Ultar")
        differences = [
            f"{name} is {state.get(name)!r} in the state and {terms[name]!r} here"
            for name in differing(state, terms)
        ]
        if differences:
            raise CheckpointError(
                f"the state belongs to another {kind}: {'; '.join(differences)}. {remedy}"
            )

    @classmethod
    def of_part(cls, part: Any, name: str) -> Self:
        """For a mapping within a state, or a state whose terms are not to be compared."""
        if not isinstance(part, Mapping):
            raise damaged(name)
        reader = cls.__new__(cls)
        reader._state = part
        return reader

    def each(self, name: str, count: int, *, default: Any) -> list[Any]:
        """A list with an item for each source."""
        items = self._state.get(name, [default] * count)
        if not isinstance(items, list | tuple) or len(items) != count:
            raise damaged(name)
        return list(items)

    def get_list(self, name: str) -> list[Any]:
        """Empty if it is none."""
        items = self._state.get(name)
        return list(items) if isinstance(items, list | tuple) else []

    def shift(self) -> int:
        return self._whole("shift", self._state.get("shift", 0), -POSITION_MAX, POSITION_MAX)

    def has(self, name: str) -> bool:
        return name in self._state

    def number(self, name: str, *, least: int = 0, most: int = POSITION_MAX) -> int:
        return self._whole(name, self._state.get(name), least, most)

    def numbers(self, name: str, *, count: int) -> list[int]:
        return self._numbers(name, self._state.get(name), count)

    def records(self, name: str, *, count: int) -> list[list[int]]:
        """A list, which may be absent, of lists of `count` numbers."""
        records = self._state.get(name, [])
        if not isinstance(records, list | tuple):
            raise damaged(name)
        return [self._numbers(name, record, count) for record in records]

    def _numbers(self, name: str, values: Any, count: int) -> list[int]:
        if not isinstance(values, list | tuple) or len(values) != count:
            raise damaged(name)
        return [self._whole(name, value, 0, POSITION_MAX) for value in values]

    @staticmethod
    def _whole(name: str, value: Any, least: int, most: int) -> int:
        try:
            return whole(name, value, least=least, most=most)
        except (TypeError, ValueError):
            raise damaged(name) from None


def rounds_of(state: StateReader) -> tuple[Round, ...]:
    rounds = tuple(Round(*record) for record in state.records("rounds", count=4))
    if any(not each.start < each.stop <= POSITION_MAX for each in rounds):
        raise damaged("rounds")
    return rounds


def packed_bits(numbers: "Numbers") -> str:
    """A set of small numbers, as text."""
    import base64

    import numpy as np

    bits = np.zeros(int(numbers.max(initial=-1)) + 1, bool)
    bits[numbers] = True
    return base64.b64encode(np.packbits(bits).tobytes()).decode()


def unpacked_bits(text: Any) -> "Numbers":
    import base64

    import numpy as np

    try:
        data = base64.b64decode(text, validate=True)
    except (TypeError, ValueError):
        raise damaged("taken") from None
    return np.flatnonzero(np.unpackbits(np.frombuffer(data, "u1")))


def remedy_for(state: Any, identity: Any, versions: Any) -> str:
    """What to do if a stream refuses the state. A mix has a list of identities and of versions."""
    if not isinstance(state, Mapping) or _plain(state.get("dataset")) == identity:
        return _REMEDY
    wanted = _plain(state.get("dataset_version"))
    if not wanted or wanted == versions:
        return _REMEDY
    if isinstance(wanted, list):
        return (
            f"Open its datasets, in their order, with {', '.join(f'version={x}' for x in wanted)}"
        )
    return f"It was taken on version {wanted}: open the dataset with version={wanted}"


def damaged(name: str) -> CheckpointError:
    return CheckpointError(f"the state's {name!r} is missing or damaged; use another state")


def _plain(value: Any) -> Any:
    """Some checkpoint libraries give tuples back for lists."""
    return list(value) if isinstance(value, tuple) else value
