"""Put figures into words, and rows into Markdown tables."""

from collections.abc import Sequence

from benchmarks.harness.model import MB, Metric

_UNITS = {
    Metric.SECONDS: (1, "s"),
    Metric.ROWS_PER_SECOND: (1, "rows/s"),
    Metric.PEAK_BYTES: (MB, "MB"),
    Metric.BYTES_READ: (MB, "MB"),
    Metric.BYTES_ADDED: (MB, "MB added"),
    Metric.INDEX_BYTES_PER_ROW: (1, "bytes"),
    Metric.PERCENT_WASTED: (1, "percent"),
    Metric.INDEX_PERCENT: (1, "percent"),
    Metric.REQUESTS: (1, "requests"),
    Metric.READS_PER_ROW: (1, ""),
    Metric.ROWS_LOST: (1, ""),
    Metric.ROWS_REPEATED: (1, ""),
}


def number(value: float, digit_count: int = 3) -> str:
    """Round to significant digits, with commas and never an exponent."""
    rounded = float(f"{value:.{digit_count}g}")
    return f"{rounded:,.9f}".rstrip("0").rstrip(".")


def amount(metric: Metric, value: float) -> str:
    size, unit = _UNITS.get(metric, (1, metric.replace("_", " ")))
    return f"{number(value / size)} {unit}".rstrip()


def factor(value: float) -> str:
    """Runs agree on two digits at most, but a narrow win or loss must not pass for a tie."""
    return number(value, 3 if number(value, 2) == "1" else 2)


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Columns that are empty in every row are left out."""
    if not rows:
        return ""
    kept = [i for i in range(len(header)) if any(row[i] for row in rows)]
    lines = [f"| {' | '.join(row[i] for i in kept)} |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(kept) + "|", *lines[1:]])


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
