"""A stream's arguments, and their checked form. `Dataset.stream` documents them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from ultar_dataloader.decode import fields
from ultar_dataloader.order.arrangement import OrderOptions, ShuffleKind
from ultar_dataloader.order.plans import Plan
from ultar_dataloader.order.steps import Uneven
from ultar_dataloader.util.arguments import choice, seed_of, whole

Transform = Callable[[dict[str, Any]], Any]
OnError = Literal["raise", "replace", "skip"]

_SHUFFLES: tuple[ShuffleKind, ...] = (False, True, "blocks")
_UNEVENS: tuple[Uneven, ...] = ("pad", "drop", "keep", "mask")
_ON_ERRORS: tuple[OnError, ...] = ("raise", "replace", "skip")


class MixArguments(TypedDict, total=False):
    shuffle: ShuffleKind
    seed: int
    rank: int | None
    world_size: int | None
    group: Any
    epochs: int | None
    epoch_rows: int | None
    start: int
    limit: int | None
    uneven: Uneven
    plan: Plan | None
    batch_size: int | None
    drop_last: bool
    columns: bool
    pad: bool
    transform: Transform | None
    decode: fields.Given
    threads: int
    seed_globals: bool
    on_error: OnError
    max_errors: int
    max_error_rate: float | None
    allow_changes: bool
    lanes: int | None
    run_rows: int | None
    budget_bytes: int | None
    page_cache: bool | None


class StreamArguments(MixArguments, total=False):
    weights: Any


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those that have no part in which row stands at which position."""

    uneven: Uneven
    batch_size: int | None
    drop_last: bool
    columns: bool
    pad: bool
    transform: Transform | None
    decode: fields.Decoding
    threads: int
    seed_globals: bool
    on_error: OnError
    max_errors: int | None
    max_error_rate: float | None
    allow_changes: bool
    budget_bytes: int | None
    page_cache: bool | None

    def __post_init__(self) -> None:
        if self.transform is not None and not callable(self.transform):
            raise TypeError(f"transform must be a function, not {self.transform!r}")
        if self.max_error_rate is not None and not self.forgives:
            raise ValueError('max_error_rate needs on_error="skip" or "replace"')
        if self.pad and not self.columns:
            raise ValueError("pad needs columns=True")
        if self.seed_globals and self.threads:
            raise ValueError(
                "threads share the global generators, so seed_globals cannot give each row its own "
                "draws; use a loader's num_workers, or draw from rng()"
            )

    @property
    def forgives(self) -> bool:
        return self.on_error != "raise"

    @property
    def processes(self) -> bool:
        return self.transform is not None or self.decode is not None

    @property
    def has_pool(self) -> bool:
        return self.processes and self.threads > 0


def parse(given: StreamArguments) -> tuple[OrderOptions, Options]:
    if unknown := given.keys() - StreamArguments.__annotations__.keys():
        raise TypeError(f"a stream has no argument {min(unknown)!r}")

    def optional(name: str, default: int | None = None, **bounds: int) -> int | None:
        value = given.get(name, default)
        return None if value is None else whole(name, value, **bounds)

    order = OrderOptions(
        shuffle=choice("shuffle", given.get("shuffle", False), _SHUFFLES),
        seed=seed_of(given.get("seed", 0)),
        epochs=optional("epochs", 1),
        epoch_rows=optional("epoch_rows", least=1),
        start=whole("start", given.get("start", 0)),
        limit=optional("limit"),
        lanes=optional("lanes", least=1, most=2**20),
        run_rows=optional("run_rows", least=1, most=2**31),
        plan=given.get("plan"),
    )
    if not isinstance(order.plan, Plan | None):
        raise TypeError(f"plan must be Bins, Padded or Buckets, not {order.plan!r}")
    if order.shuffle != "blocks" and (order.lanes or order.run_rows):
        raise ValueError('lanes and run_rows need shuffle="blocks"')
    rate = given.get("max_error_rate")
    if rate is not None and not 0 <= rate < 1:
        raise ValueError(f"max_error_rate must be a share from 0 to below 1, not {rate!r}")
    return order, Options(
        uneven=choice("uneven", given.get("uneven", "pad"), _UNEVENS),
        batch_size=optional("batch_size", least=1, most=2**31),
        drop_last=bool(given.get("drop_last")),
        columns=bool(given.get("columns")),
        pad=bool(given.get("pad")),
        transform=given.get("transform"),
        decode=fields.parse(given.get("decode")),
        threads=optional("threads", most=1024) or 0,
        seed_globals=bool(given.get("seed_globals")),
        on_error=choice("on_error", given.get("on_error", "raise"), _ON_ERRORS),
        max_errors=optional("max_errors", 100 if rate is None else None),
        max_error_rate=rate,
        allow_changes=bool(given.get("allow_changes")),
        budget_bytes=optional("budget_bytes", least=1),
        page_cache=choice("page_cache", given.get("page_cache"), (None, False, True)),
    )
