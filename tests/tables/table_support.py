"""Reading a table into plain rows, while checking what every piece promises."""

import io

import pytest

from ultar_dataloader.errors import TableError
from ultar_dataloader.tables import read_table


def pieces_of(source, label, *, on="key", **options):
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    pieces = list(read_table(file, on=on, label=label, **options))
    assert not getattr(file, "closed", False)
    for piece in pieces:
        assert len(piece.fields) == len(piece.columns)
        assert 0 not in piece.keys.present
        for column in [piece.keys, *piece.columns]:
            assert len(column) == len(piece.keys) == len(column.offsets) - 1
            assert (column.offsets[0], column.offsets[-1]) == (0, len(column.data))
    return pieces


def rows_of(source, label, **options):
    """Return each row's key, and the fields that it has."""
    return [
        (
            piece.keys[i],
            {f: c[i] for f, c in zip(piece.fields, piece.columns, strict=True) if c.present[i]},
        )
        for piece in pieces_of(source, label, **options)
        for i in range(len(piece.keys))
    ]


def refusal(source, label, **options):
    with pytest.raises(TableError) as caught:
        pieces_of(source, label, **options)
    assert str(caught.value).lstrip("'").startswith(label)
    return str(caught.value)
