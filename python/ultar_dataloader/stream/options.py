"""A stream's arguments, and their checked form. `Dataset.stream` documents them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self, TypedDict

from ultar_dataloader.decode import fields
from ultar_dataloader.stream import ranks
from ultar_dataloader.stream.plans import Plan
from ultar_dataloader.util.arguments import choice, seed_of, whole

Shuffle = bool | Literal["blocks"]
Uneven = Literal["pad", "drop", "keep"]
Transform = Callable[[dict[str, Any]], Any]

_SHUFFLES: tuple[Shuffle, ...] = (False, True, "blocks")
_UNEVENS: tuple[Uneven, ...] = ("pad", "drop", "keep")
_POLICIES = ("raise", "replace", "skip")


class MixArguments(TypedDict, total=False):
    shuffle: Shuffle
    seed: int
    rank: int | None
    world_size: int | None
    group: Any
    start: int
    limit: int | None
    uneven: Uneven
    batch_size: int | None
    drop_last: bool
    columns: bool
    transform: Transform | None
    decode: fields.Given
    threads: int
    on_error: Literal["raise", "replace", "skip"]
    max_errors: int
    max_error_rate: float | None
    lanes: int | None
    run_rows: int | None
    budget_bytes: int | None
    page_cache: bool | None
    epoch_rows: int | None
    plan: Plan | None


class StreamArguments(MixArguments, total=False):
    epochs: int | None
    weights: Any


@dataclass(frozen=True, kw_only=True)
class Options:
    shuffle: Shuffle
    seed: int
    rank: int
    world_size: int
    epochs: int | None
    start: int
    limit: int | None
    uneven: Uneven
    batch_size: int | None
    drop_last: bool
    columns: bool
    transform: Transform | None
    replaces: bool
    max_errors: int | None
    lanes: int | None
    run_rows: int | None
    budget_bytes: int | None
    page_cache: bool | None
    # The defaults serve pickles that are older than these fields.
    epoch_rows: int | None = None
    authority: ranks.Authority = ranks.Authority.ARGUMENTS
    plan: Plan | None = None
    decode: fields.Decoding = None
    threads: int = 0
    skips: bool = False
    max_error_rate: float | None = None

    @property
    def forgives(self) -> bool:
        return self.replaces or self.skips

    @property
    def processes(self) -> bool:
        return self.transform is not None or self.decode is not None

    @property
    def has_pool(self) -> bool:
        return self.processes and self.threads > 0

    @property
    def place(self) -> ranks.Place:
        return ranks.Place(self.rank, self.world_size, self.authority)

    @classmethod
    def parse(cls, given: StreamArguments) -> Self:
        if unknown := given.keys() - StreamArguments.__annotations__.keys():
            raise TypeError(f"a stream has no argument {min(unknown)!r}")

        def optional(name: str, default: int | None = None, **bounds: int) -> int | None:
            value = given.get(name, default)
            return None if value is None else whole(name, value, **bounds)

        rank, world_size, authority = ranks.resolve(
            rank=given.get("rank"), world_size=given.get("world_size"), group=given.get("group")
        )
        on_error = choice("on_error", given.get("on_error", "raise"), _POLICIES)
        rate = given.get("max_error_rate")
        if rate is not None and not 0 <= rate < 1:
            raise ValueError(f"max_error_rate must be a share from 0 to below 1, not {rate!r}")
        return cls(
            shuffle=choice("shuffle", given.get("shuffle", False), _SHUFFLES),
            seed=seed_of(given.get("seed", 0)),
            rank=rank,
            world_size=world_size,
            authority=authority,
            epochs=optional("epochs", 1),
            epoch_rows=optional("epoch_rows", least=1),
            start=whole("start", given.get("start", 0)),
            limit=optional("limit"),
            uneven=choice("uneven", given.get("uneven", "pad"), _UNEVENS),
            batch_size=optional("batch_size", least=1, most=2**31),
            drop_last=bool(given.get("drop_last")),
            columns=bool(given.get("columns")),
            transform=given.get("transform"),
            replaces=on_error == "replace",
            skips=on_error == "skip",
            max_errors=optional("max_errors", 100 if rate is None else None),
            max_error_rate=rate,
            decode=fields.parse(given.get("decode")),
            threads=optional("threads", most=1024) or 0,
            page_cache=choice("page_cache", given.get("page_cache"), (None, False, True)),
            lanes=optional("lanes", least=1, most=2**20),
            run_rows=optional("run_rows", least=1, most=2**31),
            plan=given.get("plan"),
            budget_bytes=optional("budget_bytes", least=1),
        )

    def __post_init__(self) -> None:
        if not isinstance(self.plan, Plan | None):
            raise TypeError(f"plan must be Bins, Padded or Buckets, not {self.plan!r}")
        if self.batch_size is None and (self.drop_last or (self.columns and not self.plan)):
            raise ValueError(f"{'drop_last' if self.drop_last else 'columns'} needs batch_size")
        if self.transform is not None and not callable(self.transform):
            raise TypeError(f"transform must be a function, not {self.transform!r}")
        if self.columns and self.transform is not None and self.decode is None:
            raise ValueError("transform takes samples, which columns=True builds only with decode=")
        if self.max_error_rate is not None and not self.forgives:
            raise ValueError('max_error_rate needs on_error="skip" or "replace"')
        if self.shuffle != "blocks" and (self.lanes or self.run_rows):
            raise ValueError('lanes and run_rows need shuffle="blocks"')
