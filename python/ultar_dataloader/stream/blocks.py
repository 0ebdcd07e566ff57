"""The shape of `shuffle="blocks"`. Checkpoints rely on its defaults: they must never change."""

import warnings

from ultar_dataloader._core import Order
from ultar_dataloader.errors import UltarWarning
from ultar_dataloader.views.view import View

_RUN_BYTES = 96 * 1024
"""A read of this size costs a network file system little more than its bytes."""

_LANE_COUNTS = (768, 192, 96, 48, 24, 8)
"""768 is 3 * 256, which the usual numbers of ranks times workers divide."""

_WINDOW_BYTES_MAX = _LANE_COUNTS[0] * _RUN_BYTES
"""The default budget holds two: one being delivered, and one being read."""

_WINDOW_RUNS_MIN = 32
_PAGE_BYTES = 4096
_AMPLIFICATION_MAX = 1.5


def shape(order: Order, view: View, *, lanes: int | None, run_rows: int | None) -> Order:
    """Return `order` with the given shape, or else the one that suits the view's rows."""
    row_bytes = view.row_bytes
    run_rows = run_rows or max(1, _RUN_BYTES // row_bytes)
    fitting = (n for n in _LANE_COUNTS if n * run_rows * row_bytes <= _WINDOW_BYTES_MAX)
    return shaped(order, lanes=lanes or next(fitting, _LANE_COUNTS[-1]), run_rows=run_rows)


def shaped(order: Order, *, lanes: int, run_rows: int) -> Order:
    lane_runs = -(-_WINDOW_RUNS_MIN // lanes)
    return order._replace(run_rows=run_rows, lane_count=lanes, lane_runs=lane_runs)


def window_rows(order: Order) -> int:
    """How many positions draw on the same runs."""
    return order.run_rows * order.lane_count * order.lane_runs


def own_bytes(order: Order, view: View, world_size: int) -> int:
    """About how much one rank reads of a window."""
    return min(window_rows(order), order.row_count) * view.row_bytes // world_size


def warn_if_wasteful(
    order: Order, view: View, *, world_size: int, reader_count: int, budget_bytes: int
) -> None:
    """Warn if the readers, which are all workers of all ranks, will fetch the same pages."""
    row_bytes = view.row_bytes
    run_rows = min(order.run_rows, max(1, order.row_count // order.lane_count))
    share = own_bytes(order, view, world_size)
    if order.run_rows > 1 and order.lane_count % reader_count:
        lanes = max(1, order.lane_count // reader_count) * reader_count
        problem = f"{reader_count} readers (ranks times workers) do not divide {order.lane_count} "
        problem += f"lanes, so they share runs; pass lanes={lanes}"
    elif reader_count > 1 and 1 + _PAGE_BYTES / (run_rows * row_bytes) > _AMPLIFICATION_MAX:
        problem = f"a run has only about {run_rows * row_bytes} bytes, so readers share pages; "
        problem += "raise run_rows, or lower lanes"
    elif order.run_rows > 1 and share > budget_bytes // 2:
        problem = f"a rank's runs of one window take {share} bytes, so they are read in pieces; "
        problem += f"lower lanes or run_rows, or pass budget_bytes={3 * share}"
    else:
        return
    warn(problem)


def warn(problem: str) -> None:
    message = f'shuffle="blocks" cannot keep its read amplification low: {problem}'
    warnings.warn(message, UltarWarning, stacklevel=2)
