"""The shape of `shuffle="blocks"`. A *lap* is the positions that draw on the same runs."""

from ultar_dataloader._core import Permutation
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.views.view import View

_RUN_BYTES = 96 * 1024
"""A read of this size costs a network file system little more than its bytes."""

_GZIPPED_RUN_BYTES = 2**20
"""A run is inflated from the entrance before it, which may lie as far back."""
_LANE_COUNTS = (768, 192, 96, 48, 24, 8)
"""768 is 3 * 256, which the usual numbers of ranks times workers divide."""

_LAP_BYTES_MAX = _LANE_COUNTS[0] * _RUN_BYTES
"""The default budget holds two: one being delivered, and one being read."""

_LAP_RUNS_MIN = 32
_PAGE_BYTES = 4096
_AMPLIFICATION_MAX = 1.5


def suited(view: View, *, lanes: int | None, run_rows: int | None) -> tuple[int, int]:
    """The lanes and the rows of a run. What is not given follows from the view's rows."""
    row_bytes, run_bytes = view.row_bytes, _RUN_BYTES
    if unpacked_bytes := _gzipped_row_bytes(view.base):
        row_bytes, run_bytes = unpacked_bytes, _GZIPPED_RUN_BYTES
    run_rows = run_rows or max(1, run_bytes // row_bytes)
    fitting = (n for n in _LANE_COUNTS if n * run_rows * row_bytes <= _LAP_BYTES_MAX)
    return lanes or next(fitting, _LANE_COUNTS[-1]), run_rows


def _gzipped_row_bytes(shard_set: ShardSet) -> int:
    """Those of the first shard's rows, unpacked; or 0 if it is not named as a gzipped tar."""
    i = shard_set.shard_of(0)
    if not shard_set.row_count or not shard_set.shards.paths[i].lower().endswith(b"gz"):
        return 0
    summary = shard_set.lister().summary(i) or {}
    return int(summary.get("unpacked_bytes", 0)) // len(shard_set.shard_rows(i))


def shaped(permutation: Permutation, lanes: int, run_rows: int) -> Permutation:
    lane_runs = -(-_LAP_RUNS_MIN // lanes)
    return permutation._replace(run_rows=run_rows, lane_count=lanes, lane_runs=lane_runs)


def lap_rows_left(permutation: Permutation, place: int) -> int:
    rows, place = _lap_rows(permutation), place % permutation.row_count
    return min(rows - place % rows, permutation.row_count - place)


def own_bytes(permutation: Permutation, view: View, world_size: int) -> int:
    """About how much one rank reads of a lap."""
    return min(_lap_rows(permutation), permutation.row_count) * view.row_bytes // world_size


def waste(
    permutation: Permutation, view: View, *, world_size: int, reader_count: int, budget_bytes: int
) -> str | None:
    """Why the readers, which are all workers of all ranks, would fetch the same pages."""
    lane_count, has_runs = permutation.lane_count, permutation.run_rows > 1
    run_rows = min(permutation.run_rows, max(1, permutation.row_count // lane_count))
    run_bytes, share = run_rows * view.row_bytes, own_bytes(permutation, view, world_size)
    if has_runs and lane_count % reader_count:
        return (
            f"{reader_count} readers (ranks times workers) do not divide {lane_count} lanes, so "
            f"they share runs; pass lanes={max(1, lane_count // reader_count) * reader_count}"
        )
    if reader_count > 1 and 1 + _PAGE_BYTES / run_bytes > _AMPLIFICATION_MAX:
        return (
            f"a run has only about {run_bytes} bytes, so readers share pages; "
            "raise run_rows, or lower lanes"
        )
    if has_runs and share > budget_bytes // 2:
        return (
            f"a rank's runs of one lap take {share} bytes, so they are read in pieces; "
            f"lower lanes or run_rows, or pass budget_bytes={3 * share}"
        )
    return None


def _lap_rows(permutation: Permutation) -> int:
    return permutation.run_rows * permutation.lane_count * permutation.lane_runs
