"""The states that count steps, and so resume only on the same ranks and workers."""

from typing import Any

from ultar_dataloader.checkpoint.state import Stated
from ultar_dataloader.recipes.edition import Count


class ScriptCheckpoint(Stated, frozen=True, kw_only=True):
    """Its position is the rows that the script has delivered."""

    script: str
    config: str
    rank: Count


class WorkerCheckpoint(Stated, frozen=True, kw_only=True):
    """Its position is the steps that one of a loader's workers has made since `start`."""

    worker: Count
    workers: Count
    batch_size: Count | None = None
    start: dict[str, Any]
    """The state of its source."""
