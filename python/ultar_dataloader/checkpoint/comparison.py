"""`Comparison`: how a stream differs from the one that a checkpoint was taken of."""

from typing import Any

from ultar_dataloader.checkpoint.checkpoint import Checkpoint, StoredSource
from ultar_dataloader.checkpoint.state import REMEDY, differences, refusal
from ultar_dataloader.errors import CheckpointError


class Comparison:
    """Making one raises `CheckpointError` unless the two can be of one job."""

    def __init__(self, then: Checkpoint, now: Checkpoint) -> None:
        self._then, self._now = then, now
        if then.is_mix != now.is_mix:
            raise CheckpointError(
                f"this is not the state of a {now.kind}, but of a {then.kind}; "
                f"give what the {now.kind}'s state_dict() returned"
            )
        if found := differences(fixed_terms(then), fixed_terms(now)):
            raise refusal(now.kind, found)
        self.indexes = _matched(then.sources, now.sources)
        """For each of today's sources, that of the checkpoint, or None if it is new."""
        pairs = zip(self.indexes, now.sources, strict=True)
        self.pairs = {i: (then.sources[j], x) for i, (j, x) in enumerate(pairs) if j is not None}
        self.has_same_sources = self.indexes == list(range(len(then.sources)))
        self.edited = [i for i, (a, b) in self.pairs.items() if not a.edition.is_alike(b.edition)]
        """The sources whose data has changed."""
        self.has_same_plan = _plan_terms(then) == _plan_terms(now)

    def numbers(self) -> list[int]:
        """Those that seed today's sources. A new one gets one that none has had."""
        known = [i if x.number is None else x.number for i, x in enumerate(self._then.sources)]
        return [max(known) + 1 + i if j is None else known[j] for i, j in enumerate(self.indexes)]

    def changes(self) -> list[str]:
        """What only `allow_changes` lets pass."""
        sides = [
            _source_terms([x[side] for x in self.pairs.values()], self._now) for side in (0, 1)
        ]
        if all(a.edition.has_payloads_of(b.edition) for a, b in self.pairs.values()):
            del sides[1]["payloads"]
        plan = _plan_terms(self._now)
        if not self.has_same_sources:
            plan = {name: x for name, x in plan.items() if name not in ("lengths", "span_rows")}
        return differences(sides[0] | _plan_terms(self._then), sides[1] | plan)

    def refusal(self, way_out: str) -> CheckpointError:
        wanted, remedy = self._then.dataset_version, REMEDY
        if self.edited and wanted and wanted != self._now.dataset_version:
            remedy = f"It was taken on version {wanted}: open the dataset with version={wanted}"
            if isinstance(wanted, list):
                versions = ", ".join(f"version={x}" for x in wanted)
                remedy = f"Open its datasets, in their order, with {versions}"
        return refusal(self._now.kind, self.changes(), f"{way_out}. {remedy}")


def fixed_terms(checkpoint: Checkpoint) -> dict[str, Any]:
    """Those that no resume can change."""
    return {
        "shuffle": checkpoint.shuffle,
        "seed": checkpoint.seed,
        "epoch_rows": checkpoint.epoch_rows,
        "plan": checkpoint.plan and checkpoint.plan.kind,
    }


def all_terms(checkpoint: Checkpoint) -> dict[str, Any]:
    """Those in which the ranks of a job must agree."""
    sources = _source_terms(list(checkpoint.sources), checkpoint)
    return fixed_terms(checkpoint) | sources | _plan_terms(checkpoint)


def _source_terms(sources: list[StoredSource], checkpoint: Checkpoint) -> dict[str, Any]:
    terms: dict[str, list[Any]] = {
        "rows": [x.edition.rows for x in sources],
        "dataset": [x.edition.identity for x in sources],
        "payloads": [list(x.edition.payloads) for x in sources],
        "lanes": [x.shape.blocks and x.shape.blocks[0] for x in sources],
        "run_rows": [x.shape.blocks and x.shape.blocks[1] for x in sources],
        "row_weights": [x.shape.weights for x in sources],
    }
    return terms if checkpoint.is_mix else {name: values[0] for name, values in terms.items()}


def _plan_terms(checkpoint: Checkpoint) -> dict[str, Any]:
    names = ("capacity", "lengths", "span_rows", "start", "limit")
    return {name: getattr(checkpoint.plan, name) for name in names if checkpoint.plan}


def _matched(then: tuple[StoredSource, ...], now: tuple[StoredSource, ...]) -> list[int | None]:
    """If the sources have names, some may have been added or removed."""
    former, names = [x.name for x in then], [x.name for x in now]
    if None in former + names:
        if len(then) != len(now):
            rows = [{"rows": [x.edition.rows for x in side]} for side in (then, now)]
            remedy = "To add or remove datasets, give them names: mix a dict of them"
            raise refusal("mix", differences(*rows), remedy)
        return list(range(len(now)))
    known = {name: i for i, name in enumerate(former)}
    # A dataset that has only been renamed goes on too.
    for i, (old, new) in enumerate(zip(then, now, strict=False)):
        if old.name not in names and new.name not in known and old.edition.is_alike(new.edition):
            known[new.name] = i
    if known.keys().isdisjoint(names):
        raise CheckpointError(
            f"the state is of a mix of {former}, and of none of these; keep the names"
        )
    return [known.get(name) for name in names]
